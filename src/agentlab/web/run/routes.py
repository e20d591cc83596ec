"""One run: its page, its display data, and its stream."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.reports.progress import run_pulse
from agentlab.store.saved_run import load_run
from agentlab.web.live import Frame, stream
from agentlab.web.rendering import page, render
from agentlab.web.routing import Bench, json_reply
from agentlab.web.run.activity import step_of
from agentlab.web.run.files import file_reply
from agentlab.web.run.selection import Selection
from agentlab.web.run.view import RunView, resolve_run, view_run

REGIONS = ("verdict", "picture", "answer", "checks", "files", "reviews", "activity")

router = APIRouter()


@router.get("/runs/{name}")
def run_page(bench: Bench, name: str, request: Request) -> Response:
    run_id = resolve_run(bench.lab, name)
    asked = Selection.read(f"/runs/{run_id}", request.query_params)
    if run_id != name:
        # A prefix can become ambiguous, and `latest` moves on, so neither is worth sharing.
        return RedirectResponse(asked.href)
    return page("run/page.html", **_values(view_run(bench.lab, run_id, asked)))


@router.get("/runs/{name}/files/{file:path}")
def run_file(bench: Bench, name: str, file: str, download: bool = False) -> Response:
    content = load_run(bench.lab, name).files.get(file)
    if content is None:
        raise BadInput("not_found", "The run has no such file, or it has been changed.")
    return file_reply(file, content, download=download)


@router.get("/api/runs/{name}")
def run_data(bench: Bench, name: str) -> Response:
    view = view_run(bench.lab, resolve_run(bench.lab, name), Selection(""))
    steps = [
        {
            "seq": each.seq,
            "kind": each.kind,
            "title": each.title,
            "detail": each.detail,
            "result": each.result,
        }
        for each in (step_of(view.trace, seq) for seq in view.step_numbers)
    ]
    return json_reply({**_data(view), "steps": steps})


@router.get("/api/runs/{name}/stream")
def run_stream(bench: Bench, name: str, request: Request) -> Response:
    run_id = resolve_run(bench.lab, name)
    asked = Selection.read(f"/runs/{run_id}", request.query_params)

    def frame() -> Frame:
        view = view_run(bench.lab, run_id, asked)
        regions = {name: render(f"run/{name}.html", **_values(view)) for name in REGIONS}
        return Frame(_data(view), regions, view.settled)

    return stream(
        bench.lab,
        bench.closing,
        pulse=lambda connection: run_pulse(connection, run_id),
        frame=frame,
        every=0.075,
    )


def _values(view: RunView) -> Json:
    return {
        "view": view,
        "run": view.run,
        "selection": view.selection,
        "can_launch": view.lab.settings.local_execution,
    }


def _data(view: RunView) -> Json:
    """Build a run's JSON. Until the run has started, its status is its job's."""
    if view.run:
        known = view.run.model_dump()
    else:
        job = view.queue.jobs[0]
        known = {"id": view.id, "status": job.status, "verdict": "not_assessed", "error": job.error}
    return {**known, "eventCount": len(view.trace.events), "jobs": view.queue.jobs}
