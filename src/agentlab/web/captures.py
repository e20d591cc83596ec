"""The captures pages and uploads. They show evidence, never a manifest or controller records.

The body is one line of JSON that lists the files and the options, and then each file's bytes.
"""

import functools
import io
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Annotated, Any, Literal

from anyio import from_thread, to_thread
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, ValidationError
from sqlalchemy import Connection

from agentlab.captures.folder import Capture
from agentlab.captures.importing import entries
from agentlab.captures.importing.entries import Imported, Options
from agentlab.captures.importing.files import CHUNK, Chunks, Source
from agentlab.captures.importing.importer import import_capture
from agentlab.captures.index import Index
from agentlab.captures.library import Library
from agentlab.captures.queries import LogsQuery, ObservationsQuery
from agentlab.captures.recording.recovery import markers_left
from agentlab.cases.from_capture import draft_case
from agentlab.core.errors import BadInput
from agentlab.core.models import Json, Model, explain
from agentlab.reports.progress import latest_recordings
from agentlab.runner.recording import (
    PaceName,
    Plan,
    plan_for,
    runtime_problem,
    stack_files,
    stack_on_disk,
)
from agentlab.runner.worker_liveness import shared_workers
from agentlab.stacks.choice import RuntimeName
from agentlab.store.lab import Lab
from agentlab.web.guards import UPLOAD_PATH
from agentlab.web.rendering import page, render
from agentlab.web.routing import (
    CurrentWorkbench,
    Frame,
    error_reply,
    json_reply,
    require_execution,
    stream,
)
from agentlab.web.timeline import timeline

PAGE_SIZE = 50

Kind = Literal["requests", "logs"]

_QUERIES: dict[Kind, type[LogsQuery | ObservationsQuery]] = {
    "requests": ObservationsQuery,
    "logs": LogsQuery,
}
_FILTERS: dict[Kind, tuple[str, ...]] = {
    "requests": ("path", "status", "since", "until"),
    "logs": ("messageContains", "service", "level", "since", "until"),
}


@dataclass(frozen=True)
class Listing:
    """One page of records. `start` and `later` are positions among all `total` of that kind."""

    show: Kind
    filters: dict[str, str]
    total: int
    start: int
    records: list[Json]
    later: int | None = None
    problem: str | None = None


def listing(
    capture: Capture, show: Kind | None, asked: Mapping[str, str], start: int, record: str
) -> Listing:
    """Select a page of a capture's records. Without a search, `record` picks the page."""
    lists: dict[Kind, Index[Any]] = {"requests": capture.observations, "logs": capture.logs}
    kind: Kind = show or ("requests" if capture.observations else "logs")
    filters = {name: asked[name] for name in _FILTERS[kind] if asked.get(name, "").strip()}
    if record and not filters:
        places = ((name, index.position_of(record)) for name, index in lists.items())
        place = next(((name, at) for name, at in places if at is not None), None)
        if place is None:
            raise BadInput("not_found", "This capture has no such record.")
        kind, start = place[0], place[1] - place[1] % PAGE_SIZE
    index = lists[kind]
    try:
        wanted = _QUERIES[kind].model_validate(filters).filter
    except ValidationError as error:
        return Listing(kind, filters, len(index), start, [], problem=f"{explain(error)}.")
    found = list(itertools.islice(index.select(wanted, start), PAGE_SIZE + 1))
    records = list(capture.read(index[position] for position in found[:PAGE_SIZE]))
    return Listing(kind, filters, len(index), start, records, next(iter(found[PAGE_SIZE:]), None))


RUNTIMES: tuple[RuntimeName, ...] = ("process", "docker")


@dataclass(frozen=True)
class RecordForm:
    """The recording form, with a `plan` or a `problem`, and the reason against each runtime."""

    stacks: list[str]
    picked: dict[str, str]
    faults: list[str] = field(default_factory=list)
    runtimes: dict[RuntimeName, str | None] = field(default_factory=dict)
    plan: Plan | None = None
    problem: str | None = None


def record_form(name: str, fault: str, wanted: str, pace: PaceName) -> RecordForm:
    """Fill in the recording form. A choice that this stack lacks falls back to its first."""
    stacks = list(stack_files())
    name = name if name in stacks else stacks[0]
    picked = {"stack": name, "pace": pace}
    try:
        stack = stack_on_disk(name)
    except BadInput as error:
        return RecordForm(stacks, picked, problem=error.message)
    faults = list(stack.spec.faults)
    fault = fault if fault in faults else faults[0]
    runtimes = {each: runtime_problem(stack, each) for each in RUNTIMES}
    usable = [each for each in RUNTIMES if not runtimes[each]]
    runtime = next((each for each in usable if each == wanted), next(iter(usable), None))
    picked |= {"fault": fault, "runtime": runtime or ""}
    try:
        return RecordForm(stacks, picked, faults, runtimes, plan_for(name, fault, runtime, pace))
    except BadInput as error:
        problem = error.message
        if error.code == "unsupported_fault":
            problem += f" Pick {'Docker or ' if 'docker' in usable else ''}another fault."
        return RecordForm(stacks, picked, faults, runtimes, problem=problem)


REGIONS = ("queue", "captures")

router = APIRouter()

Ticked = Annotated[tuple[str, ...], Query()]


@router.get("/captures")
def captures_page(
    workbench: CurrentWorkbench,
    stack: str = "",
    fault: str = "",
    runtime: str = "",
    pace: PaceName = "quick",
) -> Response:
    values = _listed(workbench.lab)
    form = record_form(stack, fault, runtime, pace) if values["can_launch"] else None
    return page("captures.html", form=form, **values)


@router.get("/api/captures/stream")
def captures_stream(workbench: CurrentWorkbench) -> Response:
    def pulse(connection: Connection) -> object:
        recording = markers_left(workbench.lab.settings)
        return latest_recordings(connection), bool(shared_workers(connection)), recording

    def frame() -> Frame:
        values = _listed(workbench.lab)
        regions = {name: render(f"recording/{name}.html", **values) for name in REGIONS}
        return Frame({}, regions, settled=False)

    return stream(workbench.lab, workbench.closing, pulse=pulse, frame=frame, every=0.5)


@router.get("/api/captures")
def captures_data(workbench: CurrentWorkbench) -> Response:
    return json_reply({"captures": Library(workbench.lab.settings.captures).summaries()})


@router.get("/captures/{capture_id}")
def capture_page(
    workbench: CurrentWorkbench,
    request: Request,
    capture_id: str,
    show: Kind | None = None,
    start: Annotated[int, Query(ge=0)] = 0,
    record: str = "",
    full: bool = False,
    tick: Ticked = (),
    name: str = "",
) -> Response:
    """Show a capture. The address holds the search and the ticks, so both survive paging."""
    library = Library(workbench.lab.settings.captures)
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
        can_launch=workbench.lab.settings.local_execution,
    )


@router.get("/captures/{capture_id}/case")
def case_file(
    workbench: CurrentWorkbench, capture_id: str, name: str = "", tick: Ticked = ()
) -> Response:
    name = name or "my-incident"
    text = draft_case(name, Library(workbench.lab.settings.captures).open(capture_id), tick)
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


_MAX_LISTING_BYTES = 1 << 20


class _File(Model):
    name: str = Field(min_length=1, max_length=1000)
    size: int = Field(ge=0)


class _Upload(Options):
    files: list[_File] = Field(min_length=1)


@router.post(UPLOAD_PATH)
async def upload(workbench: CurrentWorkbench, request: Request) -> Response:
    require_execution(workbench.lab)
    arriving = request.stream()

    async def more() -> bytes:
        return await anext(arriving, b"")

    def work() -> Imported:
        body = io.BufferedReader(Chunks(iter(lambda: from_thread.run(more), b"")))
        listing = _read_upload(body)
        sources = [
            Source(
                file.name.replace("\\", "/").rpartition("/")[2],
                functools.partial(_part, body, file),
            )
            for file in listing.files
        ]
        return import_capture(workbench.lab.settings.captures, sources, listing)

    try:
        made = await to_thread.run_sync(work)
    except BadInput as error:
        # The next step is about the reader's own files, so a browser may see it.
        return error_reply(BadInput(error.code, str(error)))
    return json_reply({**made.model_dump(), "html": render("importing/summary.html", made=made)})


def _read_upload(body: IO[bytes]) -> _Upload:
    try:
        listing = _Upload.model_validate_json(body.readline(_MAX_LISTING_BYTES))
    except ValidationError as error:
        raise BadInput("invalid_input", f"{explain(error)}.") from None
    if sum(file.size for file in listing.files) > entries.MAX_UNPACKED_BYTES:
        raise entries.too_large()
    return listing


def _part(body: IO[bytes], file: _File) -> IO[bytes]:
    def pieces() -> Iterator[bytes]:
        left = file.size
        while left:
            if not (piece := body.read(min(left, CHUNK))):
                raise BadInput("invalid_input", "The upload was cut short.", "Send it again.")
            left -= len(piece)
            yield piece

    return io.BufferedReader(Chunks(pieces()))
