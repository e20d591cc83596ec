"""Report the job queue, and give cheap fingerprints that change when a page would."""

from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from agentlab.core.models import Model
from agentlab.core.public_errors import safe_error
from agentlab.core.results import RunError
from agentlab.runner.jobs import ACTIVE, Job, JobKind, jobs_of_run, select_jobs
from agentlab.runner.worker_liveness import shared_workers
from agentlab.store.runs import BLIND_RUNS, NEWEST_FIRST, VISIBLE
from agentlab.store.tables import events, jobs, runs

_SHOWN = 8
_RECORDINGS = 3


class JobReport(Model):
    id: str
    kind: JobKind
    status: str
    run_id: str | None
    title: str
    cancel_requested: bool
    experiment_id: str | None
    error: RunError | None

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")


@dataclass(frozen=True)
class Queue:
    """Jobs as a page lists them.

    `stalled` means that a job is waiting and no worker would take it.
    """

    jobs: list[JobReport]
    stalled: bool
    more: int = 0

    @property
    def active(self) -> JobReport | None:
        return next((job for job in self.jobs if job.active), None)

    def latest(self, kind: JobKind) -> JobReport | None:
        return next((job for job in reversed(self.jobs) if job.kind == kind), None)


def job_report(job: Job) -> JobReport:
    """Describe a job. Its spec can hold a model's address, so only its title is shown."""
    titles = {"coverage": "Coverage", "review": "Review"}
    if job.kind == "investigate":
        title = f"{job.spec['agent']['name']}: {job.spec['title']}"
    elif job.kind == "explore":
        title = f"Exploring {job.spec['title']}"
    elif job.kind == "look":
        title = f"Watching experiment {(job.experiment_id or '')[:8]} for its answer"
    elif job.kind == "record":
        # The title omits the fault, which would give away what the capture holds.
        title = f"Recording {job.id[:8]} of {job.spec['stack']}"
    else:
        title = f"{titles[job.kind]} of run {job.run_id[:8]}"
    return JobReport(
        id=job.id,
        kind=job.kind,
        status=job.status,
        run_id=job.run_id or None,
        title=title,
        cancel_requested=job.cancel_requested,
        experiment_id=job.experiment_id,
        error=safe_error(job.error),
    )


def queue_of_run(connection: Connection, run_id: str) -> Queue:
    return queue_of(connection, jobs_of_run(connection, run_id))


def whole_queue(connection: Connection) -> Queue:
    """List the oldest active jobs, and how many more there are."""
    shown = ACTIVE & (jobs.c.run_id.is_(None) | jobs.c.run_id.not_in(BLIND_RUNS))
    found = select_jobs(connection, shown, limit=_SHOWN)
    total = connection.execute(select(func.count()).select_from(jobs).where(shown)).scalar_one()
    return queue_of(connection, found, more=total - len(found))


def latest_recordings(connection: Connection) -> Queue:
    newest = select(jobs.c.id).where(jobs.c.kind == "record").order_by(jobs.c.created_at.desc())
    found = select_jobs(connection, jobs.c.id.in_(newest.limit(_RECORDINGS)))
    return queue_of(connection, found[::-1])


def run_change_key(connection: Connection, run_id: str) -> object:
    """Return a value that changes whenever the run's page would.

    Assessments commit with their jobs, so the queue covers them.
    """
    status = select(runs.c.status).where(runs.c.id == run_id).scalar_subquery()
    last = select(func.max(events.c.seq)).where(events.c.run_id == run_id).scalar_subquery()
    return tuple(connection.execute(select(status, last)).one()), queue_of_run(connection, run_id)


def lab_change_key(connection: Connection) -> object:
    newest = select(runs.c.id, runs.c.status).where(VISIBLE).order_by(*NEWEST_FIRST).limit(50)
    return connection.execute(newest).all(), whole_queue(connection)


def queue_of(connection: Connection, found: list[Job], more: int = 0) -> Queue:
    unowned = any(job.status == "queued" and job.worker is None for job in found)
    return Queue(
        [job_report(job) for job in found], unowned and not shared_workers(connection), more
    )
