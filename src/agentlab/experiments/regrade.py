"""Grading an experiment's runs again with today's checks."""

from agentlab.contracts.models import Model
from agentlab.contracts.results import Judgement
from agentlab.experiments.report import ExperimentReport, load_experiment
from agentlab.experiments.saved import find_experiment, read_experiment
from agentlab.runs.lab import Lab
from agentlab.runs.regrade import differences, regrade
from agentlab.runs.saved import load_run


class Change(Model):
    run_id: str
    case: str | None
    agent: str
    sealed_verdict: str
    current_verdict: str
    differences: list[str]


def regrade_experiment(lab: Lab, name: str) -> tuple[ExperimentReport, list[Change]]:
    """The analysis as today's checks would have it, and each run that they decide differently."""
    with lab.database.reading() as connection:
        saved = read_experiment(connection, find_experiment(connection, name))
    labels = {
        each.run_id: saved.plan.slots[number].agent.label
        for number, tries in saved.tries.items()
        for each in tries
    }
    changes = []

    def regrader(run_id: str) -> Judgement:
        run = load_run(lab, run_id)
        today = regrade(lab, run)
        assert run.result, "only a sealed run is graded again"
        if differing := differences(run.result.judgement, today):
            changes.append(
                Change(
                    run_id=run_id,
                    case=run.header.case_id,
                    agent=labels.get(run_id, run.header.agent_name),
                    sealed_verdict=run.verdict,
                    current_verdict=today.verdict,
                    differences=differing,
                )
            )
        return today

    return load_experiment(lab, saved.id, regrader), changes
