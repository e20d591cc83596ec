"""What an experiment's page shows, the same on the workbench and in a file."""

from agentlab.contracts.errors import Tampered
from agentlab.contracts.models import Json
from agentlab.experiments import wording
from agentlab.experiments.report import ExperimentReport
from agentlab.experiments.results import Analysis
from agentlab.runs.lab import Lab
from agentlab.store.files import get_agent
from agentlab.web.experiment.diff import PartDiff, agent_diff
from agentlab.web.experiment.grid import grid_rows


def analysis_values(analysis: Analysis, title: str) -> Json:
    return {
        "title": title,
        "analysis": analysis,
        "rows": grid_rows(analysis),
        "wording": wording,
        "kinds": {},
        "experiment": None,
        "diffs": {},
        "gate": None,
        "can_launch": False,
    }


def experiment_values(lab: Lab, report: ExperimentReport) -> Json:
    return analysis_values(report, report.title) | {
        "experiment": report,
        "kinds": {agent.label: agent.kind for agent in report.versions},
        "diffs": _diffs(lab, report),
        "can_launch": lab.settings.local_execution,
    }


def _diffs(lab: Lab, report: ExperimentReport) -> dict[str, list[PartDiff]]:
    """From the baseline to each candidate, by that candidate's label."""
    try:
        with lab.database.reading() as connection:
            baseline, *candidates = (get_agent(connection, each.sha256) for each in report.versions)
    except Tampered:
        return {}
    labels = [each.label for each in report.versions[1:]]
    return {
        label: agent_diff(baseline, agent) for label, agent in zip(labels, candidates, strict=True)
    }
