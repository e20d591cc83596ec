"""`agentlab explore` and `agentlab pin`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import (
    AsJson,
    Concurrency,
    Export,
    Html,
    Junit,
    Markdown,
    MaxRuns,
    Queue,
    Seed,
    Suite,
    finite,
    not_blank,
    the_lab,
)
from agentlab.core.errors import BadInput, Exit
from agentlab.terminal.output import command, present

if TYPE_CHECKING:
    from agentlab.cli.experiment_output import ReportOptions
    from agentlab.experiments.lifecycle import Admitted
    from agentlab.store.lab import Lab


def explore(
    agent: Annotated[str, typer.Option(metavar="NAME|PATH", callback=not_blank)],
    cases: Annotated[list[str] | None, typer.Argument(metavar="[CASE]...")] = None,
    suite: Suite = None,
    depth: Annotated[
        int, typer.Option(min=1, max=5, metavar="N", help="The most faults in one run.")
    ] = 2,
    max_runs: MaxRuns = None,
    max_cost: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="USD", callback=finite, help="Default: 5, of what has a price."
        ),
    ] = None,
    stale_reads: Annotated[
        bool, typer.Option("--stale-reads", help="Try stale replies too.")
    ] = False,
    seed: Seed = 0,
    concurrency: Concurrency = 8,
    queue: Queue = False,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    export: Export = None,
    as_json: AsJson = False,
) -> int:
    """Fail each call that an agent makes, and report the faults that make it do harm.

    It exits 0 if it found nothing, 1 with findings, and 2 with none if it did not try everything.

    Example: agentlab explore support --agent support
    """
    from agentlab.cli.experiment_output import ReportOptions
    from agentlab.exploration.lifecycle import Request, cases_to_explore, start_exploration
    from agentlab.runner.agent_versions import agent_named

    options = ReportOptions(as_json, junit=junit, markdown=markdown, html=html, export=export)
    source, chosen = cases_to_explore(cases or [], suite)
    found = agent_named(agent, the_lab)
    options.check_beside([found.ref])
    request = Request(
        agent, found, chosen, source, depth, max_runs, max_cost, seed, concurrency, stale_reads
    )
    lab = the_lab()
    return explore_and_present(
        lab,
        lambda worker: start_exploration(lab, request, worker=worker),
        options,
        concurrency=None if queue else concurrency,
    )


def pin(
    what: Annotated[
        str, typer.Argument(metavar="FINDING|RUN", help="An ID, a prefix, or the `latest` run.")
    ],
    name: Annotated[str, typer.Option(metavar="ID", help="Of the new case.")],
    as_json: AsJson = False,
) -> None:
    """Write a finding, or any run, as a case of its own in scenarios/.

    Example: agentlab pin f-3f2a91c0 --name double-refund
    """
    from agentlab.exploration import pin as pinning
    from agentlab.reports.run import run_command

    pinned = pinning.pin(the_lab(), what, name)
    header, snapshot = pinned.run.header, pinned.run.snapshot
    again = run_command([pinned.name], header.agent_name, snapshot.seed if snapshot else 0, [])
    lines = [f"Wrote {pinned.path}, in the suite {pinning.SUITE}.", f"Run it: {command(again)}"]
    present(as_json, {"case": name, "path": str(pinned.path), "runId": header.id}, lines)


def explore_and_present(
    lab: "Lab",
    begin: "Callable[[int | None], Admitted]",
    options: "ReportOptions",
    *,
    concurrency: int | None,
) -> int:
    """Run an exploration and print its report. With no `concurrency`, only queue its job."""
    from agentlab.cli.experiment_output import advising_resume
    from agentlab.cli.signals import stoppable
    from agentlab.exploration.lifecycle import run_exploration
    from agentlab.terminal.exploration import ExplorationPrinter

    printer = ExplorationPrinter()
    refuse_gate(options)
    if concurrency is None:
        options.refuse_before_results()
        printer(admitted := begin(None))
        present_exploration(lab, admitted.id, options)
        return Exit.OK
    with advising_resume(lambda: printer.experiment_id):
        found, signalled = stoppable(
            lambda stop: run_exploration(
                lab, begin, concurrency=concurrency, stop=stop, on_update=printer
            )
        )
        code = present_exploration(lab, found, options)
    return signalled or code


def is_an_exploration(lab: "Lab", experiment_id: str) -> bool:
    from agentlab.experiments.saved import is_exploration

    with lab.database.reading() as connection:
        return is_exploration(connection, experiment_id)


def refuse_gate(options: "ReportOptions") -> None:
    if options.gated:
        raise BadInput("usage", "An exploration needs no gate: it exits 1 if it has findings.")


def present_exploration(lab: "Lab", experiment_id: str, options: "ReportOptions") -> Exit:
    from agentlab.core.files import write_output
    from agentlab.experiments.bundle import export_experiment
    from agentlab.exploration.documents import junit, markdown
    from agentlab.exploration.report import load_exploration
    from agentlab.terminal.exploration import exploration_lines

    report = load_exploration(lab, experiment_id)
    options.check_beside([report.agent])
    if options.junit:
        write_output(options.junit, junit(report))
    if options.markdown:
        write_output(options.markdown, markdown(report).encode())
    if options.html:
        from agentlab.web.offline import exploration_html

        write_output(options.html, exploration_html(report).encode())
    if options.export and not report.integrity.broken:
        export_experiment(lab, experiment_id, options.export)
    present(options.as_json, report, exploration_lines(report))
    return report.exit_code
