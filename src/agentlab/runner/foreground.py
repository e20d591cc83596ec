"""Run one job to its end on a worker in this process, reporting each step to a callback."""

import asyncio
from collections.abc import Callable

from agentlab.cases.catalogue import case_named
from agentlab.cases.from_capture import case_for_capture
from agentlab.core.cases import Case
from agentlab.core.errors import MISTAKES_IN_FILES, BadInput, HarnessFault, Stopped
from agentlab.core.events import Event
from agentlab.core.settings import load_settings
from agentlab.runner.jobs import Job, get_job
from agentlab.runner.worker import open_worker
from agentlab.store.lab import Lab
from agentlab.store.records import StoredEvent
from agentlab.store.runs import load_events, run_exists
from agentlab.store.saved_run import SavedRun, read_event, read_run

OnStep = Callable[[int, Event], None]
"""Gets each event of a run, with its sequence number, soon after it is saved."""

_POLL_SECONDS = 0.1


def case_to_run(name: str | None, capture_id: str | None) -> Case:
    """Load the named case, or make one for a capture. Exactly one of the two must be given."""
    if name is not None and capture_id is None:
        return case_named(name)
    if name is None and capture_id is not None:
        return case_for_capture(capture_id, load_settings())
    raise BadInput(
        "usage",
        "Name either a case or --capture ID.",
        "`agentlab case list` and `agentlab capture list` show what there is.",
    )


async def run_job(
    lab: Lab, enqueue: Callable[[int], Job], stop: asyncio.Event, on_step: OnStep | None = None
) -> SavedRun:
    """Run a job and any that follow from it, and return its run as saved.

    `enqueue` gets the worker's number and queues the job. Setting `stop` cancels it.
    """
    async with open_worker(lab, shared=False) as worker:
        job = enqueue(worker.number)
        working = asyncio.create_task(worker.work(concurrency=1, stop=stop))
        try:
            if on_step:
                await _report_steps(lab, job.run_id, working, on_step)
        finally:
            await working
    with lab.database.reading() as connection:
        error = get_job(connection, job.id).error
        if error and (job.kind == "coverage" or not run_exists(connection, job.run_id)):
            kind = BadInput if error.code in MISTAKES_IN_FILES else HarnessFault
            raise (Stopped if error.blame == "nobody" else kind)(error.code, error.message)
        return read_run(connection, lab, job.run_id)


async def _report_steps(
    lab: Lab, run_id: str, working: asyncio.Task[None], on_step: OnStep
) -> None:
    def since(seq: int) -> list[StoredEvent]:
        with lab.database.reading() as connection:
            return load_events(connection, run_id, after=seq)

    seen, finished = 0, False
    while not finished:
        finished = bool((await asyncio.wait([working], timeout=_POLL_SECONDS))[0])
        for stored in await asyncio.to_thread(since, seen):
            seen = stored.seq
            on_step(seen, read_event(stored))
