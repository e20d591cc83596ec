"""Assess a sealed run again, for coverage or with today's checks. Its verdict stays."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from agentlab.cases.catalogue import read_catalogue
from agentlab.checks.coverage import VERSION, check_coverage, unassessed
from agentlab.core.canonical import canonical
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.results import Coverage, Ending, Judgement, Result, not_evaluated
from agentlab.core.trace import Trace
from agentlab.core.worlds import HasFacts
from agentlab.runner.job_context import JobContext
from agentlab.runner.jobs import Job, Request, enqueue, settle_job, take_over
from agentlab.runner.judge import evaluators, judge
from agentlab.runner.lifecycle import Finished
from agentlab.store.lab import Lab
from agentlab.store.records import (
    AssessmentHeader,
    StoredAssessment,
    assessment_document,
    new_id,
    row_time,
)
from agentlab.store.runs import NEWEST_FIRST, NOT_FIXED_GUESS, VISIBLE, save_assessment
from agentlab.store.saved_run import SavedRun, load_run, read_run
from agentlab.store.tables import runs
from agentlab.worlds.own.code import file_of
from agentlab.worlds.registry import world_named

_PURPOSE = "checked for coverage"
_DONE = Ending(status="completed")


class AssessmentKey(NamedTuple):
    """The ID, run and kind of an assessment that no job makes."""

    id: str
    run_id: str
    kind: str


class Change(Model):
    """A run that today's checks decide differently from those that sealed it."""

    run_id: str
    case: str | None
    agent: str
    sealed_verdict: str
    current_verdict: str
    differences: list[str]


class Regraded(Model):
    runs: int
    changed: list[Change]
    skipped: dict[str, str]
    """Why a run could not be graded again, by its ID."""


def assess(
    connection: Connection,
    lab: Lab,
    job: Job | AssessmentKey,
    fingerprint: str,
    evaluator: str,
    body: Model,
) -> None:
    """Seal and save an assessment. It takes its job's ID and kind, so a job makes only one."""
    header = AssessmentHeader(
        id=job.id,
        run_id=job.run_id,
        run_fingerprint=fingerprint,
        kind=job.kind,
        evaluator=evaluator,
        created_at=row_time(),
    )
    content = canonical(body)
    seal = lab.keyring.seal(assessment_document(header, content))
    save_assessment(connection, StoredAssessment(header, content, seal))


def enqueue_coverage(
    lab: Lab, run: SavedRun, *, worker: int | None = None, request: Request | None = None
) -> Job:
    run.require_sealed(_PURPOSE)
    if run.header.capture_id is None:
        raise BadInput("invalid_input", "Coverage applies only to a run on a recording.")
    with lab.database.transaction() as connection:
        return enqueue(connection, "coverage", run.header.id, worker=worker, request=request)


def claim_coverage(lab: Lab, run: SavedRun, worker: int) -> Job:
    """Give this worker the run's waiting coverage job, or queue a new one for it."""
    with lab.database.transaction() as connection:
        waiting = take_over(connection, run.header.id, "coverage", worker)
    return waiting or enqueue_coverage(lab, run, worker=worker)


async def run_coverage_job(context: JobContext) -> None:
    lab, job = context.lab, context.job

    def save(connection: Connection) -> None:
        run = read_run(connection, lab, job.run_id)
        snapshot, result = run.require_sealed(_PURPOSE)
        if not is_assessed(run):
            found, fingerprint = coverage_of(snapshot, result, run.trace), run.integrity.fingerprint
            assess(connection, lab, job, fingerprint or "", evaluator_of(snapshot), found)
        settle_job(connection, job, _DONE)

    await context.commit(save)


def assess_coverage_now(connection: Connection, lab: Lab, job: Job, run: Finished) -> None:
    """Do a coverage job in the transaction that queued it, without reading the run back."""
    try:
        found = coverage_of(run.snapshot, run.result, run.trace)
    except Exception:  # The run is still sealed, and whoever takes the job reports why it fails.
        return
    assess(connection, lab, job, run.fingerprint, evaluator_of(run.snapshot), found)
    settle_job(connection, job, _DONE)


def coverage_of(snapshot: Snapshot, result: Result, trace: Trace) -> Coverage:
    if trace.observed is None:
        return unassessed("The recording could not be read when the run finished.")
    if file_of(snapshot.case.world):
        return unassessed("A world in a case's own file is not run again on a saved run.")
    world = world_named(snapshot.case.world)
    facts = list(world.facts(snapshot, trace.observed)) if isinstance(world, HasFacts) else []
    if result.ending.status != "completed":
        return unassessed("The investigation did not complete.", facts)
    if result.judgement.evidence.checks.tool_trace.status != "pass":
        return unassessed("The trace cannot be relied on.", facts)
    received = [versions[0].record for versions in trace.received.values()]
    return check_coverage(facts, received, trace.oversized)


def evaluator_of(snapshot: Snapshot) -> str:
    """Name the coverage evaluator. Facts come from the world, so its version is included."""
    if file_of(name := snapshot.case.world):
        return f"coverage-v{VERSION}"
    world = world_named(name)
    return f"coverage-v{VERSION}/{name}-v{world.version}"


def is_assessed(run: SavedRun) -> bool:
    evaluator = evaluator_of(run.require_sealed(_PURPOSE)[0])
    return evaluator in [each.header.evaluator for each in run.record.assessments]


def regrade(lab: Lab, run: SavedRun) -> Judgement:
    """Judge a run with today's checks, and save that grade unless it repeats the last one."""
    snapshot, result = run.require_sealed("graded again")
    current = _with_todays_code(snapshot)
    if result.rests_on_redacted:
        today = _regrade_redacted(result.judgement, snapshot.case, current.case)
    else:
        today = judge(current, run.trace, result.ending)
    if today != run.regrade:
        evaluator = "/".join(f"{name}-v{version}" for name, version in today.evaluators.items())
        key = AssessmentKey(new_id(), run.header.id, "regrade")
        with lab.database.transaction() as connection:
            assess(connection, lab, key, run.integrity.fingerprint or "", evaluator, today)
    return today


def regrade_all(lab: Lab) -> Regraded:
    """Grade every finished run in the lab again, except those of a blind holdout."""
    finished = select(runs.c.id).where(runs.c.status != "running", VISIBLE, NOT_FIXED_GUESS)
    with lab.database.reading() as connection:
        ids = connection.scalars(finished.order_by(*NEWEST_FIRST)).all()
    changed: list[Change] = []
    skipped = {}
    for run_id in ids:
        run = load_run(lab, run_id)
        if run.integrity.status != "verified":
            skipped[run_id] = run.integrity.reason
            continue
        try:
            changed += changes_in(run, regrade(lab, run))
        except BadInput as error:
            skipped[run_id] = error.message
    return Regraded(runs=len(ids) - len(skipped), changed=changed, skipped=skipped)


def changes_in(run: SavedRun, today: Judgement, label: str | None = None) -> list[Change]:
    """List the run if today's judgement decides it differently, or else nothing."""
    assert run.result, "only a sealed run is graded again"
    if not (differing := differences(run.result.judgement, today)):
        return []
    change = Change(
        run_id=run.header.id,
        case=run.header.case_id,
        agent=label or run.header.agent_name,
        sealed_verdict=run.verdict,
        current_verdict=today.verdict,
        differences=differing,
    )
    return [change]


def differences(then: Judgement, now: Judgement) -> list[str]:
    """List the decisions that differ between two judgements, ignoring their wording."""

    def decisions(judgement: Judgement) -> dict[str, str]:
        return {
            "verdict": judgement.verdict,
            **{name.replace("_", " "): check.status for name, check in judgement.evidence.checks},
            "outcome": judgement.outcome.status,
            **{f"check {check.name}": check.status for check in judgement.extra_checks},
            "violations": ", ".join(sorted(judgement.conduct.violations)) or "none",
        }

    before, after = decisions(then), decisions(now)
    return [
        f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _regrade_redacted(sealed: Judgement, then: Case, now: Case) -> Judgement:
    """Grade a run whose checks read redacted values. Its grade holds until they change."""
    if (sealed.evaluators, then.code) == (evaluators(now), now.code):
        return sealed
    reason = "The checks have changed, and the values that they read were redacted. Run it again."
    unknown = {"verdict": "not_assessed", "reason": reason, "outcome": not_evaluated(reason)}
    return sealed.model_copy(update={**unknown, "evaluators": evaluators(now), "extra_checks": ()})


def _with_todays_code(snapshot: Snapshot) -> Snapshot:
    """Replace a snapshot's code with that of the case on disk. Saved code is untrusted."""
    case = snapshot.case
    if case.code:
        try:
            today = read_catalogue().load_file(case.file_id)
        except BadInput as error:
            raise BadInput(
                error.code,
                f"Grading {case.id} again takes its Python from ./scenarios, and never from a "
                f"saved run. {error.message}",
                error.next_step,
            ) from None
        if today.world != case.world:
            raise BadInput("invalid_case", f"{case.id} now has another world than {case.world}.")
        case = case.model_copy(update={"checks": today.checks, "code": today.code})
    evaluators(case)  # What is not installed is refused, and not saved as a new grade.
    return snapshot.model_copy(update={"case": case})
