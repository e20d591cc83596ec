"""Queue a job from a browser's request, which can name only what is on disk."""

from collections import Counter
from typing import Literal, Self

from pydantic import Field, model_validator

from agentlab.cases.catalogue import load_case
from agentlab.cases.from_capture import case_for_capture
from agentlab.catalogue.agents import Listed, list_agents, program, with_revision
from agentlab.core.agents import Agent
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model
from agentlab.core.public_errors import safe_message
from agentlab.core.settings import Settings, environment
from agentlab.llm.providers import resolve
from agentlab.llm.tap.routes import routes_of
from agentlab.runner.admission import check_runnable
from agentlab.runner.assessments import enqueue_coverage
from agentlab.runner.execute import enqueue_run
from agentlab.runner.jobs import Job, Request, job_for_request
from agentlab.runner.recording import PaceName, enqueue_recording, plan_for
from agentlab.runner.review import enqueue_review, reviewer_from, usual_reviewer
from agentlab.stacks.choice import RuntimeName
from agentlab.store.lab import Lab
from agentlab.store.saved_run import load_run

_OF_A_RECORDING = {"stack", "stack_sha256", "fault", "runtime", "pace"}


class JobRequest(Model):
    request_id: str = Field(pattern=r"^[ -~]{1,200}$")
    kind: Literal["investigate", "coverage", "review", "record"]
    case_id: str | None = None
    capture_id: str | None = None
    agent: str | None = None
    run_id: str | None = None
    stack: str | None = None
    stack_sha256: str | None = None
    fault: str | None = None
    runtime: RuntimeName | None = None
    pace: PaceName | None = None

    @model_validator(mode="after")
    def _names_what_its_kind_needs(self) -> Self:
        given = {name for name in ("case_id", "capture_id", "run_id") if getattr(self, name)}
        if self.kind == "record":
            if given or self.agent:
                raise ValueError("a recording takes no case, capture, run or agent")
            return self
        if any(getattr(self, name) for name in _OF_A_RECORDING):
            raise ValueError("only a recording takes a stack, fault, runtime or pace")
        if self.kind == "investigate" and given not in ({"case_id"}, {"capture_id"}):
            raise ValueError("an `investigate` job takes either `caseId` or `captureId`")
        if self.kind != "investigate" and given != {"run_id"}:
            raise ValueError(f"a {self.kind} job takes `runId`, and no case or capture")
        return self


class Choice(Model):
    """An agent as a form offers it. `name` is empty for the reviewer that the settings give."""

    name: str
    kind: str | None
    description: str
    model: str | None = None
    spends: bool = False
    cost_limit_usd: float | None = None
    priced: bool = True
    tapped: bool = False
    isolated: bool = False
    program_spends: bool = False
    paid_extractor: str | None = None
    problem: str | None = None


def launch(lab: Lab, asked: JobRequest) -> Job:
    content = asked.model_dump(exclude=None if asked.kind == "record" else _OF_A_RECORDING)
    request = Request(id=asked.request_id, sha256=sha256(canonical(content)))
    with lab.database.reading() as connection:
        if earlier := job_for_request(connection, request):
            return earlier
    if asked.kind == "record":
        plan = plan_for(asked.stack or "daily", asked.fault, asked.runtime, asked.pace or "quick")
        if asked.stack_sha256 not in (None, plan.sha256):
            raise BadInput("conflict", "The stack file has changed. Reload, and read the new plan.")
        return enqueue_recording(lab, plan, request=request)
    if asked.kind == "investigate":
        agent = agent_on_disk(asked.agent) if asked.agent else program("reference")
        if asked.case_id:
            case = load_case(asked.case_id)
        else:
            case = case_for_capture(asked.capture_id or "", lab.settings)
        return enqueue_run(lab, case, agent, request=request)
    run = load_run(lab, asked.run_id or "")
    if asked.kind == "coverage":
        return enqueue_coverage(lab, run, request=request)
    reviewer = agent_on_disk(asked.agent) if asked.agent else usual_reviewer(lab.settings)
    if reviewer is None:
        raise BadInput(
            "invalid_input",
            "Name an agent whose model should review, or set AGENTLAB_REVIEW_MODEL.",
        )
    return enqueue_review(lab, run, reviewer, request=request)


def agent_choices() -> list[Choice]:
    return [
        _choice(each.name, each.description, each.agent)
        if each.agent
        else Choice(name=each.name, kind=None, description="", problem=each.problem)
        for each in _offered()
    ]


def reviewer_choices(settings: Settings) -> list[Choice]:
    """List the agents that can review. Their own limits play no part in a review."""

    def reviewing(name: str, agent: Agent) -> Choice:
        return _choice(name, "", Agent(definition=reviewer_from(agent)))

    choices = [
        reviewing(each.name, each.agent)
        for each in _offered()
        if each.agent and each.agent.definition.model
    ]
    try:
        usual = usual_reviewer(settings)
    except BadInput as error:
        return [Choice(name="", kind=None, description="", problem=error.message), *choices]
    return [reviewing("", usual), *choices] if usual else choices


def _offered() -> list[Listed]:
    """List the agents on disk. Each can be run by name, or has a problem that is safe to show."""
    listed = [each for each in list_agents() if each.agent or each.problem]
    uses = Counter(each.name for each in listed if each.agent)

    def offer(each: Listed) -> Listed:
        if each.agent is None:
            problem = "Its file has a mistake, which `agentlab agent list` shows."
        elif uses[each.name] > 1:
            problem = "More than one file in ./agents has this name."
        else:
            return each
        return each.model_copy(update={"agent": None, "problem": problem})

    return [offer(each) for each in listed]


def _choice(name: str, description: str, agent: Agent) -> Choice:
    definition = agent.definition
    plain = Choice(name=name, kind=definition.kind, description=description, model=definition.model)
    if definition.kind == "rule-based":
        return plain
    try:
        check_runnable(agent)
    except BadInput as error:
        return plain.model_copy(update={"problem": safe_message(error.code, error.message)})
    if definition.runs_code:
        return plain.model_copy(update=_program_costs(agent))
    endpoint = resolve(definition, environment())
    costs = {
        "spends": not endpoint.free,
        "priced": endpoint.priced,
        "cost_limit_usd": definition.limits.cost_usd,
    }
    return plain.model_copy(update=costs)


def _program_costs(agent: Agent) -> Json:
    definition, extractor = agent.definition, agent.definition.extractor
    tapped = bool(routes_of(agent).tapped)
    free = definition.price.free if definition.price else agent.isolated and not tapped
    paid = extractor.model if extractor and not resolve(extractor, environment()).free else None
    return {
        "spends": bool(paid) or not free,
        "program_spends": not free,
        "paid_extractor": paid,
        "tapped": tapped,
        "isolated": agent.isolated,
    }


def agent_on_disk(name: str) -> Agent:
    named = [each for each in _offered() if each.name == name]
    if agent := next((each.agent for each in named if each.agent), None):
        return with_revision(agent)
    problem = named[0].problem if named else "No agent of that name is defined on disk."
    raise BadInput("unknown_agent", f"That agent cannot run. {problem}")
