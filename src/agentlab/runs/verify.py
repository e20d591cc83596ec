"""Verifying an export: its seals, and then its checks, run again from what the file holds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from agentlab.contracts.errors import Exit, Tampered
from agentlab.contracts.events import parse_event
from agentlab.contracts.models import Model
from agentlab.contracts.results import Integrity, Judgement
from agentlab.runs.export import read_export
from agentlab.runs.judge import evaluators, judge
from agentlab.runs.report import RunReport, report
from agentlab.runs.saved import SavedRun, readable
from agentlab.store.integrity import check_record
from agentlab.store.keys import Keyring
from agentlab.store.records import Record
from agentlab.worlds.registry import WORLDS

_EXITS = {
    "verified": Exit.OK,
    "unknown_signer": Exit.NOT_ASSESSED,
    "not_finished": Exit.NOT_ASSESSED,
}


class Recheck(Model):
    """`verdict` is what this release's checks give, where they could be run."""

    status: Literal["reproduced", "differs", "newer_evaluator", "older_evaluator", "not_run"]
    reason: str
    verdict: str | None = None


class VerifiedRun(RunReport):
    recheck: Recheck


class Verification(Model):
    """`integrity` is that of the least trustworthy run."""

    integrity: Integrity
    runs: list[VerifiedRun]

    @property
    def exit_code(self) -> Exit:
        return _EXITS.get(self.integrity.status, Exit.TAMPERED)


def verify_export(path: Path, keyring: Keyring) -> Verification:
    try:
        return verify_records(read_export(path).records, keyring)
    except Tampered as error:
        return refuted(error)


def refuted(error: Tampered) -> Verification:
    return Verification(integrity=Integrity(status="mismatch", reason=error.message), runs=[])


def verify_records(records: Sequence[Record], keyring: Keyring) -> Verification:
    runs = [_verify(SavedRun(record, check_record(record, keyring))) for record in records]
    return Verification(integrity=least_trusted([run.integrity for run in runs]), runs=runs)


def least_trusted(found: Sequence[Integrity]) -> Integrity:
    nothing = Integrity(status="not_finished", reason="No run has finished, so none is sealed.")
    return max(found, key=lambda each: _EXITS.get(each.status, Exit.TAMPERED), default=nothing)


def _verify(run: SavedRun) -> VerifiedRun:
    if run.integrity.broken:
        recheck = Recheck(status="not_run", reason="The checks are not run on a changed record.")
    else:
        recheck = _recheck(run)
    if recheck.status == "differs":
        mismatch = run.integrity.model_copy(update={"status": "mismatch", "reason": recheck.reason})
        run = SavedRun(run.record, mismatch)
    return VerifiedRun(**dict(report(run)), recheck=recheck)


def _recheck(run: SavedRun) -> Recheck:
    """The record is intact, so a part that cannot be read was written by a newer release."""
    snapshot, result = run.snapshot, run.result
    world = WORLDS.get(snapshot.case.world) if snapshot else None
    if snapshot is None or result is None or world is None or not _events_are_readable(run):
        return _too_new("it holds data that this release cannot read")
    then, now = result.judgement.evaluators, evaluators(world)
    versions = f"sealed with {_spelt(then)}; here {_spelt(now)}"
    if any(version > now.get(name, 0) for name, version in then.items()):
        return _too_new(versions)
    again = judge(snapshot, run.trace, result.ending)
    if then != now:
        reason = (
            f"This release has a newer evaluator ({versions}). The sealed verdict stands; "
            f"the checks here give {again.verdict}."
        )
        return Recheck(status="older_evaluator", reason=reason, verdict=again.verdict)
    sealed = [run.header.verdict, result.answer, *_decisions(result.judgement)]
    if sealed != [again.verdict, run.trace.answer, *_decisions(again)]:
        reason = f"The same checks, run again, give other results (verdict: {again.verdict})."
        return Recheck(status="differs", reason=reason, verdict=again.verdict)
    reason = "The checks give the same results."
    return Recheck(status="reproduced", reason=reason, verdict=again.verdict)


def _events_are_readable(run: SavedRun) -> bool:
    return all(readable(event.payload, parse_event) for event in run.record.events)


def _too_new(how: str) -> Recheck:
    return Recheck(
        status="newer_evaluator",
        reason=f"The file was judged by a newer evaluator ({how}). The sealed verdict stands. "
        "Upgrade Agent Lab to run its checks again.",
    )


def _decisions(judgement: Judgement) -> list[object]:
    """Everything but the wording, which may improve without a new version."""
    evidence = judgement.evidence
    statuses = [check.status for _, check in evidence.checks]
    outcome = (judgement.outcome.status, judgement.conduct)
    return [judgement.verdict, outcome, statuses, evidence.missing_evidence_ids]


def _spelt(versions: dict[str, int]) -> str:
    return ", ".join(f"{name} v{version}" for name, version in sorted(versions.items()))
