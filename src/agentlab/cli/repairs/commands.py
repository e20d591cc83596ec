"""`agentlab repair`: capture a failure, propose and validate candidates, and read the record."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentlab.cli.boundary import Signalled
from agentlab.cli.options import (
    AsJson,
    BaseUrl,
    Concurrency,
    MaxCost,
    command_group,
    not_blank,
    the_lab,
)
from agentlab.cli.repairs import approval
from agentlab.cli.repairs.lines import (
    Name,
    candidate_lines,
    evidence_lines,
    present_repair,
    repair_lines,
)
from agentlab.core.errors import BadInput, Exit
from agentlab.terminal.output import (
    Line,
    Styled,
    columns,
    command,
    heading,
    present,
    respelt,
    say,
    status,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from agentlab.experiments.lifecycle import Admitted


Severity = Annotated[
    Literal["P0", "P1", "P2", "P3"] | None,
    typer.Option(case_sensitive=False, help="P0 is the worst."),
]
Note = Annotated[str, typer.Option("--note", "--reason", metavar="TEXT", help="Why.")]


def _text(metavar: str, help: str) -> object:
    return typer.Option(metavar=metavar, callback=not_blank, help=help)


def capture(
    run: Annotated[str | None, _text("RUN", "A failed run, which fills in the rest.")] = None,
    agent: Annotated[str | None, _text("PATH", "The agent to repair.")] = None,
    target: Annotated[str | None, _text("FILE", "The one file of it that may change.")] = None,
    signal: Annotated[str | None, _text("S", "The kind of failure.")] = None,
    key: Annotated[str | None, _text("K", "What makes a repeat the same failure.")] = None,
    summary: Annotated[str | None, _text("TEXT", "What is wrong.")] = None,
    severity: Severity = None,
    expected: Annotated[str | None, _text("TEXT", "What should have happened.")] = None,
    observed: Annotated[str | None, _text("TEXT", "What did.")] = None,
    fixed_when: Annotated[str | None, _text("TEXT", "What would count as fixed.")] = None,
    as_json: AsJson = False,
) -> None:
    """Record a failure to repair. A repeat of the same target, signal and key adds to its count.

    Example: agentlab repair capture --run latest
    """
    from agentlab.repairs import capture as capturing

    said = capturing.Signal(
        signal=signal,
        key=key,
        summary=summary,
        severity=severity,
        expected=expected,
        observed=observed,
        fixed_when=fixed_when,
    )
    present_repair(capturing.capture(the_lab(), said, agent=agent, target=target, run=run), as_json)


def triage(name: Name, severity: Severity = None, note: Note = "", as_json: AsJson = False) -> None:
    """Agree that a captured repair is worth making, so that it takes candidates.

    Example: agentlab repair triage latest --severity P1
    """
    _move(name, as_json, kind="triaged", note=note, severity=severity)


def reject(name: Name, note: Note = "", as_json: AsJson = False) -> None:
    """Decide against a repair. It can be reopened.

    Example: agentlab repair reject latest --note "The runbook is at fault."
    """
    _move(name, as_json, kind="rejected", note=note)


def supersede(
    name: Name,
    by: Annotated[str | None, _text("ID", "The repair that takes its place.")] = None,
    note: Note = "",
    as_json: AsJson = False,
) -> None:
    """Close a repair for good, because another change takes its place.

    Example: agentlab repair supersede 1a2b --by latest
    """
    _move(name, as_json, kind="superseded", note=note, successor_id=by)


def stale(name: Name, note: Note = "", as_json: AsJson = False) -> None:
    """Close a repair for good, because it no longer applies. A promoted one is rolled back instead.

    Example: agentlab repair stale latest
    """
    _move(name, as_json, kind="stale", note=note)


def reopen(name: Name, note: Note = "", as_json: AsJson = False) -> None:
    """Take a rejected repair back to captured. Whatever was held or signed must earn that again.

    Example: agentlab repair reopen latest
    """
    _move(name, as_json, kind="reopened", note=note)


def show(name: Name, as_json: AsJson = False) -> int:
    """Show a repair: the failure, its candidates with their reasons, and its history.

    Example: agentlab repair show latest
    """
    from agentlab.repairs.history import load_repair
    from agentlab.repairs.report import report

    repair = load_repair(the_lab(), name)
    present_repair(repair, as_json, repair_lines(report(repair)))
    return Exit.TAMPERED if repair.integrity.broken else Exit.OK


def list_all(as_json: AsJson = False) -> None:
    """List the repairs, newest first.

    Example: agentlab repair list
    """
    from agentlab.repairs.report import list_repairs

    found = list_repairs(the_lab())
    rows: list[list[str | Styled]] = [
        [
            each.id[:8],
            status("tampered" if each.integrity.broken else each.state),
            each.severity,
            str(each.occurrences),
            f"{each.agent}: {each.target}",
            each.summary[:80],
        ]
        for each in found
    ]
    header = heading("REPAIR", "STATE", "SEVERITY", "SEEN", "TARGET", "SUMMARY")
    empty = f"No repairs yet. After a run fails: {command('repair capture --run latest')}"
    present(as_json, {"repairs": found}, columns([header, *rows]) if rows else [empty])


def _move(name: str, as_json: bool, **entry: object) -> None:
    from agentlab.repairs.capture import move
    from agentlab.repairs.repair import Moved

    present_repair(move(the_lab(), name, Moved.model_validate(entry)), as_json)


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
    present_repair(repair, as_json, [*lines, *asked[-1:]])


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
    from agentlab.repairs.report import NO_ACCEPTABLE_REPAIR, report
    from agentlab.terminal.progress import ExperimentPrinter

    def run(enqueue: "Callable[[int | None], Admitted]") -> None:
        printer = ExperimentPrinter()
        _, signalled = stoppable(
            lambda stop: (
                run_on_other_workers(lab, enqueue, stop=stop, on_update=printer)
                if queue
                else run_experiment(
                    lab, enqueue, concurrency=concurrency, stop=stop, on_update=printer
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
    verdict: Line = [(NO_ACCEPTABLE_REPAIR, "bold red")]
    if found.held:
        verdict = [("Held for review.", "bold green"), " Nothing changes until a person signs."]
    elif found.problem:
        word = ("Tampered.", "bold red") if found.tampered else ("Incomplete.", "bold yellow")
        verdict = [word, f" {found.problem}"]
    lines = ["", *candidate_lines(shown), *evidence_lines(last.manifest, found, shown.tries)]
    present_repair(repair, as_json, [*lines, verdict])
    return found.exit_code


app = command_group(
    "Take a failed run to a change that has earned its promotion.", "agentlab repair list"
)

for function in (
    capture,
    triage,
    propose,
    validate,
    approval.accept,
    approval.promote,
    approval.rollback,
    reject,
    supersede,
    stale,
    reopen,
    show,
    approval.verify,
    approval.receipt,
):
    app.command()(function)
app.command("list")(list_all)
