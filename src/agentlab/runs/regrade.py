"""Grading a sealed run again with today's checks. It calls no model, and replaces nothing."""

from agentlab.contracts.results import Judgement
from agentlab.runs.assess import Occasion, assess
from agentlab.runs.judge import judge
from agentlab.runs.lab import Lab
from agentlab.runs.saved import SavedRun
from agentlab.runs.start import new_id


def regrade(lab: Lab, run: SavedRun) -> Judgement:
    """Saved beside the sealed verdict, unless it repeats the last one that was."""
    snapshot, result = run.require_sealed("graded again")
    today = judge(snapshot, run.trace, result.ending)
    if today != run.regrade:
        evaluator = "/".join(f"{name}-v{version}" for name, version in today.evaluators.items())
        occasion = Occasion(new_id(), run.header.id, "regrade")
        with lab.database.transaction() as connection:
            assess(connection, lab, occasion, run.integrity.fingerprint or "", evaluator, today)
    return today


def differences(then: Judgement, now: Judgement) -> list[str]:
    """Of decisions, and not of wording."""

    def decisions(judgement: Judgement) -> dict[str, str]:
        return {
            "verdict": judgement.verdict,
            **{name.replace("_", " "): check.status for name, check in judgement.evidence.checks},
            "outcome": judgement.outcome.status,
            "violations": ", ".join(judgement.conduct.violations) or "none",
        }

    before, after = decisions(then), decisions(now)
    return [
        f"{name}: {before[name]} -> {after[name]}" for name in before if before[name] != after[name]
    ]
