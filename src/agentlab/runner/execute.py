"""Queue a run, and execute its job: open the world, run the agent, and seal the result."""

import asyncio
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from sqlalchemy import Connection

from agentlab.core.agents import Agent
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case
from agentlab.core.errors import HarnessFault, Stopped
from agentlab.core.events import Via
from agentlab.core.models import Json
from agentlab.core.results import Ending
from agentlab.core.worlds import CalledOff
from agentlab.gateway.grants import hash_token
from agentlab.gateway.late_writes import run_late_writes
from agentlab.runner.admission import (
    check_case,
    check_case_models,
    check_runnable,
    limits_of,
    require_same_case_version,
)
from agentlab.runner.assessments import assess_coverage_now
from agentlab.runner.budget import close_account
from agentlab.runner.clean_runs import clean_runs_for, needs_clean_runs
from agentlab.runner.job_context import JobContext
from agentlab.runner.jobs import Job, Request, RunSpec, enqueue, settle_job
from agentlab.runner.judge import evaluators
from agentlab.runner.lifecycle import Finished, finish_run, start_run
from agentlab.runner.prepare import prepare
from agentlab.runner.repeated_faults import skip_after_repeated_fault
from agentlab.runner.run_agent import AgentRunner
from agentlab.runner.shared_servers import lock_shared_server
from agentlab.runner.tapes import load_tape, save_tape
from agentlab.store.files import get_agent, get_file, put_agents
from agentlab.store.lab import Lab
from agentlab.store.records import new_id
from agentlab.worlds.abilities import settle, shared_server
from agentlab.worlds.registry import open_case, world_of

# A world may take seconds to open, settle or close. In the loop's few threads, that would hold up
# other runs' events and the worker's own polling.
_WORLD_THREADS = ThreadPoolExecutor(256, thread_name_prefix="world")


def enqueue_run(
    lab: Lab,
    case: Case,
    agent: Agent,
    *,
    seed: int = 0,
    max_cost_usd: float | None = None,
    worker: int | None = None,
    request: Request | None = None,
    via: Via = "http",
    rehearsal: bool = False,
    varied: bool = False,
) -> Job:
    check_runnable(agent, max_cost_usd)
    check_case(case, [agent], lab.settings)
    if not rehearsal:
        check_case_models(case, max_cost_usd)
    if not varied:
        require_same_case_version(lab, case)
    saved_case = canonical(case)
    spec = RunSpec(
        title=case.title,
        case_sha256=sha256(saved_case),
        agent=agent.ref,
        seed=seed,
        max_cost_usd=max_cost_usd,
        origin=agent.origin,
        case_read_from=case.read_from,
        via=via,
        rehearsal=rehearsal,
        varied=varied,
    )
    with lab.database.transaction() as connection:
        put_agents(connection, [agent], beside=[saved_case])
        return enqueue(connection, "investigate", new_id(), spec, worker=worker, request=request)


async def execute_run(context: JobContext) -> None:
    lab, spec = context.lab, RunSpec.model_validate(context.job.spec)

    def load(connection: Connection) -> tuple[Case, Agent]:
        case = Case.model_validate(json.loads(get_file(connection, spec.case_sha256)))
        agent = get_agent(connection, spec.agent.sha256)
        case = case.model_copy(update={"read_from": spec.case_read_from})
        return case, agent.model_copy(update={"origin": spec.origin})

    case, agent = await lab.database.run(load)
    if spec.evaluators not in (None, evaluators(case)):
        raise HarnessFault(
            "evaluator_changed",
            "The worker has other versions of the checks than the experiment was planned with.",
            "Restart it on the same release.",
        )
    if spec.agent.kind == "model":
        # A first run loads an SDK for seconds, which must not count as the agent's latency.
        # Whatever goes wrong here goes wrong again inside the run, where it is recorded.
        await context.attempt(prepare(agent))
    elif extractor := agent.definition.extractor:
        await context.attempt(prepare(Agent(definition=extractor)))
    clean_runs: list[Json] = []
    if needs_clean_runs(case) and not spec.clean:
        found = await clean_runs_for(context, spec, case, agent, execute_run)
        spec = spec.model_copy(update={"max_cost_usd": found.max_cost_usd})
        clean_runs = found.summaries
    async with lock_shared_server(lab, case, context.stop):
        await _run(context, spec, case, agent, clean_runs)


async def _run(
    context: JobContext, spec: RunSpec, case: Case, agent: Agent, clean_runs: list[Json]
) -> None:
    lab, world = context.lab, world_of(case)
    in_thread = functools.partial(asyncio.get_running_loop().run_in_executor, _WORLD_THREADS)
    called_off = CalledOff()
    context.stop.add_done_callback(lambda _: called_off.set_result(None))
    try:
        if context.stop.done() and shared_server(case):
            raise Stopped("cancelled", "Cancelled while waiting for its turn on the server.")
        snapshot = await in_thread(open_case, case, spec.seed, lab.settings, called_off)
    except Stopped:
        stopped = context.stop.result()
        await context.commit(
            lambda connection: finish_run_job(connection, lab, context.job, stopped)
        )
        return
    snapshot = snapshot.model_copy(update={"probe": spec.probe})
    if spec.clean:
        snapshot = snapshot.model_copy(update={"faults": [], "clean": True})
    elif clean_runs:
        expectation = {**snapshot.expectation, "clean": clean_runs}
        snapshot = snapshot.model_copy(update={"expectation": expectation})
    try:
        tape = await asyncio.to_thread(load_tape, lab, spec.probe) if spec.probe else None
        started = await context.commit(
            lambda connection: start_run(connection, context.job.run_id, snapshot, spec.agent),
            slow=False,
        )
        limits = limits_of(agent, spec.max_cost_usd).within(case.limits)
        limits = limits.within(spec.probe.limits) if spec.probe else limits
        runner = AgentRunner(context, agent, started, limits, spec.via, case, tape)
        ending = await context.attempt(runner.run())
        if tape:
            await context.commit(functools.partial(save_tape, started, agent, tape), slow=False)
        failed = ending.error is not None
        async with context.server.gateway.paused(hash_token(started.token), closing=failed):
            await in_thread(run_late_writes, lab, started.run, snapshot)
            with suppress(Exception):  # Observing the world raises it again, and records it.
                await in_thread(settle, snapshot)
            await context.commit(functools.partial(_finish_and_assess, context, ending))
    finally:
        await in_thread(world.close, snapshot)


def _finish_and_assess(context: JobContext, ending: Ending, connection: Connection) -> None:
    if queued := finish_run_job(connection, context.lab, context.job, ending):
        job, run = queued
        assess_coverage_now(
            connection, context.lab, job.model_copy(update={"worker": context.job.worker}), run
        )


def finish_run_job(
    connection: Connection, lab: Lab, job: Job, ending: Ending
) -> tuple[Job, Finished] | None:
    """Finish the run, if it began, and queue its coverage in the same transaction.

    Return that job, if there is one, and what was sealed.
    """
    finished = finish_run(connection, lab, job.run_id, ending)
    ending = finished.result.ending if finished else ending
    settle_job(connection, job, ending)
    if job.experiment_id:
        close_account(connection, job.experiment_id, job.run_id, ending)
        faulted = finished.run.verdict == "harness_fault" if finished else ending.blame == "lab"
        if faulted and not job.spec.get("clean"):  # The job that needs a clean run counts for it.
            skip_after_repeated_fault(connection, job)
    if finished and finished.run.capture_id and ending.blame != "nobody":
        return enqueue(connection, "coverage", job.run_id, worker=job.owner), finished
    return None
