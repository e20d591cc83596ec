"""From saved data to a verdict. Pure, so an export can be judged again anywhere."""

import logging

from agentlab.checks import evidence
from agentlab.contracts.cases import Snapshot
from agentlab.contracts.errors import AgentFailure, HarnessFault
from agentlab.contracts.events import Tampering
from agentlab.contracts.results import Check, Conduct, Ending, Judgement, Verdict, not_evaluated
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import World
from agentlab.runs.narration import narrate
from agentlab.worlds.registry import world_named

log = logging.getLogger(__name__)


def evaluators(world: World) -> dict[str, int]:
    return {"evidence": evidence.VERSION, world.name: world.version}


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
    if trace.answer is not None:
        return Ending(status="completed")
    if reported.error:
        return reported
    return Ending.failing(AgentFailure("no_answer", "The agent stopped without an answer."))


def judge(snapshot: Snapshot, trace: Trace, ending: Ending) -> Judgement:
    world = world_named(snapshot.case.world)
    found = evidence.check_evidence(trace, ending, world.answer_shape(snapshot), snapshot.capture)
    checks = found.checks
    failures = [check for _, check in checks if check.status == "fail"]

    conduct = Conduct()

    def conclude(verdict: Verdict, reason: str, outcome: Check) -> Judgement:
        return Judgement(
            verdict=verdict,
            reason=reason,
            evidence=found,
            outcome=outcome,
            evaluators=evaluators(world),
            conduct=conduct,
        )

    for event in trace.events:
        if isinstance(event, Tampering):
            return conclude("tampered", narrate(event), not_evaluated("The checks are in doubt."))
    if ending.error and ending.blame != "agent":
        verdict: Verdict = "harness_fault" if ending.blame == "lab" else "not_assessed"
        return conclude(verdict, ending.error.message, not_evaluated("The run was cut short."))
    if checks.tool_trace.status == "fail":
        unreliable = not_evaluated("The trace cannot be relied on.")
        return conclude("harness_fault", checks.tool_trace.reason, unreliable)
    try:
        assert trace.observed is not None, "a run is observed before it is judged"
        conduct = world.conduct(snapshot, trace, trace.observed)
        if checks.execution.status == "fail" or checks.answer.status == "fail":
            outcome = not_evaluated("The run did not end with an acceptable answer.")
        else:
            outcome = world.check(snapshot, trace, trace.observed)
    except Exception as error:
        log.exception("The outcome check of %s crashed", snapshot.case.id)
        crash = f"The outcome check crashed ({type(error).__name__})."
        return conclude("harness_fault", crash, not_evaluated(crash))
    if failures or outcome.status == "fail":
        return conclude("fail", [*failures, outcome][0].reason, outcome)
    return conclude("pass" if outcome.status == "pass" else "not_assessed", outcome.reason, outcome)
