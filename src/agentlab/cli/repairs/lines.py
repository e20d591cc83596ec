"""A repair as lines for a person."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.terminal.output import Line, columns, command, heading, present, status

if TYPE_CHECKING:
    from agentlab.repairs.findings import Evaluation, Manifest, Promotion
    from agentlab.repairs.repair import Repair
    from agentlab.repairs.report import RepairReport

Name = Annotated[str, typer.Argument(metavar="ID", help="An ID, a prefix of one, or `latest`.")]

_SIGNS = {"added": ("+", "green"), "removed": ("-", "red"), "same": (" ", ""), "gap": ("…", "dim")}
_ISOLATION = {
    "sandbox": "Its code ran in the sandbox.",
    "waived": "Its code ran UNISOLATED, by an explicit flag.",
    "no_code": "It runs no code.",
}


def present_repair(
    repair: "Repair", as_json: bool, lines: Iterable[Line] = (), **more: object
) -> None:
    """Print a command's lines, ending with the repair's state and the next step."""
    from agentlab.repairs.report import report

    shown = report(repair)
    seen = f", seen {shown.occurrences} times" if shown.occurrences > 1 else ""
    standing = f" is {shown.state}: {shown.target} of {shown.agent}{seen}."
    ending: list[Line] = [[(f"Repair {shown.id[:8]}", "bold"), standing]]
    if shown.integrity.status != "verified":
        ending.append([status(shown.integrity.status), f". {shown.integrity.reason}"])
    if shown.next_command:
        ending.append(f"Next: {command(shown.next_command)}")
    present(as_json, {**shown.model_dump(), **more}, [*lines, *ending])


def repair_lines(shown: "RepairReport") -> Iterator[Line]:
    rows = [
        ["Summary", shown.summary],
        ["Signal", f"{shown.signal}, {shown.key} ({shown.severity})"],
        ["Expected", shown.expected],
        ["Observed", shown.observed],
        ["Fixed when", shown.fixed_when],
        ["Runs", ", ".join(run_id[:8] for run_id in shown.run_ids)],
    ]
    yield from columns([row for row in rows if row[1]])
    yield ""
    yield from candidate_lines(shown)
    yield [("History", "bold")]
    yield from columns([[f"{each.at[:19]}Z", each.summary] for each in shown.history], indent="  ")
    yield ""


def candidate_lines(shown: "RepairReport") -> Iterator[Line]:
    for each in shown.candidates:
        verdict = status(
            {"rejected": "fail", "hold_for_review": "pass"}.get(each.verdict or "", "")
        )
        title = f" {each.sha256[:8]}, by {each.model or 'a person'}: "
        yield [(each.name, "bold"), title, (each.verdict or "not yet judged", verdict[1])]
        yield from (f"  {line}" for line in [*each.rationale.splitlines(), *each.reasons])
        yield ""


def evidence_lines(manifest: "Manifest", evaluation: "Evaluation", tries: int) -> Iterator[Line]:
    from agentlab.reports.narration import dollars

    rows = [heading("STAGE", "AGENT", "PASSED", "VIOLATIONS", "COST")]
    stages = [("validation", evaluation.validation, manifest.candidates)]
    if holdout := evaluation.holdout:
        chosen = [each for each in manifest.candidates if each.sha256 == holdout.candidate_sha256]
        stages.append(("holdout", holdout, chosen))
    for stage_name, stage, candidates in stages:
        names = ["baseline", *(each.name for each in candidates)]
        for name, each in zip(names, stage.standings, strict=True):
            figures = [f"{each.passed}/{each.runs}", str(sum(each.violations.values()))]
            rows.append([stage_name, name, *figures, dollars(each.cost_usd)])
    yield from columns(rows)
    yield (
        f"Try {manifest.number} of {tries}, on the suite {manifest.controls.suite}. Each try lets "
        f"a useless change through up to {manifest.thresholds.alpha:.0%} of the time. "
        f"{_ISOLATION[manifest.isolation]}"
    )
    yield ""


def change_lines(before: bytes, after: bytes) -> Iterator[Line]:
    from agentlab.core.diffs import diff_lines
    from agentlab.repairs.target import text_of

    for kind, text in diff_lines(text_of(before), text_of(after), context=3):
        sign, colour = _SIGNS[kind]
        yield [(f"{sign} {text}", colour)]
    yield ""


def promotion_lines(promotion: "Promotion") -> Iterator[Line]:
    signed = promotion.approval
    rows = [
        ["Repair", f"{promotion.repair_id[:8]}: {promotion.target} of {promotion.agent}"],
        ["Before", promotion.before_sha256],
        ["After", f"{promotion.after_sha256}, by a {promotion.origin}"],
        ["Accepted", f"by {signed.decision.reviewer}, with key {signed.signature.key_id}"],
        ["Promoted", f"{promotion.promoted_at[:19]}Z"],
    ]
    yield from columns(rows)
    yield ""
    yield from evidence_lines(promotion.manifest, promotion.evaluation, promotion.tries)
