"""One recording: its page, its display data and its stream."""

import asyncio
from dataclasses import dataclass

from fastapi import APIRouter, Response
from sqlalchemy import Connection

from agentlab.captures.library import CaptureSummary, Library
from agentlab.captures.recording.progress import RecordingProgress, Step
from agentlab.captures.recording.recovery import marker_of
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.reports.progress import JobReport, queue_of
from agentlab.runner.jobs import get_job
from agentlab.runner.recording import Plan, recording_progress, remove_dead_stacks
from agentlab.store.lab import Lab
from agentlab.web.rendering import page, render
from agentlab.web.routing import CurrentWorkbench, Frame, json_reply, require_execution, stream

REGIONS = ("standing", "phases")

router = APIRouter()


@dataclass(frozen=True)
class Recording:
    """A recording job's state. `left_behind` means that it ended and its stack is still there."""

    job: JobReport
    plan: Plan
    story: RecordingProgress
    stalled: bool
    left_behind: bool

    def phases(self) -> list[tuple[str, str, Step | None]]:
        """List each planned phase with its state, and its step if it was reached."""
        steps = list(self.story.steps)
        rows: list[tuple[str, str, Step | None]] = []
        for phase in self.plan.phases:
            if steps and steps[0].phase == phase:
                step = steps.pop(0)
                cut_off = step.state == "running" and not self.job.active
                rows.append((phase, self.job.status if cut_off else step.state, step))
            else:
                rows.append(
                    (phase, "to_come" if self.job.active and not steps else "skipped", None)
                )
        if self.story.capture_id and not self.job.active and not rows[-1][2]:
            # Its recorder never got to the clean-up, so recovery does that.
            rows[-1] = (rows[-1][0], "running" if self.left_behind else "done", None)
        return rows


@router.get("/recordings/{job_id}")
def recording_page(workbench: CurrentWorkbench, job_id: str) -> Response:
    return page("recording/page.html", **_values(workbench.lab, job_id))


@router.get("/api/recordings/{job_id}")
def recording_data(workbench: CurrentWorkbench, job_id: str) -> Response:
    return json_reply(_data(_values(workbench.lab, job_id)["recording"]))


@router.get("/api/recordings/{job_id}/stream")
def recording_stream(workbench: CurrentWorkbench, job_id: str) -> Response:
    _values(workbench.lab, job_id)

    def frame() -> Frame:
        values = _values(workbench.lab, job_id)
        regions = {name: render(f"recording/{name}.html", **values) for name in REGIONS}
        return Frame(_data(values["recording"]), regions, values["settled"])

    return stream(
        workbench.lab,
        workbench.closing,
        pulse=lambda connection: _read(connection, workbench.lab, job_id),
        frame=frame,
        every=0.15,
    )


@router.post("/api/captures/recover")
async def recover_now(workbench: CurrentWorkbench) -> Response:
    require_execution(workbench.lab)
    return json_reply(
        {"interrupted": await asyncio.to_thread(remove_dead_stacks, workbench.lab.settings)}
    )


def _read(connection: Connection, lab: Lab, job_id: str) -> Recording:
    job = get_job(connection, job_id)
    if job.kind != "record":
        raise BadInput("not_found", "There is no such recording.")
    story, queue = recording_progress(connection, job.id), queue_of(connection, [job])
    marked = story.capture_id and marker_of(lab.settings, story.capture_id).path.exists()
    plan = Plan.model_validate(job.spec)
    return Recording(queue.jobs[0], plan, story, queue.stalled, bool(marked) and not job.active)


def _values(lab: Lab, job_id: str) -> Json:
    with lab.database.reading() as connection:
        recording = _read(connection, lab, job_id)
    settled = not (recording.job.active or recording.left_behind)
    return {
        "recording": recording,
        "job": recording.job,
        "plan": recording.plan,
        "settled": settled,
        "capture": _capture(lab, recording.story.capture_id) if settled else None,
        "can_launch": lab.settings.local_execution,
    }


def _capture(lab: Lab, capture_id: str | None) -> CaptureSummary | None:
    try:
        return Library(lab.settings.captures).summary(capture_id or "")
    except BadInput:
        return None


def _data(recording: Recording) -> Json:
    return {
        **recording.job.model_dump(),
        "plan": recording.plan,
        "captureId": recording.story.capture_id,
        "leftBehind": recording.left_behind,
        "phases": [
            {**(step.model_dump() if step else {}), "phase": phase, "state": state}
            for phase, state, step in recording.phases()
        ],
    }
