"""Run an experiment in this process or wait for other workers to, reporting to a callback."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from agentlab.core.errors import HarnessFault
from agentlab.experiments.lifecycle import Admitted, cancel_experiment
from agentlab.experiments.saved import Progress, progress_of, read_experiment
from agentlab.runner.recovery import recover
from agentlab.runner.repeated_faults import Fault, faults_so_far
from agentlab.runner.worker import open_worker
from agentlab.store.lab import Lab
from agentlab.store.runs import BLIND_EXPERIMENTS

Update = Admitted | Progress | Fault
"""The experiment once it is queued, its counts so far, or the first harness fault of a kind."""
OnUpdate = Callable[[Update], None]

WORKER_WAIT_SECONDS = 15
"""Long enough for a worker to start, or to be restarted."""
_POLL_SECONDS = 1.0


async def run_experiment(
    lab: Lab,
    enqueue: Callable[[int], Admitted],
    *,
    concurrency: int,
    stop: asyncio.Event,
    on_update: OnUpdate,
) -> str:
    """Run an experiment's jobs on a worker in this process, and return its ID once they end.

    `enqueue` gets the worker's number and queues the jobs. Setting `stop` cancels the experiment.
    """
    async with open_worker(lab, shared=False) as worker:
        on_update(admitted := enqueue(worker.number))
        wind_down = asyncio.Event()
        working = asyncio.create_task(worker.work(concurrency=concurrency, stop=wind_down))
        # Counting competes with the runs for this process, so it is done less often.
        watching = asyncio.create_task(
            watch_experiment(lab, admitted.id, stop, on_update, polls_per_count=2, give_up=False)
        )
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


async def run_on_other_workers(
    lab: Lab, enqueue: Callable[[None], Admitted], *, stop: asyncio.Event, on_update: OnUpdate
) -> str:
    """Queue an experiment's jobs for any running worker, and return its ID once they end."""
    on_update(admitted := enqueue(None))
    await watch_experiment(lab, admitted.id, stop, on_update)
    if await asyncio.to_thread(cancel_experiment, lab, admitted.id) and not stop.is_set():
        raise HarnessFault(
            "no_worker",
            f"No worker has been running for {WORKER_WAIT_SECONDS} s, so the runs are cancelled.",
            "Start agentlab-worker, or leave out --queue.",
        )
    return admitted.id


async def watch_experiment(
    lab: Lab,
    experiment_id: str,
    stop: asyncio.Event,
    on_update: OnUpdate,
    *,
    polls_per_count: int = 1,
    give_up: bool = True,
) -> None:
    """Report an experiment's progress until it has no active job, or `stop` is set.

    With `give_up`, it also returns once no worker has been running for a while. A blind
    experiment's faults are not reported, since they may describe its cases.
    """
    with lab.database.reading() as connection:
        plan = read_experiment(connection, experiment_id).plan
        blind = experiment_id in connection.scalars(BLIND_EXPERIMENTS).all()
    reported: set[tuple[str, str]] = set()

    def count() -> Progress:
        recover(lab)
        with lab.database.reading() as connection:
            return progress_of(connection, experiment_id, plan)

    def faults() -> list[Fault]:
        with lab.database.reading() as connection:
            return list(faults_so_far(connection, experiment_id))

    served_at = time.monotonic()
    while not stop.is_set() and (progress := await asyncio.to_thread(count)).active:
        if progress.running or not progress.stalled:
            served_at = time.monotonic()
        elif give_up and time.monotonic() - served_at > WORKER_WAIT_SECONDS:
            return
        on_update(progress)
        for _ in range(polls_per_count):
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _POLL_SECONDS)
            for fault in [] if blind or stop.is_set() else await asyncio.to_thread(faults):
                if fault.kind not in reported:
                    reported.add(fault.kind)
                    on_update(fault)
