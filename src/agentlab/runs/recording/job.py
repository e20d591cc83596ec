"""The record job: the recorder of `capture record`, with its story saved as it goes."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable

from sqlalchemy import Connection, select, update

from agentlab.captures.recording.recorder import Recorded, record
from agentlab.captures.recording.story import Story
from agentlab.contracts.canonical import canonical, parse_json
from agentlab.contracts.errors import BadInput, HarnessFault, LabError
from agentlab.contracts.models import Json
from agentlab.contracts.results import Ending
from agentlab.contracts.settings import Settings
from agentlab.runs.duty import Duty, ending_for
from agentlab.runs.jobs import Job, Request, enqueue, job_for_request, settle_job
from agentlab.runs.lab import Lab
from agentlab.runs.recording.clearing import clear_away
from agentlab.runs.recording.offer import Plan, fingerprint, stack_on_disk, without_paths
from agentlab.store.tables import jobs

_SAVE_SECONDS = 0.1
_NEXT_STEPS = {
    "baselineHealthy": "Correct the application, or what its `probes` expect in the stack file.",
    "faultApplied": "Correct that fault in the stack file.",
    "outageObserved": "Check that this fault does to the watched probe what the stack file says.",
    "serviceRestored": "Check that the service can start again, and any `restore` command.",
    "applicationRecovered": "If it only needs longer, raise `recovery_seconds` in the stack file.",
    "servicesUnchanged": "Read that service's last lines in the capture's controller.jsonl.",
    "evidenceComplete": "Make sure that the disk has room, and record again.",
}


def admit_recording(lab: Lab, plan: Plan, *, request: Request) -> Job:
    """The database allows one active record job. A command's recording shows by its lock."""
    try:
        clear_away(lab.settings)
    except LabError:
        # The recording in the way may be the one that this very request has just started.
        with lab.database.reading() as connection:
            if earlier := job_for_request(connection, request):
                return earlier
        raise
    with lab.database.transaction() as connection:
        return enqueue(connection, "record", None, plan, request=request)


def story_of(connection: Connection, job_id: str) -> Story:
    saved = connection.scalar(select(jobs.c.story).where(jobs.c.id == job_id))
    return Story.model_validate(parse_json(saved)) if saved else Story()


async def record_capture(duty: Duty) -> None:
    """The recorder never waits for the database, so a slow one cannot stretch an outage."""
    settings, cancel = duty.lab.settings, threading.Event()
    duty.stop.add_done_callback(lambda _: cancel.set())
    newest = deque([Story()], maxlen=1)
    plan, saved = Plan.model_validate(duty.job.spec), newest[0]

    def save(connection: Connection) -> None:
        story = canonical(_fit_to_show(saved, settings))
        connection.execute(update(jobs).where(jobs.c.id == duty.job.id).values(story=story))

    recorder = asyncio.create_task(
        asyncio.to_thread(_record, settings, plan, newest.append, cancel)
    )
    try:
        while not recorder.done() or newest[0] is not saved:
            await asyncio.wait([recorder], timeout=_SAVE_SECONDS)
            if newest[0] is not saved:
                saved = newest[0]
                await duty.commit(save)
    finally:
        # Even a job that has lost its claim undoes its fault before it lets go.
        cancel.set()
        await asyncio.wait([recorder])

    if error := recorder.exception():
        ending = ending_for(_shown(error, settings))
    elif recorder.result().status == "cancelled":
        ending = duty.stop.result()
    elif not recorder.result().ok:
        ending = ending_for(_shown(_failed_check(saved), settings))
    else:
        ending = Ending(status="completed")
    await duty.commit(lambda connection: settle_job(connection, duty.job, ending))


def _record(
    settings: Settings, plan: Plan, follow: Callable[[Story], None], cancel: threading.Event
) -> Recorded:
    stack = stack_on_disk(plan.stack)
    if fingerprint(stack) != plan.sha256:
        raise BadInput(
            "stack_changed",
            "The stack file changed while the recording waited, so nothing was started.",
            "Read the new plan, and record again.",
        )
    clear_away(settings)
    return record(
        settings,
        quick=plan.pace == "quick",
        fault=plan.fault,
        runtime=plan.runtime,
        stack_file=stack.file,
        progress=lambda _: None,
        follow=follow,
        cancel=cancel,
    )


def _fit_to_show(story: Story, settings: Settings) -> Json:
    """The detail of a failed check can quote what a command printed."""
    told = story.model_dump()
    for step in told["steps"]:
        for check in step["checks"].values():
            if not check["passed"]:
                check["detail"] = without_paths(check["detail"], settings)
    return told


def _failed_check(story: Story) -> LabError:
    return next(
        HarnessFault(
            "check_failed", f"Recording failed at {step.phase}. {check.detail}", _NEXT_STEPS[name]
        )
        for step in story.steps
        for name, check in step.checks.items()
        if not check.passed
    )


def _shown(error: BaseException, settings: Settings) -> BaseException:
    if not isinstance(error, LabError):
        return error
    # Under its own code, what Compose says of the file would be withheld for the path in it.
    code = "unusable_stack" if error.code == "invalid_stack" else error.code
    return HarnessFault(code, without_paths(str(error), settings))
