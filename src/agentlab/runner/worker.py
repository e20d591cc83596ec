"""The worker: it claims jobs, serves their tools on loopback, and runs many at once."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from pkgutil import resolve_name
from typing import TypeVar

from sqlalchemy import Connection, update

from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import LabError
from agentlab.core.results import Ending
from agentlab.gateway.gateway import Gateway
from agentlab.runner.assessments import run_coverage_job
from agentlab.runner.execute import execute_run
from agentlab.runner.job_context import JobContext, WorkerServer, ending_for, open_worker_server
from agentlab.runner.jobs import CANCELLED, STEERING, Job, JobKind, asked_to_cancel, claim, settle
from agentlab.runner.recording import record_capture, removing_dead_stacks
from agentlab.runner.recovery import abandon, recover
from agentlab.runner.review import review
from agentlab.runner.worker_liveness import is_private, register_worker
from agentlab.store.lab import Lab
from agentlab.store.tables import jobs

T = TypeVar("T")

_CLAIM_BATCH = 4
"""The most jobs to claim at once. Jobs that start together compete at every step."""
_POLL_SECONDS = 0.1
_RECOVER_SECONDS = 2.0
_DATABASE_LOST = Ending.stopped(
    "interrupted", "The worker lost its database before it had finished."
)


_HANDLERS: dict[JobKind, Callable[[JobContext], Awaitable[None]]] = {
    # These two are built on this package, so they are named here and loaded when first needed.
    "explore": lambda job: resolve_name("agentlab.exploration.driver:explore_job")(job),
    "look": lambda job: resolve_name("agentlab.experiments.lifecycle:look_job")(job),
    "investigate": execute_run,
    "coverage": run_coverage_job,
    "review": review,
    "record": record_capture,
}


class Worker:
    def __init__(self, lab: Lab, session: Connection, number: int, server: WorkerServer) -> None:
        self.number = number
        self._lab = lab
        self._session = session
        self.server = server
        self._running: dict[asyncio.Task[None], JobContext] = {}
        self._one_ended = asyncio.Event()
        self._recovered_at = 0.0

    async def work(self, *, concurrency: int, stop: asyncio.Event) -> None:
        """Run jobs until `stop`, which cancels them. A private worker also ends when idle."""
        try:
            while not stop.is_set():
                claimed, to_cancel = await self._in_session(lambda: self._poll(concurrency))
                if stop.is_set():
                    await self._in_session(functools.partial(self._requeue, claimed))
                    break
                for job in claimed:
                    context = JobContext(self._lab, job, self.server, asyncio.Future())
                    self._running[task := asyncio.create_task(_run_job(context))] = context
                    task.add_done_callback(lambda _: self._one_ended.set())
                if is_private(self.number) and not self._running:
                    return
                if to_cancel:
                    self._ask_to_stop(CANCELLED, only=to_cancel)
                await self._wait(0 if len(claimed) == _CLAIM_BATCH else _POLL_SECONDS)
        except BaseException:
            await self._stop_all(_DATABASE_LOST)
            raise
        await self._stop_all(CANCELLED)
        unstarted = (jobs.c.worker == self.number) & (jobs.c.status == "queued")
        await self._in_session(lambda: settle(self._session, unstarted, CANCELLED))

    async def _in_session(self, work: Callable[[], T]) -> T:
        with self._lab.database.explained():
            return await shield_from_cancel(asyncio.to_thread(work))

    def _poll(self, concurrency: int) -> tuple[list[Job], set[str]]:
        """Claim jobs, and list those to cancel.

        This uses the connection that holds the lock, so that a worker which lost it claims nothing.
        """
        shared = not is_private(self.number)
        if shared and time.monotonic() - self._recovered_at > _RECOVER_SECONDS:
            self._recovered_at = time.monotonic()
            recover(self._lab)
        busy = sum(each.job.kind not in STEERING for each in list(self._running.values()))
        room = min(concurrency - busy, _CLAIM_BATCH)
        to_cancel = asked_to_cancel(self._session, self.number) if self._running else set()
        claimed = claim(self._session, self.number, most=room, shared=shared) if room else []
        return claimed, to_cancel

    def _requeue(self, claimed: list[Job]) -> None:
        """Requeue the jobs that were claimed while the worker was being told to stop."""
        owner = self.number if is_private(self.number) else None
        these = jobs.c.id.in_([job.id for job in claimed]) & (jobs.c.status == "running")
        self._session.execute(update(jobs).where(these).values(status="queued", worker=owner))

    async def _wait(self, seconds: float) -> None:
        """Wait for `seconds` or until a job ends, and collect the jobs that have ended."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._one_ended.wait()
        self._one_ended.clear()
        for task in [each for each in self._running if each.done()]:
            del self._running[task]
            # A job that could not even save its failure ends the worker, and recovery takes over.
            task.result()

    def _ask_to_stop(self, ending: Ending, *, only: set[str] | None = None) -> None:
        for context in self._running.values():
            if (only is None or context.job.id in only) and not context.stop.done():
                context.stop.set_result(ending)

    async def _stop_all(self, ending: Ending) -> None:
        self._ask_to_stop(ending)
        await asyncio.gather(*self._running, return_exceptions=True)
        self._running.clear()


@asynccontextmanager
async def open_worker(lab: Lab, *, shared: bool) -> AsyncIterator[Worker]:
    """Start a worker. A shared one takes unowned jobs, and a private one only its own."""
    _ = lab.keyring.signing_key  # A run that could not be sealed must not start.
    with closing(lab.database.session()) as session:
        with lab.database.explained():
            number = register_worker(session, shared=shared)
        async with open_worker_server(Gateway(lab)) as server:
            yield Worker(lab, session, number, server)


async def work_forever(
    lab: Lab, *, concurrency: int, stop: asyncio.Event, say: Callable[[str], None]
) -> None:
    """Run a shared worker, and start a new one after each database outage."""
    async with removing_dead_stacks(lab.settings):
        await _work_through_outages(lab, concurrency, stop, say)


async def _work_through_outages(
    lab: Lab, concurrency: int, stop: asyncio.Event, say: Callable[[str], None]
) -> None:
    database_down = False
    while not stop.is_set():
        try:
            async with open_worker(lab, shared=True) as worker:
                if database_down:
                    say("The database is back.")
                database_down = False
                await worker.work(concurrency=concurrency, stop=stop)
        except LabError as error:
            if not error.code.startswith("database_"):
                raise
            if not database_down:
                say(f"{error} Trying again until it answers.")
            database_down = True
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RECOVER_SECONDS)


async def _run_job(context: JobContext) -> None:
    try:
        await _HANDLERS[context.job.kind](context)
    except Exception as error:
        ending = ending_for(error)
        try:
            await context.commit(
                lambda connection: abandon(connection, context.lab, context.job, ending)
            )
        except LabError as second:
            if second.code != "claim_lost":
                raise
