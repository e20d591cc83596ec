"""Running an experiment's jobs in this process, or waiting for others to, with its progress."""

import asyncio
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from agentlab.cli.findings import progress_line
from agentlab.cli.terminal import say
from agentlab.experiments.lifecycle import Admitted, cancel_experiment
from agentlab.experiments.progress import Progress, progress_of
from agentlab.experiments.saved import read_experiment
from agentlab.runs.lab import Lab
from agentlab.runs.recovery import recover
from agentlab.runs.worker import open_worker


async def conduct(
    lab: Lab, admit: Callable[[int], Admitted], *, concurrency: int, stop: asyncio.Event
) -> str:
    """`admit` is given the worker's number. Gives the experiment's ID once its jobs end."""
    async with open_worker(lab, shared=False) as worker:
        admitted = admit(worker.number)
        announce(admitted)
        wind_down = asyncio.Event()
        working = asyncio.create_task(worker.work(concurrency=concurrency, stop=wind_down))
        watching = asyncio.create_task(watch(lab, admitted.id, stop, every=_pause()))
        stopping = asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
            if stop.is_set():
                await asyncio.to_thread(cancel_experiment, lab, admitted.id)
        finally:
            if stop.is_set():
                wind_down.set()
            watching.cancel()
            stopping.cancel()
            await asyncio.gather(watching, stopping, return_exceptions=True)
            await working
    return admitted.id


async def leave_to_others(
    lab: Lab, admit: Callable[[None], Admitted], *, stop: asyncio.Event
) -> str:
    """As `conduct`, but the jobs are for whichever workers are running."""
    announce(admitted := admit(None))
    await watch(lab, admitted.id, stop)
    if stop.is_set():
        await asyncio.to_thread(cancel_experiment, lab, admitted.id)
    return admitted.id


def announce(admitted: Admitted) -> None:
    say([(f"Experiment {admitted.id[:8]}", "bold"), f": {admitted.forecast.sentence}"])


async def watch(lab: Lab, experiment_id: str, stop: asyncio.Event, *, every: float = 1.0) -> None:
    """Until it has no active job, looking `every` so many seconds."""
    with lab.database.reading() as connection:
        plan = read_experiment(connection, experiment_id).plan

    def look() -> Progress:
        recover(lab)
        with lab.database.reading() as connection:
            return progress_of(connection, experiment_id, plan)

    pause, said_at, said = _pause(), time.monotonic(), ""
    while not stop.is_set() and (progress := await asyncio.to_thread(look)).active:
        line = progress_line(progress)
        if line != said and time.monotonic() - said_at > pause:
            say(f"  {line}")
            said_at, said = time.monotonic(), line
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), every)


def _pause() -> float:
    """Between lines of progress. A log gets fewer than a person does."""
    return 2 if sys.stderr.isatty() else 5
