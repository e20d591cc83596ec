"""Verify an export: check its seals, then run its checks again from what the file holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from agentlab.core.errors import Exit, LabError
from agentlab.core.events import parse_event
from agentlab.core.models import Json, Model
from agentlab.core.results import Integrity
from agentlab.core.spool import Spool
from agentlab.reports.run import RunReport, report
from agentlab.runner.judge import OWN_CASE_RULES, evaluators, judge
from agentlab.store.keys import Keyring
from agentlab.store.records import Record, check_record
from agentlab.store.saved_run import SavedRun, readable
from agentlab.worlds.own.code import file_of, installed
from agentlab.worlds.registry import CHECK_GROUP, WORLDS

_EXITS = {
    "verified": Exit.OK,
    "unknown_signer": Exit.NOT_ASSESSED,
    "not_finished": Exit.NOT_ASSESSED,
}


class Recheck(Model):
    """The result of judging a run again. `verdict` is set where the checks could be run."""

    status: Literal[
        "reproduced",
        "partly_reproduced",
        "differs",
        "newer_evaluator",
        "older_evaluator",
        "not_run",
    ]
    reason: str
    verdict: str | None = None


class VerifiedRun(RunReport):
    recheck: Recheck


@dataclass(frozen=True)
class Verification:
    """The result of verifying an export. `integrity` is that of its least trusted run."""

    integrity: Integrity
    runs: Spool[VerifiedRun]

    def model_dump(self) -> Json:
        """Give what `--json` prints, with a function for each run so that one is held at a time."""
        runs = [partial(self.runs.__getitem__, number) for number in range(len(self.runs))]
        return {"integrity": self.integrity, "runs": runs}

    @property
    def exit_code(self) -> Exit:
        return _EXITS.get(self.integrity.status, Exit.TAMPERED)


def verify_records(records: Iterable[Record], keyring: Keyring) -> Verification:
    runs = Spool[VerifiedRun]()

    def verified(record: Record) -> Integrity:
        runs.append(run := _verify(SavedRun(record, check_record(record, keyring))))
        named = f"Run {run.id[:8]}, number {len(runs):,} in the file: {run.integrity.reason}"
        return run.integrity.model_copy(update={"reason": named} if run.integrity.broken else {})

    return Verification(least_trusted(map(verified, records)), runs)


def least_trusted(found: Iterable[Integrity]) -> Integrity:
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
    """Judge an intact run again. A part that cannot be read is from a newer release."""
    snapshot, result = run.snapshot, run.result
    if snapshot is None or result is None or not _events_are_readable(run):
        return _too_new("it holds data that this release cannot read")
    if result.rests_on_redacted:
        return _not_run("its checks read values that were redacted before it was saved")
    case, here = snapshot.case, installed(CHECK_GROUP) if snapshot.case.checks else {}
    if file_of(case.world):
        return _not_run(f"its world, {case.world}, is code in the file, which is never run")
    if case.world not in WORLDS:
        return _too_new(f"its world, {case.world}, is not here", "Install that world, or upgrade")
    # With no `code`, nothing that came in the file can run.
    kept = tuple(name for name in case.checks if name in here and not file_of(name))
    left = [name for name in case.checks if name not in kept]
    case = case.model_copy(update={"checks": kept, "code": {}})
    try:
        now = evaluators(case) | (OWN_CASE_RULES if left else {})
    except LabError as error:
        return _not_run(f"its installed checks cannot be loaded ({error.message})")
    skipped = [f"check {name}" for name in left]
    then = {name: n for name, n in result.judgement.evaluators.items() if name not in skipped}
    if not then:
        return _not_run("its checks could not be loaded when it was sealed")
    aside = f" Not run again, and taken as sealed: {', '.join(left)}." if left else ""
    versions = f"sealed with {_listed_versions(then)}; here {_listed_versions(now)}"
    if any(version > now.get(name, 0) for name, version in then.items()):
        return _too_new(versions)
    taken = [each for each in result.judgement.extra_checks if each.name in left]
    if left and result.judgement.verdict == "harness_fault":
        return _not_run(f"its harness fault may lie in {', '.join(left)}, which is not run here")
    again = judge(snapshot.model_copy(update={"case": case}), run.trace, result.ending, taken=taken)
    if then != now:
        reason = (
            f"This release has a newer evaluator ({versions}). The sealed verdict stands; "
            f"the checks here give {again.verdict}.{aside}"
        )
        return Recheck(status="older_evaluator", reason=reason, verdict=again.verdict)
    sealed = [run.header.verdict, result.answer, *result.judgement.decisions]
    if sealed != [again.verdict, run.trace.answer, *again.decisions]:
        reason = f"The same checks, run again, give other results (verdict: {again.verdict})."
        return Recheck(status="differs", reason=reason, verdict=again.verdict)
    if left:
        reason = f"The checks that are installed here give the same results.{aside}"
        return Recheck(status="partly_reproduced", reason=reason, verdict=again.verdict)
    reason = "The checks give the same results."
    return Recheck(status="reproduced", reason=reason, verdict=again.verdict)


def _events_are_readable(run: SavedRun) -> bool:
    return all(readable(event.payload, parse_event) for event in run.record.events)


def _not_run(why: str) -> Recheck:
    return Recheck(
        status="not_run", reason=f"It was not judged again: {why}. The sealed verdict stands."
    )


def _too_new(how: str, remedy: str = "Upgrade") -> Recheck:
    return Recheck(
        status="newer_evaluator",
        reason=f"The file was judged by a newer evaluator ({how}). The sealed verdict stands. "
        f"{remedy} Agent Lab to run its checks again.",
    )


def _listed_versions(versions: dict[str, int]) -> str:
    return ", ".join(f"{name} v{version}" for name, version in sorted(versions.items()))
