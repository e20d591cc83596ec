"""Open a lab, and end whatever jobs a dead worker left unfinished."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection, select
from sqlalchemy.exc import IntegrityError

from agentlab.captures.library import remove_abandoned
from agentlab.core.errors import HarnessFault, LabError, Tampered
from agentlab.core.results import Ending
from agentlab.core.settings import Settings
from agentlab.runner.jobs import ACTIVE, Job, get_job, settle, settle_job
from agentlab.runner.worker_liveness import is_gone
from agentlab.stacks.cleanup_on_exit import release_abandoned
from agentlab.store.lab import Lab, connect
from agentlab.store.migrations import migrate
from agentlab.store.runs import BLIND_EXPERIMENTS
from agentlab.store.tables import jobs, repairs

log = logging.getLogger(__name__)

INTERRUPTED = Ending.stopped(
    "interrupted", "Its worker died, or lost the database, before the end."
)
_EVERY_SECONDS = 1.0


def open_lab(settings: Settings, progress: Callable[[str], None] = lambda _: None) -> Lab:
    lab = connect(settings, progress)
    migrate(lab.database)
    remove_abandoned(settings.captures)
    try:
        orphans = recover(lab)
    except HarnessFault as error:
        if error.code != "database_full":
            raise
        progress(f"{error.message} Dead workers' jobs show as running until there is room.")
        return lab
    for job in orphans:
        whole = "an experiment" if job.experiment_id else "a recording"
        what = f"the {job.kind} job of run {job.run_id[:8]}" if job.run_id else whole
        progress(f"Marked {what} interrupted: its worker is gone")
    for experiment_id in _resumable(lab, orphans):
        progress(f"To run what is missing: agentlab experiment resume {experiment_id[:8]}")
    return lab


def _resumable(lab: Lab, orphans: list[Job]) -> list[str]:
    """List the experiments of these jobs, except a repair's holdout."""
    if not (found := {job.experiment_id for job in orphans if job.experiment_id}):
        return []
    with lab.database.reading() as connection:
        return sorted(found.difference(connection.scalars(BLIND_EXPERIMENTS)))


def any_swap_unsettled(connection: Connection) -> bool:
    return connection.scalar(select(repairs.c.id).where(repairs.c.swapping).limit(1)) is not None


def recover(lab: Lab) -> list[Job]:
    """End each job of a worker whose lock is free. Nothing is run again, so no model is called.

    An experiment's waiting jobs have nothing to save, so they end together and are not returned.
    """
    release_abandoned(lab.settings.home)
    with lab.database.transaction() as connection:
        busy = select(jobs.c.worker).where(ACTIVE, jobs.c.worker.is_not(None)).distinct()
        gone = [worker for worker in connection.scalars(busy).all() if is_gone(connection, worker)]
    if not gone:
        return []
    free = (
        select(jobs.c.id).where(ACTIVE, jobs.c.worker.in_(gone)).with_for_update(skip_locked=True)
    )
    with lab.database.transaction() as connection:
        waiting = free.where(jobs.c.status == "queued", jobs.c.experiment_id.is_not(None))
        settle(connection, jobs.c.id.in_(waiting), INTERRUPTED)
    orphans: list[Job] = []
    while True:
        # One at a time, since to lock a second run while holding an experiment could deadlock.
        with lab.database.transaction() as connection:
            job_id = connection.scalar(free.order_by(jobs.c.created_at).limit(1))
            if job_id is None:
                return orphans
            orphans.append(get_job(connection, job_id))
            abandon(connection, lab, orphans[-1], INTERRUPTED)


async def keep_recovering(lab: Lab, stop: asyncio.Event) -> None:
    """Recover dead workers' jobs until `stop`, for a workbench with no worker of its own."""
    while not stop.is_set():
        with suppress(LabError):  # Its pages and /healthz report a database that is down.
            await asyncio.to_thread(recover, lab)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _EVERY_SECONDS)


def abandon(connection: Connection, lab: Lab, job: Job, ending: Ending) -> None:
    """End a job that cannot end itself, keeping what it had saved."""
    # Every command opens a lab, and few find anything to abandon.
    from agentlab.runner.execute import finish_run_job
    from agentlab.runner.review import abandon_review

    try:
        with connection.begin_nested():
            if job.kind == "investigate":
                finish_run_job(connection, lab, job, ending)
            elif job.kind == "review" and job.status == "running":
                abandon_review(connection, lab, job, ending)
    except (Tampered, ValueError, IntegrityError) as error:
        # One damaged run must not stop every later command. It stays unsealed.
        log.warning("Run %s is damaged and cannot be sealed: %s", job.run_id, error)
    settle_job(connection, job, ending)
