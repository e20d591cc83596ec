"""The job queue: rows that workers claim, and that outlive the process which asked for them."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from sqlalchemy import Boolean, Connection, Row, any_, bindparam, func, select, update
from sqlalchemy.dialects.postgresql import insert

from agentlab.core.agents import AgentRef, Origin
from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.events import Via
from agentlab.core.instants import from_datetime
from agentlab.core.models import Json, Model
from agentlab.core.probes import Probe
from agentlab.core.results import Ending, FinalStatus, RunError
from agentlab.runner.worker_liveness import is_private
from agentlab.store.records import new_id
from agentlab.store.tables import jobs

JobKind = Literal["investigate", "coverage", "review", "record", "explore", "look"]

STEERING = ("explore", "look")
"""The jobs that only wait for an experiment's runs, and queue the next."""
ACTIVE = jobs.c.status.in_(["queued", "running"])
CANCELLED = Ending.stopped("cancelled", "Cancelled on request.")
ONE_RECORDING = (
    "Another recording is under way or being cleared away, and only one runs at a time. "
    "Wait for it, or cancel it."
)

# Written so that no index of active jobs applies. One looks empty until a long queue is analysed.
_THIS_IF_ACTIVE = (jobs.c.id == bindparam("job")) & func.coalesce(ACTIVE, False)
_MINE = jobs.c.worker == bindparam("claimant")
_HOLD = select(jobs.c.id).where(_THIS_IF_ACTIVE, _MINE).with_for_update()
_SETTLE = update(jobs).where(_THIS_IF_ACTIVE)
_ENQUEUE = insert(jobs).on_conflict_do_nothing().returning(jobs)
_WAITING = (
    select(jobs.c.id)
    .where(
        jobs.c.status == "queued",
        _MINE | (jobs.c.worker.is_(None) & bindparam("shared", type_=Boolean)),
    )
    # Single runs go before an experiment's.
    .order_by(jobs.c.experiment_id.is_not(None), jobs.c.created_at)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
    .cte()
)
_CLAIM = (
    update(jobs)
    .where(jobs.c.id == any_(func.array(select(_WAITING.c.id).scalar_subquery())))
    .values(status="running", worker=bindparam("claimant"))
    .returning(jobs)
)
_TO_CANCEL = select(jobs.c.id).where(jobs.c.status == "running", _MINE, jobs.c.cancel_requested)


class Job(Model):
    """A row of the queue. `run_id` is empty for a recording, and for one that steers."""

    id: str
    kind: JobKind
    run_id: str
    spec: Json
    status: Literal["queued", "running"] | FinalStatus
    worker: int | None
    cancel_requested: bool
    error: RunError | None
    created_at: str
    experiment_id: str | None = None

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")

    @property
    def owner(self) -> int | None:
        """The worker for the jobs that follow from this one: its own if that is private, or any."""
        return self.worker if is_private(self.worker) else None


class RunSpec(Model):
    """What will run, by hash, so that any worker runs exactly what was admitted."""

    title: str
    case_sha256: str
    agent: AgentRef
    seed: int
    max_cost_usd: float | None
    evaluators: dict[str, int] | None = None
    """The checks that must judge it, if it is to be compared with other runs."""
    origin: Origin | None = None
    case_read_from: tuple[str, ...] = ()
    via: Via = "http"
    rehearsal: bool = False
    """Whether it tests the case and not the agent, and so does not fix the case's version."""
    clean: bool = False
    """Whether to leave the case's faults out, for a faulted run to be compared with."""
    varied: bool = False
    """Whether its faults are not those of the case's file, so that it fixes no version of it."""
    probe: Probe | None = None


class Request(Model):
    """An idempotency key: the caller's own ID for a request, and a hash of what it asked."""

    id: str
    sha256: str


def enqueue(
    connection: Connection,
    kind: JobKind,
    run_id: str | None,
    spec: Model | None = None,
    *,
    worker: int | None = None,
    request: Request | None = None,
    experiment_id: str | None = None,
) -> Job:
    """Queue a job. With `worker`, only that one may claim it."""
    job = {
        "id": new_id(),
        "kind": kind,
        "status": "queued",
        "run_id": run_id,
        "spec": canonical(spec or {}),
        "worker": worker,
        "experiment_id": experiment_id,
        "request_id": request and request.id,
        "request_sha256": request and request.sha256,
    }
    row = connection.execute(_ENQUEUE, job).first()
    if row:
        return _job(row)
    if earlier := request and job_for_request(connection, request):
        return earlier
    if kind == "record":
        raise BadInput("conflict", ONE_RECORDING)
    raise BadInput(
        "conflict", "This run already has a job under way.", "Wait for it, or cancel it."
    )


def enqueue_runs(
    connection: Connection, specs: Mapping[str, Model], *, experiment_id: str, worker: int | None
) -> None:
    """Queue a job for each run ID, to start in the order given."""
    shared = {"kind": "investigate", "status": "queued", "worker": worker}
    connection.execute(
        insert(jobs).values(experiment_id=experiment_id, **shared),
        [{"id": new_id(), "run_id": run, "spec": canonical(spec)} for run, spec in specs.items()],
    )


def begin_job_within(connection: Connection, parent: Job, run_id: str, spec: RunSpec) -> Job:
    """Add a job that a running one carries out itself, on the same worker and budget."""
    shared = parent.model_dump(include={"kind", "worker", "experiment_id"}, by_alias=False)
    job = {"id": new_id(), "run_id": run_id, "spec": canonical(spec), "status": "running"}
    return _job(connection.execute(insert(jobs).returning(jobs), shared | job).one())


def job_for_request(connection: Connection, request: Request) -> Job | None:
    row = connection.execute(select(jobs).where(jobs.c.request_id == request.id)).first()
    if row and row.request_sha256 != request.sha256:
        raise BadInput("conflict", "That requestId was already used for a different request.")
    return _job(row) if row else None


def get_job(connection: Connection, job_id: str) -> Job:
    found = select_jobs(connection, jobs.c.id == job_id) if job_id.isprintable() else []
    if not found:
        raise BadInput("not_found", "There is no such job.")
    return found[0]


def jobs_of_run(connection: Connection, run_id: str) -> list[Job]:
    return select_jobs(connection, jobs.c.run_id == run_id)


def select_jobs(connection: Connection, *conditions: Any, limit: int | None = None) -> list[Job]:
    query = select(jobs).where(*conditions).order_by(jobs.c.created_at).limit(limit)
    return [_job(row) for row in connection.execute(query)]


def claim(connection: Connection, worker: int, *, most: int, shared: bool) -> list[Job]:
    """Claim the worker's own jobs, and if it is `shared`, unowned ones. Experiments go last."""
    rows = connection.execute(_CLAIM, {"claimant": worker, "shared": shared, "most": most})
    return sorted(map(_job, rows), key=lambda job: job.created_at)


def asked_to_cancel(connection: Connection, worker: int) -> set[str]:
    return set(connection.scalars(_TO_CANCEL, {"claimant": worker}))


def take_over(connection: Connection, run_id: str, kind: JobKind, worker: int) -> Job | None:
    """Assign a run's unowned job to one worker."""
    unowned = (jobs.c.run_id == run_id, jobs.c.kind == kind, ACTIVE, jobs.c.worker.is_(None))
    query = update(jobs).where(*unowned).values(worker=worker).returning(jobs)
    return next(map(_job, connection.execute(query)), None)


def hold(connection: Connection, job: Job) -> None:
    """Lock the job until the commit, or refuse the whole transaction if its claim is lost."""
    if connection.scalar(_HOLD, {"job": job.id, "claimant": job.worker}) is None:
        raise HarnessFault("claim_lost", "The job was given up for lost while it was running.")


def settle(connection: Connection, condition: Any, ending: Ending) -> None:
    connection.execute(update(jobs).where(condition, ACTIVE).values(_ended(ending)))


def settle_job(connection: Connection, job: Job, ending: Ending) -> None:
    connection.execute(_SETTLE, {"job": job.id, "worker": job.worker, **_ended(ending)})


def cancel(connection: Connection, job_id: str) -> Job:
    """Cancel a job. A waiting one ends at once, and a running one saves what it has."""
    this = jobs.c.id == get_job(connection, job_id).id
    connection.execute(update(jobs).where(this, ACTIVE).values(cancel_requested=True))
    settle(connection, this & (jobs.c.status == "queued"), CANCELLED)
    return get_job(connection, job_id)


def _ended(ending: Ending) -> Json:
    return {"status": ending.status, "error": canonical(ending.error) if ending.error else None}


def _job(row: Row[Any]) -> Job:
    return Job(
        id=row.id,
        kind=row.kind,
        run_id=row.run_id or "",
        spec=json.loads(row.spec),
        status=row.status,
        worker=row.worker,
        cancel_requested=row.cancel_requested,
        error=RunError.model_validate(json.loads(row.error)) if row.error else None,
        created_at=from_datetime(row.created_at),
        experiment_id=row.experiment_id,
    )
