"""Find or make the runs without faults that a faulted run is compared with.

A clean run's ID follows from the agent's version and the task, so every later run finds it. It is
a job and a sealed run like any other, made by the job that first needs it.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import count

from agentlab.core.agents import Agent
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case
from agentlab.core.errors import HarnessFault, Stopped
from agentlab.core.models import Json
from agentlab.core.worlds import HasServices
from agentlab.process.environment import passed_on
from agentlab.runner.job_context import JobContext, ending_for
from agentlab.runner.jobs import RunSpec, begin_job_within, settle_job
from agentlab.runner.shared_servers import taking_turns
from agentlab.store.keys import key_id
from agentlab.store.lab import Lab
from agentlab.store.runs import run_exists
from agentlab.store.saved_run import SavedRun, read_run
from agentlab.worlds.registry import world_of

MOST_CLEAN_RUNS = 3
"""Two show which values differ anyway, such as IDs and times. A third replaces a troubled one."""


@dataclass(frozen=True)
class CleanRuns:
    summaries: list[Json]
    max_cost_usd: float | None
    """What is left of the run's own cost limit, which also pays for the clean runs that it made."""


def needs_clean_runs(case: Case) -> bool:
    return bool(case.faults) and isinstance(world_of(case), HasServices)


async def clean_runs_for(
    context: JobContext,
    spec: RunSpec,
    case: Case,
    agent: Agent,
    execute: Callable[[JobContext], Awaitable[None]],
) -> CleanRuns:
    world, lab, left = world_of(case), context.lab, spec.max_cost_usd
    assert isinstance(world, HasServices)
    if spec.probe:  # An exploration makes its own, so that its export holds them.
        given = [await _load(lab, run_id) for run_id in spec.probe.clean_runs]
        return CleanRuns([_summary(world, run) for run in given if run], left)
    key, summaries = _key(lab, case, agent), list[Json]()
    async with taking_turns(lab, f"clean runs {key}", context.stop):
        for number in count():
            if _are_enough(summaries) or context.stop.done():
                break
            run_id = str(uuid.UUID(sha256(f"{key} {number}".encode())[:32], version=4))
            if (run := await _load(lab, run_id)) is None:
                clean = spec.model_copy(update={"clean": True, "max_cost_usd": left})
                run = await _make(context, run_id, clean, execute)
                left = _after_paying(left, run)
            elif not _is_reusable(run):
                continue
            summaries.append(_summary(world, run))
    return CleanRuns(summaries, left)


def _are_enough(summaries: list[Json]) -> bool:
    """Trouble in just one of two runs was chance, and would otherwise spoil every later run."""
    if len(summaries) == 2:
        return sum(bool(each["smooth"]) for each in summaries) != 1
    return len(summaries) == MOST_CLEAN_RUNS


def _summary(world: HasServices, run: SavedRun) -> Json:
    _, result = run.require_sealed("compared with")
    used = {"runId": run.header.id, "costUsd": result.usage.cost_usd}
    return {**used, **world.as_clean_run(run.trace)}


def _key(lab: Lab, case: Case, agent: Agent) -> str:
    """Hash all that could change what the agent does when nothing fails. The lab's key salts it."""
    origin = agent.origin
    return sha256(
        canonical(
            [
                key_id(lab.keyring.signing_key.public_key()),
                agent.ref.sha256,
                origin and [origin.revision, origin.changes_sha256, origin.blind],
                passed_on(agent.definition.env),
                [case.world, world_of(case).version, case.task, case.setup, case.sources],
                *([case.turns, case.user] if case.turns or case.user else []),
            ]
        )
    )


async def _load(lab: Lab, run_id: str) -> SavedRun | None:
    def load() -> SavedRun | None:
        with lab.database.reading() as connection:
            return read_run(connection, lab, run_id) if run_exists(connection, run_id) else None

    return await asyncio.to_thread(load)


async def _make(
    context: JobContext,
    run_id: str,
    spec: RunSpec,
    execute: Callable[[JobContext], Awaitable[None]],
) -> SavedRun:
    """Make one clean run. Whatever stops it, other than the agent, stops the faulted run too."""
    job = await context.commit(
        lambda connection: begin_job_within(connection, context.job, run_id, spec), slow=False
    )
    try:
        await execute(replace(context, job=job))
    except Exception as failure:
        ending = ending_for(failure)
        await context.commit(lambda connection: settle_job(connection, job, ending))
        raise
    run = await _load(context.lab, run_id)
    error = run.result.ending.error if run and run.result else None
    if run is None or (error and error.blame == "nobody"):
        raise Stopped("cancelled", error.message if error else "Cancelled during a clean run.")
    if run.result and run.verdict in ("harness_fault", "tampered"):
        raise HarnessFault(error.code if error else "clean_run", run.result.judgement.reason)
    return run


def _is_reusable(run: SavedRun) -> bool:
    """Tell whether a run shows the agent at work. One that a limit cut short may not."""
    if run.result is None or run.integrity.status != "verified":
        return False
    error = run.result.ending.error
    finished = error is None or (error.blame == "agent" and error.code != "limit_reached")
    return finished and run.verdict not in ("harness_fault", "tampered")


def _after_paying(left: float | None, run: SavedRun) -> float | None:
    if left is None or run.result is None:
        return left
    cost = run.result.usage.cost_usd
    if cost is None or (cost and cost >= left):
        raise Stopped("budget_reached", "The clean runs used up the run's cost limit. Raise it.")
    return left - cost
