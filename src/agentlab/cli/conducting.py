"""Running an experiment's jobs in this process, or waiting for others to, with its progress."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from agentlab.cli.conclusion import progress_line
from agentlab.cli.terminal import say
from agentlab.core.errors import HarnessFault
from agentlab.experiments.lifecycle import Admitted, cancel_experiment
from agentlab.experiments.saved import Progress, progress_of, read_experiment
from agentlab.runner.recovery import recover
from agentlab.runner.repeated_faults import faults_so_far
from agentlab.runner.worker import open_worker
from agentlab.store.lab import Lab
from agentlab.store.runs import BLIND_EXPERIMENTS

WORKER_WAIT_SECONDS = 15
"""Long enough for a worker to start, or to be restarted."""
_FAULT_POLL_SECONDS = 1.0
_MOST_FAULTS_TOLD = 5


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
    await watch(lab, admitted.id, stop, give_up=True)
    if await asyncio.to_thread(cancel_experiment, lab, admitted.id) and not stop.is_set():
        raise HarnessFault(
            "no_worker",
            f"No worker has been running for {WORKER_WAIT_SECONDS} s, so the runs are cancelled.",
            "Start agentlab-worker, or leave out --queue.",
        )
    return admitted.id


def announce(admitted: Admitted) -> None:
    say([(f"Experiment {admitted.id[:8]}", "bold"), f": {admitted.forecast.sentence}"])


async def watch(
    lab: Lab, experiment_id: str, stop: asyncio.Event, *, every: float = 1.0, give_up: bool = False
) -> None:
    """Until it has no active job or, with `give_up`, no worker has been running for a while.

    Progress is counted `every` so many seconds, and each kind of harness fault is said at once.
    """
    with lab.database.reading() as connection:
        plan = read_experiment(connection, experiment_id).plan
        blind = experiment_id in connection.scalars(BLIND_EXPERIMENTS).all()
    told: set[tuple[str, str]] = set()

    def look() -> Progress:
        recover(lab)
        with lab.database.reading() as connection:
            return progress_of(connection, experiment_id, plan)

    def tell_of_faults() -> None:
        with lab.database.reading() as connection:
            faults = faults_so_far(connection, experiment_id)
        for fault in faults:
            if fault.kind not in told and len(told) < _MOST_FAULTS_TOLD:
                told.add(fault.kind)
                say([("  Harness fault: ", "yellow"), fault.message])

    pause, said = _pause(), ""
    said_at = served_at = time.monotonic()
    while not stop.is_set() and (progress := await asyncio.to_thread(look)).active:
        if progress.running or not progress.stalled:
            served_at = time.monotonic()
        elif give_up and time.monotonic() - served_at > WORKER_WAIT_SECONDS:
            return
        line = progress_line(progress)
        if line != said and time.monotonic() - said_at > pause:
            say(f"  {line}")
            said_at, said = time.monotonic(), line
        for _ in range(round(every / _FAULT_POLL_SECONDS)):
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _FAULT_POLL_SECONDS)
            if not (blind or stop.is_set()):
                await asyncio.to_thread(tell_of_faults)


@contextmanager
def advising_resume(experiment_id: Callable[[], str | None]) -> Iterator[None]:
    """Add to the advice for a lost database how to carry on, if an experiment had begun."""
    try:
        yield
    except HarnessFault as error:
        if not (error.code.startswith("database_") and (begun := experiment_id())):
            raise
        then = f"Finished runs are kept: `agentlab experiment resume {begun[:8]}` runs the rest."
        raise HarnessFault(
            error.code, error.message, f"{error.next_step} {then}".strip()
        ) from error


def _pause() -> float:
    """Between lines of progress. A log gets fewer than a person does."""
    return 2 if sys.stderr.isatty() else 5
