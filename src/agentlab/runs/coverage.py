"""The job that assesses a sealed run's coverage. It reads saved data and calls no model."""

from sqlalchemy import Connection

from agentlab.checks.coverage import VERSION, check_coverage, unassessed
from agentlab.contracts.cases import Snapshot
from agentlab.contracts.coverage import Coverage
from agentlab.contracts.errors import BadInput
from agentlab.contracts.results import Ending, Result
from agentlab.contracts.trace import Trace
from agentlab.runs.assess import assess
from agentlab.runs.duty import Duty
from agentlab.runs.finish import Finished
from agentlab.runs.jobs import Job, Request, enqueue, settle_job, take_over
from agentlab.runs.lab import Lab
from agentlab.runs.saved import SavedRun, read_run
from agentlab.worlds.own.code import file_of
from agentlab.worlds.registry import world_named

_PURPOSE = "checked for coverage"
_DONE = Ending(status="completed")


def coverage_of(snapshot: Snapshot, result: Result, trace: Trace) -> Coverage:
    if trace.observed is None:
        return unassessed("The recording could not be read when the run finished.")
    if file_of(snapshot.case.world):
        return unassessed("A world in a case's own file is not run again on a saved run.")
    facts = world_named(snapshot.case.world).facts(snapshot, trace.observed)
    if result.ending.status != "completed":
        return unassessed("The investigation did not complete.", facts)
    if result.judgement.evidence.checks.tool_trace.status != "pass":
        return unassessed("The trace cannot be relied on.", facts)
    received = [versions[0].record for versions in trace.received.values()]
    return check_coverage(facts, received, trace.oversized)


def evaluator_of(snapshot: Snapshot) -> str:
    """The facts come from the run's world, so that world's version is part of it."""
    if file_of(name := snapshot.case.world):
        return f"coverage-v{VERSION}"
    world = world_named(name)
    return f"coverage-v{VERSION}/{world.name}-v{world.version}"


def is_assessed(run: SavedRun) -> bool:
    evaluator = evaluator_of(run.require_sealed(_PURPOSE)[0])
    return evaluator in [each.header.evaluator for each in run.record.assessments]


def admit_coverage(
    lab: Lab, run: SavedRun, *, worker: int | None = None, request: Request | None = None
) -> Job:
    run.require_sealed(_PURPOSE)
    if run.header.capture_id is None:
        raise BadInput("invalid_input", "Coverage applies only to a run on a recording.")
    with lab.database.transaction() as connection:
        return enqueue(connection, "coverage", run.header.id, worker=worker, request=request)


def take_up_coverage(lab: Lab, run: SavedRun, worker: int) -> Job:
    """Do now the job that is waiting for a worker, or a new one."""
    with lab.database.transaction() as connection:
        waiting = take_over(connection, run.header.id, "coverage", worker)
    return waiting or admit_coverage(lab, run, worker=worker)


async def cover(duty: Duty) -> None:
    lab, job = duty.lab, duty.job

    def save(connection: Connection) -> None:
        run = read_run(connection, lab, job.run_id)
        snapshot, result = run.require_sealed(_PURPOSE)
        if not is_assessed(run):
            found, fingerprint = coverage_of(snapshot, result, run.trace), run.integrity.fingerprint
            assess(connection, lab, job, fingerprint or "", evaluator_of(snapshot), found)
        settle_job(connection, job, _DONE)

    await duty.commit(save)


def cover_at_once(connection: Connection, lab: Lab, job: Job, run: Finished) -> None:
    """Do the job in the transaction that queued it, which spares reading the run back."""
    try:
        found = coverage_of(run.snapshot, run.result, run.trace)
    except Exception:  # The run is still sealed, and whoever takes the job reports why it fails.
        return
    assess(connection, lab, job, run.fingerprint, evaluator_of(run.snapshot), found)
    settle_job(connection, job, _DONE)
