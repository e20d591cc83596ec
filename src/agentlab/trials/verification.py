"""Judge a person's trial as it stands, and seal its run the first time that it passes."""

import time

from agentlab.core.cases import Snapshot
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.events import Observed, Verified
from agentlab.core.instants import now
from agentlab.core.models import Json, Model
from agentlab.core.results import Ending, Judgement
from agentlab.core.trace import Trace
from agentlab.core.worlds import GivesHints, World
from agentlab.gateway.grants import renew_grants
from agentlab.gateway.late_writes import run_late_writes
from agentlab.runner.judge import judge, settle_ending
from agentlab.store.lab import Lab
from agentlab.store.runs import append_event, load_events, unredacted
from agentlab.store.saved_run import read_event, read_run
from agentlab.trials.lifecycle import finish_trial_run
from agentlab.trials.lookup import LockedTrial, lock_own_trial
from agentlab.worlds.abilities import can_verify, contents
from agentlab.worlds.registry import observe

WITHHELD = "Its reason is not shown, since it may hold the expected values."

_COMPLETED = Ending(status="completed")
_REVEALED = "The whole reason was then shown, on request."


class Verification(Model):
    trial_id: str
    run_id: str
    stage: int
    stages: int
    revision: int | None
    """The revision of the state that was judged, in a world that numbers them."""
    verdict: str
    reason: str
    sealed: bool
    repeated: bool = False
    """The run had already ended, and this is what it was sealed with."""


def verify_trial(lab: Lab, name: str, *, reveal: bool = False) -> Verification:
    """Judge a trial as it stands, and seal its run if it passes.

    With `reveal`, a failure's whole reason is given, and the run records that it was.
    """
    with lab.database.transaction() as connection:
        locked = lock_own_trial(connection, lab, name)
    if can_verify(locked.trial.snapshot):
        run_late_writes(lab, locked.run, locked.trial.snapshot)
    with lab.database.transaction() as connection:
        locked = lock_own_trial(connection, lab, name)
        run, trial = locked.run, locked.trial
        if run.status != "running":
            saved = read_run(connection, lab, run.id)
            reason = saved.require_sealed("verified")[1].judgement.reason
            if saved.verdict == "fail" and not reveal:  # The trial can be reset and tried again.
                reason = WITHHELD
            pinned = (e.revision for e in saved.trace.events[::-1] if isinstance(e, Verified))
            return _verification(
                locked, next(pinned, None), saved.verdict, reason, sealed=True, repeated=True
            )
        if not can_verify(trial.snapshot):
            raise BadInput(
                "invalid_target",
                "This case is judged by its answer, and not by a state that could be verified.",
                "Call submit_answer, which ends the run.",
            )
        began, clock = now(), time.perf_counter()
        revision = (contents(trial.snapshot.case, trial.state) or {}).get("revision")
        if_passed = Verified(
            at=began, revision=revision if type(revision) is int else None, passed=True
        )
        stored = unredacted(connection, run.id, load_events(connection, run.id))
        events = list(map(read_event, stored))
        trace = Trace([*events, if_passed, Observed(facts=_observed(locked))])
        ending = settle_ending(_COMPLETED, trace)
        found = judge(trial.snapshot, trace, ending)
        if found.verdict == "harness_fault":
            raise HarnessFault(
                "not_verified", found.reason, _reset_advice(locked) if ending.error else ""
            )
        passed, ms = found.verdict == "pass", round((time.perf_counter() - clock) * 1000, 1)
        reason = found.reason if passed else hint_for(found, locked.world, trial.snapshot, trace)
        saved_reason = f"{reason} {_REVEALED}" if reveal and not passed else reason
        outcome = {"passed": passed, "reason": saved_reason, "ms": ms}
        append_event(connection, run.id, if_passed.model_copy(update=outcome))
        if not passed:
            renew_grants(connection, trial.id)  # Or more work would need a reset, after an hour.
            shown = found.reason if reveal else reason
            return _verification(locked, if_passed.revision, found.verdict, shown, sealed=False)
        finish_trial_run(connection, lab, run.id, _COMPLETED, observed=trace.observed)
        return _verification(locked, if_passed.revision, found.verdict, found.reason, sealed=True)


def hint_for(found: Judgement, world: World, snapshot: Snapshot, trace: Trace) -> str:
    """Say why a verification failed, without giving away the expected values.

    The reason of a user's own check is free text, so only the check's name is given.
    """
    if any(check.reason == found.reason for _, check in found.evidence.checks):
        return found.reason
    stages = len(snapshot.case.stages) + 1
    stage = f"Stage {snapshot.stage} of {stages}: " if stages > 1 else ""
    if found.outcome.status == "fail" and isinstance(world, GivesHints):
        return stage + world.hint(snapshot, trace, trace.observed or {})
    failed = (check.title for check in found.extra_checks if check.reason == found.reason)
    name = next(failed, None) if found.outcome.status == "pass" else None
    check = f"The check {name!r}" if name else "The world's check"
    return f"{stage}{check} did not pass. {WITHHELD}"


def _observed(locked: LockedTrial) -> Json:
    try:
        return observe(locked.trial)
    except HarnessFault as error:
        if not locked.world.held:
            raise
        raise HarnessFault("not_verified", error.message, _reset_advice(locked)) from error


def _reset_advice(locked: LockedTrial) -> str:
    return f"`agentlab trial reset {locked.trial.id[:8]}` starts it again."


def _verification(
    locked: LockedTrial, revision: int | None, verdict: str, reason: str, **how: bool
) -> Verification:
    snapshot = locked.trial.snapshot
    return Verification(
        trial_id=locked.trial.id,
        run_id=locked.run.id,
        stage=snapshot.stage,
        stages=len(snapshot.case.stages) + 1,
        revision=revision,
        verdict=verdict,
        reason=reason,
        **how,
    )
