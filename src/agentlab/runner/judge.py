"""From saved data to a verdict. Pure, so an export can be judged again anywhere."""

import logging
from collections.abc import Sequence

from agentlab.checks import evidence
from agentlab.checks.extra import Run
from agentlab.checks.unfired import unfired_faults
from agentlab.core.answers import Answer
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import AgentFailure, HarnessFault, LabError
from agentlab.core.events import Tampering
from agentlab.core.results import (
    Check,
    Conduct,
    Ending,
    Judgement,
    NamedCheck,
    Verdict,
    failed,
    not_evaluated,
)
from agentlab.core.stages import Stretch, stretches
from agentlab.core.trace import Trace
from agentlab.core.worlds import World
from agentlab.worlds.registry import checks_of, world_of

log = logging.getLogger(__name__)

OWN_CASE_RULES = {"own case": 1}
"""The version of how a case with the user's own tools or checks comes to its verdict."""


def evaluators(case: Case) -> dict[str, int]:
    extra = {f"check {name}": check.version for name, check in checks_of(case).items()}
    world = world_of(case)
    own = OWN_CASE_RULES if case.checks or not world.needs_evidence else {}
    return {"evidence": evidence.VERSION, case.world: world.version, **own, **extra}


def settle_ending(reported: Ending, trace: Trace) -> Ending:
    """The receipts outrank the driver's account of how a run ended."""
    if reported.blame in ("lab", "nobody"):
        return reported
    refusals = [call for call in trace.receipts.values() if not call.ok]
    for call in refusals:
        if call.lab_fault:
            return Ending.failing(HarnessFault(**call.error))
    for call in refusals:
        if call.error["code"] == "limit_reached":
            return Ending.failing(AgentFailure(**call.error))
    if trace.answer is not None or trace.verified:
        return Ending(status="completed")
    if reported.error:
        return reported
    return Ending.failing(AgentFailure("no_answer", "The agent stopped without an answer."))


def judge(
    snapshot: Snapshot, trace: Trace, ending: Ending, *, taken: Sequence[NamedCheck] = ()
) -> Judgement:
    """It runs the case's own code. `taken` are results that count as they stand."""
    case, shape, versions, checks_to_run, unloadable = snapshot.case, Answer, {}, {}, None
    named: dict[str, int] = {}
    must_read = case.citations
    try:
        world, checks_to_run = world_of(case), checks_of(case)
        named = dict.fromkeys(world.part_names, world.version)
        named |= {name: check.version for name, check in checks_to_run.items()}
        must_read = must_read or world.needs_evidence
        shape, versions = world.answer_shape(snapshot), evaluators(case)
    except LabError as error:  # The run must still be sealed, wherever that falls to.
        unloadable = error.message
    found = evidence.check_evidence(
        trace, ending, shape, snapshot.capture, must_read=must_read, must_cite=case.citations
    )
    checks = found.checks
    conduct, extra = Conduct(), {each.name: each for each in taken}

    def note(name: str, result: Check) -> None:
        extra[name] = NamedCheck(
            name=name, version=named[name], status=result.status, reason=result.reason
        )

    def conclude(verdict: Verdict, reason: str, outcome: Check) -> Judgement:
        for name in named:
            if name not in extra:
                note(name, not_evaluated(reason if verdict == "harness_fault" else outcome.reason))
        return Judgement(
            verdict=verdict,
            reason=reason,
            evidence=found,
            outcome=outcome,
            evaluators=versions,
            conduct=conduct,
            extra_checks=tuple(extra.values()),
            unfired_faults=unfired_faults(snapshot, trace),
        )

    for event in trace.events:
        if isinstance(event, Tampering):
            return conclude("tampered", event.summary, not_evaluated("The checks are in doubt."))
    if ending.error and ending.blame != "agent":
        verdict: Verdict = "harness_fault" if ending.blame == "lab" else "not_assessed"
        return conclude(verdict, ending.error.message, not_evaluated("The run was cut short."))
    if unloadable:
        return conclude("harness_fault", unloadable, not_evaluated(unloadable))
    if checks.tool_trace.status == "fail":
        unreliable = not_evaluated("The trace cannot be relied on.")
        return conclude("harness_fault", checks.tool_trace.reason, unreliable)
    try:
        assert trace.observed is not None, "a run is observed before it is judged"
        *earlier, last = stretches(snapshot, trace)
        conduct = world.conduct(last.snapshot, last.trace, trace.observed)
        for name, part in world.parts(last.snapshot, last.trace, trace.observed).items():
            note(name, part)
        if checks.execution.status == "fail" or checks.answer.status == "fail":
            outcome = not_evaluated("The run did not end with an acceptable answer.")
        else:
            outcome = _outcome(world, earlier, last)
            for name, check in checks_to_run.items():
                note(name, check(Run.of(snapshot, trace)))
    except HarnessFault as error:
        return conclude("harness_fault", error.message, not_evaluated(error.message))
    except Exception as error:
        log.exception("The outcome check of %s crashed", snapshot.case.id)
        crash = f"The outcome check crashed ({type(error).__name__})."
        return conclude("harness_fault", crash, not_evaluated(crash))
    for result in (*dict(checks).values(), outcome, *extra.values()):
        if result.status == "fail":
            return conclude("fail", result.reason, outcome)
    for result in (outcome, *(extra[name] for name in extra if name not in world.part_names)):
        if result.status == "not_evaluated":
            return conclude("not_assessed", result.reason, outcome)
    return conclude("pass", outcome.reason, outcome)


def _outcome(world: World, earlier: Sequence[Stretch], last: Stretch) -> Check:
    """That of the first stage that did not pass, or else of the last."""
    for each in (*earlier, last):
        judging = world.verify if each.trace.answer is None else world.check
        outcome, now = judging(each.snapshot, each.trace, each.observed or {}), each.snapshot
        if now.case.stages:
            place = f"Stage {now.stage} of {len(now.case.stages) + 1}"
            outcome = outcome.model_copy(update={"reason": f"{place}: {outcome.reason}"})
        if outcome.status != "pass":
            return outcome
    if now.stage < now.last_stage:
        return failed(f"The agent answered after stage {now.stage} of {now.last_stage}.")
    return outcome
