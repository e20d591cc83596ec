"""Commands that keep a repair's record: capture it, move it, and read it."""

from typing import Annotated, Literal

import typer

from agentlab.cli.options import AsJson, not_blank, the_lab
from agentlab.cli.repairs.lines import Name, story_lines, tell
from agentlab.core.errors import Exit
from agentlab.terminal.output import Styled, columns, command, heading, present, status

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
    tell(capturing.capture(the_lab(), said, agent=agent, target=target, run=run), as_json)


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
    tell(repair, as_json, story_lines(report(repair)))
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

    tell(move(the_lab(), name, Moved.model_validate(entry)), as_json)
