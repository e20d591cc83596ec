"""An experiment asked for by name, as a browser must: it can only pick among what is on disk."""

import uuid

from pydantic import Field

from agentlab.cases.suites import load_suite
from agentlab.core.agents import Agent
from agentlab.core.models import Model
from agentlab.experiments.lifecycle import Admitted, start_experiment
from agentlab.experiments.plan import DEFAULT_REPEATS, Draft, draft_plan
from agentlab.runner.agent_versions import agent_named
from agentlab.runner.job_requests import agent_on_disk
from agentlab.store.lab import Lab

PREVIOUS = "@previous"


class Wish(Model):
    baseline: str
    candidate: str
    suite: str
    repeats: int = Field(default=DEFAULT_REPEATS, ge=1, le=100)
    max_cost_usd: float | None = Field(default=None, ge=0)


class ExperimentOrder(Wish):
    request_id: str = Field(pattern=r"^[ -~]{1,200}$")


def draft_for(lab: Lab, wish: Wish) -> Draft:
    agents = [(name, _agent(lab, name)) for name in (wish.baseline, wish.candidate)]
    return draft_plan(agents, load_suite(wish.suite), source=wish.suite, repeats=wish.repeats)


def launch_experiment(lab: Lab, order: ExperimentOrder) -> Admitted:
    """The experiment's ID follows from the request's, so asking twice starts one."""
    experiment_id = str(uuid.uuid5(uuid.NAMESPACE_OID, order.request_id))
    draft = draft_for(lab, order)
    return start_experiment(
        lab, draft, max_cost_usd=order.max_cost_usd, experiment_id=experiment_id
    )


def _agent(lab: Lab, name: str) -> Agent:
    current = agent_on_disk(name.removesuffix(PREVIOUS))
    return agent_named(name, lambda: lab) if name.endswith(PREVIOUS) else current
