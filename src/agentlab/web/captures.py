"""The captures pages. They show evidence, and never a manifest or the controller's records."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection

from agentlab.captures.library import Library
from agentlab.captures.recording.marker import markers_left
from agentlab.contracts.models import Json
from agentlab.runs.lab import Lab
from agentlab.runs.presence import shared_workers
from agentlab.runs.progress import latest_recordings
from agentlab.runs.recording.offer import PaceName
from agentlab.web.live import Frame, stream
from agentlab.web.record_form import record_form
from agentlab.web.records import PAGE_SIZE, Kind, listing
from agentlab.web.rendering import page, render
from agentlab.web.replies import json_reply
from agentlab.web.timeline import timeline
from agentlab.web.workbench import Bench
from agentlab.worlds.recording.draft import draft_case

REGIONS = ("queue", "captures")

router = APIRouter()

Ticked = Annotated[tuple[str, ...], Query()]


@router.get("/captures")
def captures_page(
    bench: Bench, stack: str = "", fault: str = "", runtime: str = "", pace: PaceName = "quick"
) -> Response:
    values = _listed(bench.lab)
    form = record_form(stack, fault, runtime, pace) if values["can_launch"] else None
    return page("captures.html", form=form, **values)


@router.get("/api/captures/stream")
def captures_stream(bench: Bench) -> Response:
    def pulse(connection: Connection) -> object:
        recording = markers_left(bench.lab.settings)
        return latest_recordings(connection), bool(shared_workers(connection)), recording

    def frame() -> Frame:
        values = _listed(bench.lab)
        regions = {name: render(f"recording/{name}.html", **values) for name in REGIONS}
        return Frame({}, regions, settled=False)

    return stream(bench.lab, bench.closing, pulse=pulse, frame=frame, every=0.5)


@router.get("/api/captures")
def captures_data(bench: Bench) -> Response:
    return json_reply({"captures": Library(bench.lab.settings.captures).summaries()})


@router.get("/captures/{capture_id}")
def capture_page(
    bench: Bench,
    request: Request,
    capture_id: str,
    show: Kind | None = None,
    start: Annotated[int, Query(ge=0)] = 0,
    record: str = "",
    full: bool = False,
    tick: Ticked = (),
    name: str = "",
) -> Response:
    """The address holds the search and the ticked records, so both outlast turning a page."""
    library = Library(bench.lab.settings.captures)
    capture = library.verify(capture_id)
    found = listing(capture, show, request.query_params, start, record)
    return page(
        "capture.html",
        capture=library.summary(capture_id),
        timeline=timeline(capture),
        found=found,
        page_size=PAGE_SIZE,
        services=sorted({group.service for group in capture.logs.sizes()}),
        ticked={each: seen for each in tick if (seen := capture.record(each))},
        name=name,
        selected=record,
        opened=next((each for each in found.records if full and each["id"] == record), None),
        can_launch=bench.lab.settings.local_execution,
    )


@router.get("/captures/{capture_id}/case")
def case_file(bench: Bench, capture_id: str, name: str = "", tick: Ticked = ()) -> Response:
    name = name or "my-incident"
    text = draft_case(name, Library(bench.lab.settings.captures).open(capture_id), tick)
    headers = {"Content-Disposition": f'attachment; filename="{name}.toml"'}
    return Response(text, media_type="application/toml", headers=headers)


def _listed(lab: Lab) -> Json:
    with lab.database.reading() as connection:
        recent, workers = latest_recordings(connection), shared_workers(connection)
    return {
        "captures": Library(lab.settings.captures).summaries(),
        "unfinished": {marker.capture_id for marker in markers_left(lab.settings)},
        "recent": recent,
        "workers": workers,
        "can_launch": lab.settings.local_execution,
    }
