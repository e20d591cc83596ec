"""Running one job in this process, on the same worker as any other, and printing its steps."""

import asyncio
from collections.abc import Callable

from agentlab.cli.terminal import say
from agentlab.core.errors import MISTAKES_IN_FILES, BadInput, HarnessFault
from agentlab.core.events import Observed
from agentlab.reports.narration import narrate
from agentlab.runner.jobs import Job, get_job
from agentlab.runner.worker import open_worker
from agentlab.store.lab import Lab
from agentlab.store.records import StoredEvent
from agentlab.store.runs import load_events, run_exists
from agentlab.store.saved_run import SavedRun, read_event, read_run

_POLL_SECONDS = 0.1


async def perform(lab: Lab, admit: Callable[[int], Job], stop: asyncio.Event) -> SavedRun:
    """`admit` is given the worker's number. Jobs that follow from its job are waited for too."""
    async with open_worker(lab, shared=False) as worker:
        job = admit(worker.number)
        working = asyncio.create_task(worker.work(concurrency=1, stop=stop))
        try:
            if job.kind == "investigate":
                await _print_steps(lab, job.run_id, working)
        finally:
            await working
    with lab.database.reading() as connection:
        error = get_job(connection, job.id).error
        if error and (job.kind == "coverage" or not run_exists(connection, job.run_id)):
            raise (BadInput if error.code in MISTAKES_IN_FILES else HarnessFault)(
                error.code, error.message
            )
        return read_run(connection, lab, job.run_id)


async def _print_steps(lab: Lab, run_id: str, working: asyncio.Task[None]) -> None:
    def since(seq: int) -> list[StoredEvent]:
        with lab.database.reading() as connection:
            return load_events(connection, run_id, after=seq)

    seen, finished = 0, False
    while not finished:
        finished = bool((await asyncio.wait([working], timeout=_POLL_SECONDS))[0])
        for stored in await asyncio.to_thread(since, seen):
            seen, event = stored.seq, read_event(stored)
            if not isinstance(event, Observed):
                say([(f"{seen:>4}  ", "dim"), narrate(event)])
