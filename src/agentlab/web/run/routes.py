"""The routes of runs: their list, one run's page, data and stream, and two side by side."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.reports.narration import arguments_of, delivery_of
from agentlab.reports.progress import lab_change_key, run_change_key, whole_queue
from agentlab.reports.run import RunFilter, list_runs, recent_names, report
from agentlab.reports.trace_diff import diff_traces
from agentlab.store.lab import Lab
from agentlab.store.saved_run import load_run
from agentlab.web.rendering import page, render
from agentlab.web.routing import CurrentWorkbench, Frame, Word, json_reply, stream
from agentlab.web.run.activity import step_of
from agentlab.web.run.files import file_reply
from agentlab.web.run.selection import Selection
from agentlab.web.run.view import RunView, resolve_run, view_run

router = APIRouter()


@dataclass(frozen=True)
class Listing:
    only: RunFilter
    after: str


async def _listing(
    source: Word = "", verdict: Word = "", agent: Word = "", after: Word = ""
) -> Listing:
    return Listing(RunFilter(source, verdict, agent), after)


Asked = Annotated[Listing, Depends(_listing)]


@router.get("/runs")
def runs_page(workbench: CurrentWorkbench, asked: Asked) -> Response:
    with workbench.lab.database.reading() as connection:
        sources, agents = ([(name, name) for name in names] for names in recent_names(connection))
    return page(
        "runs/page.html", sources=sources, agents=agents, **_list_values(workbench.lab, asked)
    )


@router.get("/api/runs")
def runs_data(
    workbench: CurrentWorkbench, asked: Asked, limit: Annotated[int, Query(ge=1, le=200)] = 50
) -> Response:
    found = list_runs(workbench.lab, asked.only, limit=limit, after=asked.after)
    return json_reply({"runs": found.runs, "nextCursor": found.next_cursor})


# This must come before /api/runs/{name}, which would match it too.
@router.get("/api/runs/stream")
async def runs_stream(workbench: CurrentWorkbench, asked: Asked) -> Response:
    def frame() -> Frame:
        values = _list_values(workbench.lab, asked)
        regions = {name: render(f"runs/{name}.html", **values) for name in ("queue", "table")}
        return Frame({}, regions, settled=False)

    return stream(workbench.lab, workbench.closing, pulse=lab_change_key, frame=frame, every=0.5)


def _list_values(lab: Lab, asked: Listing) -> dict[str, Any]:
    with lab.database.reading() as connection:
        queue = whole_queue(connection)
    return {
        "queue": queue,
        "found": list_runs(lab, asked.only, after=asked.after),
        "filters": asdict(asked.only),
        "after": asked.after,
        "can_launch": lab.settings.local_execution,
    }


REGIONS = ("verdict", "picture", "answer", "checks", "files", "reviews", "activity")


@router.get("/runs/{name}")
def run_page(workbench: CurrentWorkbench, name: str, request: Request) -> Response:
    run_id = resolve_run(workbench.lab, name)
    asked = Selection.read(f"/runs/{run_id}", request.query_params)
    if run_id != name:
        # A prefix can become ambiguous, and `latest` moves on, so neither is worth sharing.
        return RedirectResponse(asked.href)
    return page("run/page.html", **_values(view_run(workbench.lab, run_id, asked)))


@router.get("/runs/{name}/files/{file:path}")
def run_file(workbench: CurrentWorkbench, name: str, file: str, download: bool = False) -> Response:
    content = load_run(workbench.lab, name).files.get(file)
    if content is None:
        raise BadInput("not_found", "The run has no such file, or it has been changed.")
    return file_reply(file, content, download=download)


@router.get("/api/runs/{name}")
def run_data(workbench: CurrentWorkbench, name: str) -> Response:
    view = view_run(workbench.lab, resolve_run(workbench.lab, name), Selection(""))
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
def run_stream(workbench: CurrentWorkbench, name: str, request: Request) -> Response:
    run_id = resolve_run(workbench.lab, name)
    asked = Selection.read(f"/runs/{run_id}", request.query_params)

    def frame() -> Frame:
        view = view_run(workbench.lab, run_id, asked)
        regions = {name: render(f"run/{name}.html", **_values(view)) for name in REGIONS}
        return Frame(_data(view), regions, view.settled)

    return stream(
        workbench.lab,
        workbench.closing,
        pulse=lambda connection: run_change_key(connection, run_id),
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


@router.get("/side-by-side")
def side_by_side(workbench: CurrentWorkbench, left: Word = "", right: Word = "") -> Response:
    """Show two runs. Given one, offer the others from the same case or capture."""
    lab = workbench.lab
    if not left:
        raise BadInput("not_found", "Open a run, and choose Side by side.")
    first, second = load_run(lab, left), load_run(lab, right) if right else None
    if any(run and run.header.status == "running" for run in (first, second)):
        raise BadInput("conflict", "Runs can be put side by side once both have finished.")
    source = first.header.case_id or first.header.capture_id or ""
    others = [] if second else list_runs(lab, RunFilter(source=source), limit=30).runs
    rows = [run.snapshot.case.row for run in (first, second) if run and run.snapshot]
    return page(
        "side_by_side.html",
        rows_differ=rows[:1] != rows[-1:],
        left=report(first),
        right=report(second) if second else None,
        parting=diff_traces(first.trace, second.trace) if second else None,
        others=[run for run in others if run.id != first.header.id],
        arguments_of=arguments_of,
        delivery_of=delivery_of,
        can_launch=lab.settings.local_execution,
    )
