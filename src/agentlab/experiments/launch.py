"""Start an experiment from a browser's request, which can name only what is on disk."""

import uuid

from pydantic import Field

from agentlab.cases.suites import load_suite
from agentlab.core.agents import Agent
from agentlab.core.models import Model
from agentlab.experiments.lifecycle import Admitted, start_experiment
from agentlab.experiments.plan import DEFAULT_REPEATS, Draft, draft_plan, stopping_early
from agentlab.runner.agent_versions import agent_named
from agentlab.runner.job_requests import agent_on_disk
from agentlab.store.lab import Lab

PREVIOUS = "@previous"


class ExperimentOptions(Model):
    baseline: str
    candidate: str
    suite: str
    repeats: int = Field(default=DEFAULT_REPEATS, ge=1, le=100)
    all_runs: bool = False
    max_cost_usd: float | None = Field(default=None, ge=0)


class ExperimentRequest(ExperimentOptions):
    request_id: str = Field(pattern=r"^[ -~]{1,200}$")


def draft_for(lab: Lab, options: ExperimentOptions) -> Draft:
    agents = [(name, _agent(lab, name)) for name in (options.baseline, options.candidate)]
    cases = load_suite(options.suite)
    draft = draft_plan(agents, cases, source=options.suite, repeats=options.repeats)
    return draft if options.all_runs else stopping_early(draft)


def launch_experiment(lab: Lab, request: ExperimentRequest) -> Admitted:
    """Start an experiment. Its ID follows from the request's, so asking twice starts one."""
    experiment_id = str(uuid.uuid5(uuid.NAMESPACE_OID, request.request_id))
    draft = draft_for(lab, request)
    return start_experiment(
        lab, draft, max_cost_usd=request.max_cost_usd, experiment_id=experiment_id
    )


def _agent(lab: Lab, name: str) -> Agent:
    current = agent_on_disk(name.removesuffix(PREVIOUS))
    return agent_named(name, lambda: lab) if name.endswith(PREVIOUS) else current
