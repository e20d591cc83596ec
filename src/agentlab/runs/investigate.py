"""The job that makes a run: admit it, start it, let the agent work, and finish it."""

import json

from sqlalchemy import Connection

from agentlab.agents.model.providers import resolve
from agentlab.agents.prepare import is_this_program, prepare
from agentlab.agents.toolbox import open_toolbox
from agentlab.contracts.agents import Agent, AgentRef, Limits
from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.cases import Case
from agentlab.contracts.errors import BadInput, HarnessFault
from agentlab.contracts.events import Noted
from agentlab.contracts.models import Model
from agentlab.contracts.results import Ending
from agentlab.contracts.settings import environment
from agentlab.runs.duty import Duty
from agentlab.runs.finish import finish_run
from agentlab.runs.jobs import Job, Request, enqueue, settle_job
from agentlab.runs.judge import evaluators
from agentlab.runs.lab import Lab
from agentlab.runs.ledger import close_account
from agentlab.runs.meter import RunMeter
from agentlab.runs.presence import is_private
from agentlab.runs.start import Started, new_id, start_run
from agentlab.runs.usage import FREE_MODEL
from agentlab.store.files import get_agent, get_file, put_agents
from agentlab.worlds.registry import open_case, world_named


class Investigation(Model):
    """What will run, by hash, so that any worker runs exactly what was admitted."""

    title: str
    case_sha256: str
    agent: AgentRef
    seed: int
    max_cost_usd: float | None
    evaluators: dict[str, int] | None = None
    """The checks that must judge it, if it is to be compared with other runs."""


def check_runnable(agent: Agent, max_cost_usd: float | None = None) -> None:
    """Refuse now what would otherwise fail, or overspend, in the middle of a run."""
    definition = agent.definition
    if definition.model is None:
        if not is_this_program(agent):
            raise BadInput(
                "invalid_agent",
                f"That version of {definition.name} is from another release, and cannot run.",
            )
        return
    endpoint = resolve(definition, environment())
    cost_limit = _limits(agent, max_cost_usd).cost_usd
    if cost_limit is not None and not endpoint.priced:
        raise BadInput(
            "price_unknown",
            f"The price of {definition.model} is unknown, so a cost limit cannot be kept.",
            "Add a [price] table to the agent's file, or remove the limit.",
        )
    if cost_limit == 0 and not endpoint.free:
        raise BadInput(
            "invalid_limit",
            f"A cost limit of $0 allows no call to {definition.model}.",
            "Raise the limit, or use a free model.",
        )


def admit_investigation(
    lab: Lab,
    case: Case,
    agent: Agent,
    *,
    seed: int = 0,
    max_cost_usd: float | None = None,
    worker: int | None = None,
    request: Request | None = None,
) -> Job:
    check_runnable(agent, max_cost_usd)
    world_named(case.world).check_available(case, lab.settings)
    saved_case = canonical(case)
    spec = Investigation(
        title=case.title,
        case_sha256=sha256(saved_case),
        agent=agent.ref,
        seed=seed,
        max_cost_usd=max_cost_usd,
    )
    with lab.database.transaction() as connection:
        put_agents(connection, [agent], beside=[saved_case])
        return enqueue(connection, "investigate", new_id(), spec, worker=worker, request=request)


async def investigate(duty: Duty) -> None:
    lab, spec = duty.lab, Investigation.model_validate(duty.job.spec)

    def begin(connection: Connection) -> tuple[Agent, Started]:
        case = Case.model_validate(json.loads(get_file(connection, spec.case_sha256)))
        if spec.evaluators not in (None, evaluators(world_named(case.world))):
            raise HarnessFault(
                "evaluator_changed",
                "The worker has other versions of the checks than the experiment was planned with.",
                "Restart it on the same release.",
            )
        snapshot = open_case(case, spec.seed, lab.settings)
        agent = get_agent(connection, spec.agent.sha256)
        return agent, start_run(connection, duty.job.run_id, snapshot, spec.agent)

    if spec.agent.kind == "model":
        # A first run loads an SDK for seconds, which must not count as the agent's latency.
        # Whatever goes wrong here goes wrong again inside the run, where it is recorded.
        stored = await duty.commit(lambda connection: get_agent(connection, spec.agent.sha256))
        await duty.attempt(prepare(stored))
    agent, started = await duty.commit(begin)
    ending = await duty.attempt(_drive(duty, agent, started, _limits(agent, spec.max_cost_usd)))
    await duty.commit(lambda connection: conclude(connection, lab, duty.job, ending))


def conclude(connection: Connection, lab: Lab, job: Job, ending: Ending) -> None:
    """Finish the run, if it began, and queue its coverage in the same transaction."""
    finished = finish_run(connection, lab, job.run_id, ending)
    settle_job(connection, job, finished.ending if finished else ending)
    if finished and job.experiment_id:
        close_account(connection, job.experiment_id, job.run_id, finished.ending)
    if finished and finished.run.capture_id and finished.ending.blame != "nobody":
        # A private worker's caller is waiting for it; otherwise any worker will do.
        keeper = job.worker if is_private(job.worker) else None
        enqueue(connection, "coverage", job.run_id, worker=keeper)


async def _drive(duty: Duty, agent: Agent, started: Started, limits: Limits) -> None:
    work, model = await prepare(agent), agent.definition.model
    tariff = resolve(agent.definition, environment()).tariff if model else None
    meter = RunMeter(duty.lab.database, started.run.id, limits, duty.job.experiment_id, tariff)
    if tariff and tariff.free:
        await meter.record(Noted(code=FREE_MODEL, message=f"Calls to {model} are priced at $0"))
    try:
        async with open_toolbox(duty.tools_url, started.token) as toolbox, meter.clock():
            await work(toolbox, meter)
    except TimeoutError:
        raise meter.out_of_time() from None


def _limits(agent: Agent, max_cost_usd: float | None) -> Limits:
    limits = agent.definition.limits
    costs = [cost for cost in (limits.cost_usd, max_cost_usd) if cost is not None]
    return limits.model_copy(update={"cost_usd": min(costs, default=None)})
