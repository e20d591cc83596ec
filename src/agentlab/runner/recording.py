"""Plan and run the job that records a stack, and clean up after recorders that died."""

import asyncio
import functools
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal

from sqlalchemy import Connection, select, update

from agentlab.captures.recording.progress import RecordingProgress, phases_of
from agentlab.captures.recording.recorder import Recorded, record
from agentlab.captures.recording.recovery import markers_left, recover
from agentlab.cases.catalogue import USER_CASES
from agentlab.core.canonical import canonical, parse_json, sha256
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.core.models import Json, Model
from agentlab.core.results import Ending
from agentlab.core.settings import Settings
from agentlab.runner.job_context import JobContext, ending_for
from agentlab.runner.jobs import ONE_RECORDING, Job, Request, enqueue, job_for_request, settle_job
from agentlab.stacks import faults
from agentlab.stacks.choice import RuntimeName, actions_of, choose_runtime, stack_path
from agentlab.stacks.docker_engine import engine_info
from agentlab.stacks.spec import Stack, load_stack
from agentlab.store.lab import Lab
from agentlab.store.tables import jobs

log = logging.getLogger(__name__)

PaceName = Literal["quick", "full"]

_EVERY_SECONDS = 1.0
_AFTER_FAILING_SECONDS = 30.0

_DOCKER_TIMEOUT_SECONDS = 3
_DOCKER_CACHE_SECONDS = 10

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


class Plan(Model):
    """A record job's spec. `sha256` ties it to the stack file as it was when it was planned."""

    stack: str
    sha256: str
    fault: str
    runtime: RuntimeName
    pace: PaceName
    services: list[str]
    action: str
    outage_seconds: float
    phases: list[str]


def stack_files() -> dict[str, Path]:
    """Find the stacks: `daily`, then each `./scenarios/NAME/stack.toml` by its folder's name."""
    found = {"daily": stack_path(None).resolve()}
    for file in filter(Path.is_file, map(stack_path, sorted(USER_CASES.glob("[!.]*/")))):
        name = file.parent.name
        if file.resolve() not in found.values() and name.isprintable():
            found[f"{name} (yours)" if name in found else name] = file.resolve()
    return found


def stack_on_disk(name: str) -> Stack:
    if not (file := stack_files().get(name)):
        raise BadInput(
            "unknown_stack",
            "No stack of that name is on disk.",
            "Start the workbench and its workers in the folder that holds your `scenarios/`.",
        )
    try:
        return load_stack(file)
    except BadInput as error:
        raise BadInput("unusable_stack", str(error).replace(str(file), file.name)) from None


def plan_for(name: str, fault: str | None, runtime: RuntimeName | None, pace: PaceName) -> Plan:
    """Plan a recording, and refuse whatever is known not to work before there is a job."""
    stack = stack_on_disk(name)
    spec = stack.spec
    fault, chosen = spec.fault(fault)
    runtime = runtime or ("process" if spec.has_commands else "docker")
    if problem := runtime_problem(stack, runtime):
        raise BadInput("unsupported_runtime", problem)
    faults.admit(fault, chosen, actions_of(runtime))
    return Plan(
        stack=name,
        sha256=fingerprint(stack),
        fault=fault,
        runtime=runtime,
        pace=pace,
        services=list(spec.services),
        action=faults.describe(chosen),
        outage_seconds=(spec.quick_pace if pace == "quick" else spec.pace).outage_seconds,
        phases=phases_of(chosen),
    )


def fingerprint(stack: Stack) -> str:
    return sha256(canonical(stack.spec.model_dump(mode="json")))


def runtime_problem(stack: Stack, runtime: RuntimeName) -> str | None:
    try:
        choose_runtime(stack, runtime)
    except BadInput as error:
        return error.message.replace(str(stack.file), stack.file.name)
    if runtime == "process":
        return None
    moment = int(time.monotonic() // _DOCKER_CACHE_SECONDS)
    return _docker_problem(os.environ.get("DOCKER_HOST"), moment)


@functools.lru_cache(maxsize=1)
def _docker_problem(_host: str | None, _moment: int) -> str | None:
    try:
        engine_info(_DOCKER_TIMEOUT_SECONDS)
    except LabError as error:
        return str(error)
    if shutil.which("docker-compose"):
        return None
    with suppress(OSError, subprocess.SubprocessError):
        ask = ["docker", "compose", "version"]
        subprocess.run(ask, capture_output=True, check=True, timeout=_DOCKER_TIMEOUT_SECONDS)
        return None
    return "Docker has no Compose here. Install its Compose plugin."


def enqueue_recording(lab: Lab, plan: Plan, *, request: Request) -> Job:
    """Queue a record job, unless another recording is under way.

    The database allows one active record job. A command's recording shows by its lock.
    """
    try:
        remove_dead_stacks(lab.settings)
    except LabError:
        # The recording in the way may be the one that this very request has just started.
        with lab.database.reading() as connection:
            if earlier := job_for_request(connection, request):
                return earlier
        raise
    with lab.database.transaction() as connection:
        return enqueue(connection, "record", None, plan, request=request)


def recording_progress(connection: Connection, job_id: str) -> RecordingProgress:
    saved = connection.scalar(select(jobs.c.story).where(jobs.c.id == job_id))
    return RecordingProgress.model_validate(parse_json(saved)) if saved else RecordingProgress()


async def record_capture(context: JobContext) -> None:
    """Run a record job, and save its progress as it goes.

    The recorder never waits for the database, so a slow one cannot stretch an outage.
    """
    settings, cancel = context.lab.settings, threading.Event()
    context.stop.add_done_callback(lambda _: cancel.set())
    newest = deque([RecordingProgress()], maxlen=1)
    plan, saved = Plan.model_validate(context.job.spec), newest[0]

    def save(connection: Connection) -> None:
        story = canonical(_progress_without_paths(saved, settings))
        connection.execute(update(jobs).where(jobs.c.id == context.job.id).values(story=story))

    recorder = asyncio.create_task(
        asyncio.to_thread(_record, settings, plan, newest.append, cancel)
    )
    try:
        while not recorder.done() or newest[0] is not saved:
            await asyncio.wait([recorder], timeout=_SAVE_SECONDS)
            if newest[0] is not saved:
                saved = newest[0]
                await context.commit(save)
    finally:
        # Even a job that has lost its claim undoes its fault before it ends.
        cancel.set()
        await asyncio.wait([recorder])

    if error := recorder.exception():
        ending = ending_for(_error_without_paths(error, settings))
    elif recorder.result().status == "cancelled":
        ending = context.stop.result()
    elif not recorder.result().ok:
        ending = ending_for(_error_without_paths(_failed_check(saved), settings))
    else:
        ending = Ending(status="completed")
    await context.commit(lambda connection: settle_job(connection, context.job, ending))


def _record(
    settings: Settings,
    plan: Plan,
    follow: Callable[[RecordingProgress], None],
    cancel: threading.Event,
) -> Recorded:
    stack = stack_on_disk(plan.stack)
    if fingerprint(stack) != plan.sha256:
        raise BadInput(
            "stack_changed",
            "The stack file changed while the recording waited, so nothing was started.",
            "Read the new plan, and record again.",
        )
    remove_dead_stacks(settings)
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


def _progress_without_paths(story: RecordingProgress, settings: Settings) -> Json:
    """Remove paths from a recording's progress. A failed check can quote a command's output."""
    dumped = story.model_dump()
    for step in dumped["steps"]:
        for check in step["checks"].values():
            if not check["passed"]:
                check["detail"] = without_paths(check["detail"], settings)
    return dumped


def _failed_check(story: RecordingProgress) -> LabError:
    return next(
        HarnessFault(
            "check_failed", f"Recording failed at {step.phase}. {check.detail}", _NEXT_STEPS[name]
        )
        for step in story.steps
        for name, check in step.checks.items()
        if not check.passed
    )


def _error_without_paths(error: BaseException, settings: Settings) -> BaseException:
    if not isinstance(error, LabError):
        return error
    # Under its own code, what Compose says of the file would be withheld for the path in it.
    code = "unusable_stack" if error.code == "invalid_stack" else error.code
    return HarnessFault(code, without_paths(str(error), settings))


def without_paths(text: str, settings: Settings) -> str:
    """Replace the lab's own paths in a recorder's message, so that a page can show it."""
    names = {str(file.parent): f"scenarios/{file.parent.name}" for file in stack_files().values()}
    names[sys.executable] = "python"
    names[str(settings.home)] = "$AGENTLAB_HOME"
    names[f"{Path(tempfile.gettempdir()).resolve()}/"] = "$TMPDIR/"
    for path in sorted(names, key=len, reverse=True):
        text = text.replace(path, names[path])
    return text


def remove_dead_stacks(settings: Settings) -> list[str]:
    """Remove the stacks of dead recorders. It takes no lock unless one has left a marker."""
    try:
        return recover(settings, lambda _: None) if markers_left(settings) else []
    except LabError as error:
        if error.code == "conflict":
            raise BadInput("conflict", ONE_RECORDING) from None
        raise type(error)(error.code, without_paths(str(error), settings)) from None


@asynccontextmanager
async def removing_dead_stacks(settings: Settings) -> AsyncIterator[None]:
    """Clean up after dead recorders for the length of the block. This needs no database."""
    stop = asyncio.Event()
    watching = asyncio.create_task(_keep_removing(settings, stop))
    try:
        yield
    finally:
        stop.set()
        await watching


async def _keep_removing(settings: Settings, stop: asyncio.Event) -> None:
    while not stop.is_set():
        rest = _EVERY_SECONDS
        try:
            await asyncio.to_thread(remove_dead_stacks, settings)
        except LabError as error:
            if error.code != "conflict":
                log.warning("The stack of a killed recording is still there. %s", error)
                rest = _AFTER_FAILING_SECONDS
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), rest)
