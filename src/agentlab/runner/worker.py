"""The worker: it claims jobs, serves their tools on loopback, and runs many at once."""

import asyncio
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import TypeVar

from sqlalchemy import Connection, update

from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import LabError
from agentlab.core.results import Ending
from agentlab.gateway.gateway import Gateway
from agentlab.runner.assessments import cover
from agentlab.runner.execute import execute_run
from agentlab.runner.job_context import JobContext, WorkerServer, ending_for, open_worker_server
from agentlab.runner.jobs import CANCELLED, Job, JobKind, asked_to_cancel, claim, settle
from agentlab.runner.recording import clearing, record_capture
from agentlab.runner.recovery import abandon, recover
from agentlab.runner.review import review
from agentlab.runner.worker_liveness import announce, is_private
from agentlab.store.lab import Lab
from agentlab.store.tables import jobs

T = TypeVar("T")

_AT_A_TIME = 4
"""Jobs that start together take each step together, and each then waits for all the others."""
_POLL_SECONDS = 0.1
_RECOVER_SECONDS = 2.0
_CUT_OFF = Ending.stopped("interrupted", "The worker lost its database before it had finished.")


_PERFORMERS: dict[JobKind, Callable[[JobContext], Awaitable[None]]] = {
    "investigate": execute_run,
    "coverage": cover,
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
        """Until `stop`, which cancels what is running. A private worker also ends when idle."""
        try:
            while not stop.is_set():
                claimed, to_cancel = await self._in_session(lambda: self._poll(concurrency))
                if stop.is_set():
                    await self._in_session(functools.partial(self._give_back, claimed))
                    break
                for job in claimed:
                    context = JobContext(self._lab, job, self.server, asyncio.Future())
                    self._running[task := asyncio.create_task(_perform(context))] = context
                    task.add_done_callback(lambda _: self._one_ended.set())
                if is_private(self.number) and not self._running:
                    return
                if to_cancel:
                    self._ask_to_stop(CANCELLED, only=to_cancel)
                await self._rest(0 if len(claimed) == _AT_A_TIME else _POLL_SECONDS)
        except BaseException:
            await self._wind_down(_CUT_OFF)
            raise
        await self._wind_down(CANCELLED)
        unstarted = (jobs.c.worker == self.number) & (jobs.c.status == "queued")
        await self._in_session(lambda: settle(self._session, unstarted, CANCELLED))

    async def _in_session(self, work: Callable[[], T]) -> T:
        with self._lab.database.explained():
            return await shield_from_cancel(asyncio.to_thread(work))

    def _poll(self, concurrency: int) -> tuple[list[Job], set[str]]:
        """On the connection that holds the lock, so that a worker which lost it claims nothing."""
        shared = not is_private(self.number)
        if shared and time.monotonic() - self._recovered_at > _RECOVER_SECONDS:
            self._recovered_at = time.monotonic()
            recover(self._lab)
        room = min(concurrency - len(self._running), _AT_A_TIME)
        to_cancel = asked_to_cancel(self._session, self.number) if self._running else set()
        claimed = claim(self._session, self.number, most=room, shared=shared) if room else []
        return claimed, to_cancel

    def _give_back(self, claimed: list[Job]) -> None:
        """Jobs that were claimed while the worker was being told to stop have not begun."""
        keeper = self.number if is_private(self.number) else None
        these = jobs.c.id.in_([job.id for job in claimed]) & (jobs.c.status == "running")
        self._session.execute(update(jobs).where(these).values(status="queued", worker=keeper))

    async def _rest(self, seconds: float) -> None:
        """Until a job ends, at the longest."""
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

    async def _wind_down(self, ending: Ending) -> None:
        self._ask_to_stop(ending)
        await asyncio.gather(*self._running, return_exceptions=True)
        self._running.clear()


@asynccontextmanager
async def open_worker(lab: Lab, *, shared: bool) -> AsyncIterator[Worker]:
    """A shared worker takes anybody's jobs. A private one takes those admitted with its number."""
    _ = lab.keyring.signing_key  # A run that could not be sealed must not start.
    with closing(lab.database.session()) as session:
        with lab.database.explained():
            number = announce(session, shared=shared)
        async with open_worker_server(Gateway(lab)) as server:
            yield Worker(lab, session, number, server)


async def work_forever(
    lab: Lab, *, concurrency: int, stop: asyncio.Event, say: Callable[[str], None]
) -> None:
    """Outlast database outages, coming back each time as a new worker with nothing claimed."""
    async with clearing(lab.settings):
        await _outlast(lab, concurrency, stop, say)


async def _outlast(
    lab: Lab, concurrency: int, stop: asyncio.Event, say: Callable[[str], None]
) -> None:
    cut_off = False
    while not stop.is_set():
        try:
            async with open_worker(lab, shared=True) as worker:
                if cut_off:
                    say("The database is back.")
                cut_off = False
                await worker.work(concurrency=concurrency, stop=stop)
        except LabError as error:
            if not error.code.startswith("database_"):
                raise
            if not cut_off:
                say(f"{error} Trying again until it answers.")
            cut_off = True
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RECOVER_SECONDS)


async def _perform(context: JobContext) -> None:
    try:
        await _PERFORMERS[context.job.kind](context)
    except Exception as error:
        ending = ending_for(error)
        try:
            await context.commit(
                lambda connection: abandon(connection, context.lab, context.job, ending)
            )
        except LabError as second:
            if second.code != "claim_lost":
                raise
