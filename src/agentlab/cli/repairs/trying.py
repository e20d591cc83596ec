"""Commands that find a repair's candidates and put them to the test."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.boundary import Signalled
from agentlab.cli.options import AsJson, BaseUrl, Concurrency, MaxCost, not_blank, the_lab
from agentlab.cli.repairs.lines import Name, candidate_lines, evidence_lines, tell
from agentlab.core.errors import BadInput
from agentlab.terminal.output import Line, respelt, say

if TYPE_CHECKING:
    from collections.abc import Callable

    from agentlab.experiments.lifecycle import Admitted

SuiteName = Annotated[
    str | None,
    typer.Option(
        "--suite",
        metavar="S",
        callback=not_blank,
        help="By default the last try's, the failed run's, or operator.",
    ),
]


def propose(
    name: Name,
    more: Annotated[list[Path] | None, typer.Argument(metavar="", hidden=True)] = None,
    file: Annotated[
        list[Path] | None, typer.Option(metavar="F...", help="Whole new contents of the target.")
    ] = None,
    rationale: Annotated[str, typer.Option(metavar="TEXT", help="Why, for --file.")] = "",
    model: Annotated[
        str | None,
        typer.Option(metavar="M", callback=not_blank, help="provider:model, or a model agent."),
    ] = None,
    base_url: BaseUrl = None,
    suite: SuiteName = None,
    as_json: AsJson = False,
) -> None:
    """Add candidates: your own files, or up to three from one request to a model.

    The model sees the target, the tools, and failed runs on the suite's development split.

    Example: agentlab repair propose latest --file candidates/*.py
    """
    from agentlab.repairs.report import report

    if bool(file) == bool(model) or (more and not file) or (base_url and not model):
        raise BadInput(
            "usage", "Give either --file or --model.", "See `agentlab repair propose -h`."
        )
    if model:
        from agentlab.catalogue.agents import find_agent
        from agentlab.repairs.proposer import propose_by_model

        proposer = find_agent(model, base_url=base_url)
        repair = propose_by_model(the_lab(), name, proposer, suite, lambda text: say(respelt(text)))
    else:
        from agentlab.repairs.candidates import propose_files

        repair = propose_files(the_lab(), name, [*(file or []), *(more or [])], rationale)
    shown = report(repair)
    lines = [*candidate_lines(shown)]
    if shown.history[-1].kind == "consulted" and model:
        lines.append("The model offered no new candidate.")
    asked = [each.summary for each in shown.history if model and each.kind == "consulted"]
    tell(repair, as_json, [*lines, *asked[-1:]])


def validate(
    name: Name,
    suite: SuiteName = None,
    candidate: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|HASH", help="Try only this one. It may be repeated."),
    ] = None,
    repeats: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="Of each validation case.")
    ] = 3,
    holdout_cases: Annotated[
        int, typer.Option(min=1, max=10_000, metavar="N", help="How many to draw.")
    ] = 60,
    holdout_repeats: Annotated[
        int, typer.Option(min=1, max=100, metavar="N", help="Of each holdout case.")
    ] = 1,
    unisolated: Annotated[
        bool, typer.Option("--unisolated", help="Run a person's own code with no sandbox.")
    ] = False,
    waive_unknown_cost: Annotated[
        bool, typer.Option("--waive-unknown-cost", help="Let a cost that is unknown pass the gate.")
    ] = False,
    concurrency: Concurrency = 8,
    max_cost: MaxCost = None,
    queue: Annotated[
        bool, typer.Option("--queue", help="Let running workers make the runs, and wait for them.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Try the candidates blind. It exits 0 if one is held for review, and 1 if none is acceptable.

    Example: agentlab repair validate latest
    """
    from agentlab.cli.signals import stoppable
    from agentlab.experiments.foreground import run_experiment, run_on_other_workers
    from agentlab.repairs import validation
    from agentlab.repairs.findings import Thresholds
    from agentlab.repairs.report import NOTHING_FIT, report
    from agentlab.terminal.progress import ExperimentPrinter

    def run(admit: "Callable[[int | None], Admitted]") -> None:
        printer = ExperimentPrinter()
        _, signalled = stoppable(
            lambda stop: (
                run_on_other_workers(lab, admit, stop=stop, on_update=printer)
                if queue
                else run_experiment(
                    lab, admit, concurrency=concurrency, stop=stop, on_update=printer
                )
            )
        )
        if signalled:
            say("The try counts, and rules on no candidate. The next has a new secret.")
            raise Signalled(signalled - 128)

    thresholds = Thresholds(
        holdout_cases=holdout_cases,
        validation_repeats=repeats,
        holdout_repeats=holdout_repeats,
        waive_unknown_cost=waive_unknown_cost,
    )
    lab, terms = (
        the_lab(),
        validation.Terms(suite, thresholds, unisolated, max_cost, candidate or ()),
    )
    repair = validation.validate(lab, name, terms, run, say)
    shown = report(repair)
    last = shown.attempts[-1]
    assert last.evaluation
    found = last.evaluation
    verdict: Line = [(NOTHING_FIT, "bold red")]
    if found.held:
        verdict = [("Held for review.", "bold green"), " Nothing changes until a person signs."]
    elif found.problem:
        word = ("Tampered.", "bold red") if found.tampered else ("Incomplete.", "bold yellow")
        verdict = [word, f" {found.problem}"]
    lines = ["", *candidate_lines(shown), *evidence_lines(last.manifest, found, shown.tries)]
    tell(repair, as_json, [*lines, verdict])
    return found.exit_code
