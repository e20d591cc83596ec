"""The captures pages. They show evidence, and never a manifest or the controller's records."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from agentlab.captures.library import Library
from agentlab.contracts.errors import BadInput
from agentlab.web.rendering import page
from agentlab.web.replies import json_reply
from agentlab.web.timeline import timeline
from agentlab.web.workbench import Bench

PAGE_SIZE = 50

router = APIRouter()


@router.get("/captures")
def captures_page(bench: Bench) -> Response:
    settings = bench.lab.settings
    found = Library(settings.captures).summaries()
    return page("captures.html", captures=found, can_launch=settings.local_execution)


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
    lists = {"requests": capture.observations, "logs": capture.logs}
    name: str = show
    if record:
        places = (
            (name, position)
            for name, entries in lists.items()
            for position, entry in enumerate(entries)
            if entry.id == record
        )
        place = next(places, None)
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
