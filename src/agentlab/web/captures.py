"""The captures pages. They show evidence, and never a manifest or the controller's records."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from agentlab.captures.index import Index
from agentlab.captures.library import Library
from agentlab.captures.recording.marker import markers_left
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Json
from agentlab.runs.lab import Lab
from agentlab.runs.presence import shared_workers
from agentlab.runs.progress import latest_recordings
from agentlab.runs.recording.offer import PaceName
from agentlab.web.live import Frame, stream
from agentlab.web.record_form import record_form
from agentlab.web.rendering import page, render
from agentlab.web.replies import json_reply
from agentlab.web.timeline import timeline
from agentlab.web.workbench import Bench

PAGE_SIZE = 50
REGIONS = ("queue", "captures")

router = APIRouter()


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
    capture_id: str,
    show: Literal["requests", "logs"] = "requests",
    start: Annotated[int, Query(ge=0)] = 0,
    record: str = "",
    full: bool = False,
) -> Response:
    """`record` turns to the list and the page that hold that record."""
    library = Library(bench.lab.settings.captures)
    capture = library.verify(capture_id)
    lists: dict[str, Index[Any]] = {"requests": capture.observations, "logs": capture.logs}
    name: str = show
    if record:
        places = ((name, index.position_of(record)) for name, index in lists.items())
        place = next(((name, at) for name, at in places if at is not None), None)
        if place is None:
            raise BadInput("not_found", "This capture has no such record.")
        name, start = place[0], place[1] - place[1] % PAGE_SIZE
    records = list(capture.read(lists[name][start : start + PAGE_SIZE]))
    return page(
        "capture.html",
        capture=library.summary(capture_id),
        timeline=timeline(capture),
        show=name,
        start=start,
        total=len(lists[name]),
        page_size=PAGE_SIZE,
        records=records,
        selected=record,
        opened=next((each for each in records if full and each["id"] == record), None),
        can_launch=bench.lab.settings.local_execution,
    )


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
