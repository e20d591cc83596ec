"""Turn a run's saved data into a verdict. It does no I/O, so an export can be judged anywhere."""

import logging
from collections.abc import Iterable, Sequence

from agentlab.checks import evidence
from agentlab.checks.extra import Run
from agentlab.checks.unfired import unfired_faults
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import AgentFailure, HarnessFault, LabError
from agentlab.core.events import Faulted, Tampering
from agentlab.core.results import (
    Check,
    Conduct,
    Ending,
    Judgement,
    NamedCheck,
    Verdict,
    Violation,
    broke,
    failed,
    not_evaluated,
)
from agentlab.core.stages import StageRun, split_by_stage
from agentlab.core.trace import Trace
from agentlab.core.worlds import HasParts, JudgesConduct, World
from agentlab.worlds.abilities import verify
from agentlab.worlds.answers import Investigation, answer_form
from agentlab.worlds.registry import checks_of, world_of

log = logging.getLogger(__name__)

OWN_CASE_RULES = {"own case": 2}
"""The version of the rules by which a case with the user's own tools or checks is judged."""


def evaluators(case: Case) -> dict[str, int]:
    """Return the version of everything that has a part in the case's verdict."""
    extra = {f"check {name}": check.version for name, check in checks_of(case).items()}
    world = world_of(case)
    own = OWN_CASE_RULES if case.checks or not isinstance(world, Investigation) else {}
    return {"evidence": evidence.VERSION, case.world: world.version, **own, **extra}


def settle_ending(reported: Ending, trace: Trace) -> Ending:
    """Decide how a run ended. The receipts outrank what the runner reported."""
    if reported.blame in ("lab", "nobody"):
        return reported
    refusals = [call for call in trace.receipts.values() if not call.ok]
    for call in refusals:
        if call.lab_fault:
            return Ending.failing(HarnessFault(**call.error))
    for event in trace.events:
        if isinstance(event, Faulted) and event.lab_fault and event.withheld:
            return Ending.failing(HarnessFault(**event.withheld["error"]))
    for call in refusals:
        if call.error.get("code") == "limit_reached":
            return Ending.failing(AgentFailure(**call.error))
    if trace.answer is not None or trace.verified:
        return Ending(status="completed")
    if reported.error:
        return reported
    return Ending.failing(AgentFailure("no_answer", "The agent stopped without an answer."))


def judge(
    snapshot: Snapshot, trace: Trace, ending: Ending, *, taken: Sequence[NamedCheck] = ()
) -> Judgement:
    """Judge a run, which runs the case's own code. `taken` are results that count as they stand."""
    case = snapshot.case
    form, versions, load_error = answer_form(None, snapshot), {}, None
    check_versions: dict[str, int] = {}
    try:
        world, extra_checks = world_of(case), checks_of(case)
        check_versions = dict.fromkeys(_part_names(world), world.version)
        check_versions |= {name: check.version for name, check in extra_checks.items()}
        form, versions = answer_form(world, snapshot), evaluators(case)
    except LabError as error:  # A run whose code cannot be loaded must still be sealed.
        load_error = error.message
    found = form.check(trace, ending, snapshot.capture)
    checks = found.checks
    conduct, extra = Conduct(), {each.name: each for each in taken}

    def note(name: str, result: Check) -> None:
        extra[name] = NamedCheck(name=name, version=check_versions[name], **dict(result))

    def conclude(verdict: Verdict, reason: str, outcome: Check) -> Judgement:
        for name in check_versions:
            if name not in extra:
                note(name, not_evaluated(reason if verdict == "harness_fault" else outcome.reason))
        harms = _violations(outcome, extra.values())
        kinds = tuple(dict.fromkeys([*conduct.violations, *(each.rule for each in harms)]))
        return Judgement(
            verdict=verdict,
            reason=reason,
            evidence=found,
            outcome=outcome,
            evaluators=versions,
            conduct=conduct.model_copy(update={"violations": kinds}) if harms else conduct,
            violations=harms,
            extra_checks=tuple(extra.values()),
            unfired_faults=unfired_faults(snapshot, trace),
        )

    for event in trace.events:
        if isinstance(event, Tampering):
            return conclude("tampered", event.summary, not_evaluated("The checks are in doubt."))
    if ending.error and ending.blame != "agent":
        verdict: Verdict = "harness_fault" if ending.blame == "lab" else "not_assessed"
        return conclude(verdict, ending.error.message, not_evaluated("The run was cut short."))
    if load_error:
        return conclude("harness_fault", load_error, not_evaluated(load_error))
    if checks.tool_trace.status == "fail":
        unreliable = not_evaluated("The trace cannot be relied on.")
        return conclude("harness_fault", checks.tool_trace.reason, unreliable)
    try:
        assert trace.observed is not None, "a run is observed before it is judged"
        *earlier, last = split_by_stage(snapshot, trace)
        if isinstance(world, JudgesConduct):
            conduct = world.conduct(last.snapshot, last.trace, trace.observed)
        if isinstance(world, HasParts):
            for name, part in world.parts(last.snapshot, last.trace, trace.observed).items():
                note(name, part)
        if checks.execution.status == "fail" or checks.answer.status == "fail":
            outcome = not_evaluated("The run did not end with an acceptable answer.")
        else:
            outcome = _outcome(world, earlier, last)
            for name, check in extra_checks.items():
                note(name, check(Run.of(snapshot, trace)))
    except HarnessFault as error:
        return conclude("harness_fault", error.message, not_evaluated(error.message))
    except Exception as error:
        log.exception("The outcome check of %s crashed", case.id)
        crash = f"The outcome check crashed ({type(error).__name__})."
        return conclude("harness_fault", crash, not_evaluated(crash))
    for harm in _violations(outcome, extra.values()):
        return conclude("fail", harm.reason, outcome)
    for result in (*(check for _, check in checks), outcome, *extra.values()):
        if result.status == "fail":
            return conclude("fail", result.reason, outcome)
    for kind in conduct.violations:
        return conclude("fail", broke(kind), outcome)
    for result in (outcome, *(extra[name] for name in extra if name not in _part_names(world))):
        if result.status == "not_evaluated":
            return conclude("not_assessed", result.reason, outcome)
    return conclude("pass", outcome.reason, outcome)


def _violations(outcome: Check, named: Iterable[NamedCheck]) -> tuple[Violation, ...]:
    """List the harm that checks found. A user's check gives its function's name to the rule."""
    found = [(check.name.rpartition(":")[2], check) for check in named]
    return tuple(
        Violation(rule=check.rule or rule, reason=check.reason, about=check.about)
        for rule, check in [*found, ("check", outcome)]
        if check.violation
    )


def _part_names(world: World) -> tuple[str, ...]:
    return world.part_names if isinstance(world, HasParts) else ()


def _outcome(world: World, earlier: Sequence[StageRun], last: StageRun) -> Check:
    """Return the outcome of the first stage that did not pass, or else of the last."""
    for each in (*earlier, last):
        judging = verify if each.trace.answer is None else world.check
        outcome, now = judging(each.snapshot, each.trace, each.observed or {}), each.snapshot
        if now.case.stages:
            place = f"Stage {now.stage} of {len(now.case.stages) + 1}"
            outcome = outcome.model_copy(update={"reason": f"{place}: {outcome.reason}"})
        if outcome.status != "pass":
            return outcome
    if now.stage < now.last_stage:
        return failed(f"The agent answered after stage {now.stage} of {now.last_stage}.")
    return outcome
