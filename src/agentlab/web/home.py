"""The workbench's first page: each agent's open findings, and its latest comparison."""

from collections import defaultdict
from dataclasses import dataclass, field

from fastapi import APIRouter, Response

from agentlab.experiments import wording
from agentlab.experiments.remembered import loaded_once
from agentlab.experiments.report import ExperimentReport, list_experiments, report_experiment
from agentlab.experiments.results import Comparison
from agentlab.exploration.report import ExplorationReport, saved_explorations
from agentlab.web.exploration.routes import public_exploration
from agentlab.web.rendering import page
from agentlab.web.routing import CurrentWorkbench

_MOST_AGENTS = 12
_SEARCHED = 200

router = APIRouter()


@dataclass
class AgentStanding:
    explorations: list[ExplorationReport] = field(default_factory=list)
    """The latest on each case or suite."""
    experiment: ExperimentReport | None = None
    comparison: Comparison | None = None


@router.get("/")
def home(workbench: CurrentWorkbench) -> Response:
    lab, agents = workbench.lab, defaultdict[str, AgentStanding](AgentStanding)
    with lab.database.reading() as connection:
        explored = list(saved_explorations(connection, _SEARCHED))
        compared = list_experiments(connection)

    def has_room(name: str) -> bool:
        return name in agents or len(agents) < _MOST_AGENTS

    for saved in explored:
        name, source = saved.plan.agents[0].name, saved.plan.source
        if has_room(name) and all(each.source != source for each in agents[name].explorations):
            agents[name].explorations.append(loaded_once(lab, saved.id, public_exploration))
    for summary in compared:
        for place, candidate in enumerate(summary.agents[1:]):
            if has_room(candidate.name) and not (standing := agents[candidate.name]).experiment:
                standing.experiment = loaded_once(lab, summary.id, report_experiment)
                standing.comparison = standing.experiment.comparisons[place]
    return page(
        "home.html", agents=agents, wording=wording, can_launch=lab.settings.local_execution
    )
