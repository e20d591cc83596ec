"""Grading a sealed run again with today's checks. It calls no model, and replaces nothing."""

from agentlab.cases.catalogue import load_case
from agentlab.contracts.cases import Case, Snapshot
from agentlab.contracts.errors import BadInput
from agentlab.contracts.results import Judgement, not_evaluated
from agentlab.runs.assess import Occasion, assess
from agentlab.runs.judge import evaluators, judge
from agentlab.runs.lab import Lab
from agentlab.runs.saved import SavedRun
from agentlab.store.records import new_id


def regrade(lab: Lab, run: SavedRun) -> Judgement:
    """Saved beside the sealed verdict, unless it repeats the last one that was."""
    snapshot, result = run.require_sealed("graded again")
    current = _with_todays_code(snapshot)
    if result.rests_on_redacted:
        today = _without_its_values(result.judgement, snapshot.case, current.case)
    else:
        today = judge(current, run.trace, result.ending)
    if today != run.regrade:
        evaluator = "/".join(f"{name}-v{version}" for name, version in today.evaluators.items())
        occasion = Occasion(new_id(), run.header.id, "regrade")
        with lab.database.transaction() as connection:
            assess(connection, lab, occasion, run.integrity.fingerprint or "", evaluator, today)
    return today


def _without_its_values(sealed: Judgement, then: Case, now: Case) -> Judgement:
    """The grade of a run whose checks read redacted values. It holds while they are unchanged."""
    if (sealed.evaluators, then.code) == (evaluators(now), now.code):
        return sealed
    reason = "The checks have changed, and the values that they read were redacted. Run it again."
    unknown = {"verdict": "not_assessed", "reason": reason, "outcome": not_evaluated(reason)}
    return sealed.model_copy(update={**unknown, "evaluators": evaluators(now), "extra_checks": ()})


def _with_todays_code(snapshot: Snapshot) -> Snapshot:
    """A saved run may be a stranger's, so code is taken from the case on disk, never from it."""
    case = snapshot.case
    if case.code:
        try:
            today = load_case(case.id)
        except BadInput as error:
            raise BadInput(
                error.code,
                f"Grading {case.id} again takes its Python from ./scenarios, and never from a "
                f"saved run. {error.message}",
                error.next_step,
            ) from None
        if today.world != case.world:
            raise BadInput("invalid_case", f"{case.id} now has another world than {case.world}.")
        case = case.model_copy(update={"checks": today.checks, "code": today.code})
    evaluators(case)  # What is not installed is refused, and not saved as a new grade.
    return snapshot.model_copy(update={"case": case})


def differences(then: Judgement, now: Judgement) -> list[str]:
    """Of decisions, and not of wording."""

    def decisions(judgement: Judgement) -> dict[str, str]:
        return {
            "verdict": judgement.verdict,
            **{name.replace("_", " "): check.status for name, check in judgement.evidence.checks},
            "outcome": judgement.outcome.status,
            **{f"check {check.name}": check.status for check in judgement.extra_checks},
            "violations": ", ".join(judgement.conduct.violations) or "none",
        }

    before, after = decisions(then), decisions(now)
    return [
        f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
