"""Importing files that a browser sends. They are parsed as they arrive, and never saved raw.

The body is one line of JSON that lists the files and the options, and then each file's bytes.
"""

import functools
import io
from collections.abc import Iterator
from typing import IO

from anyio import from_thread, to_thread
from fastapi import APIRouter, Request, Response
from pydantic import Field, ValidationError

from agentlab.captures.importing import entries as limits
from agentlab.captures.importing.entries import Imported, Options
from agentlab.captures.importing.files import CHUNK, Chunks, Source
from agentlab.captures.importing.importer import import_capture
from agentlab.core.errors import BadInput
from agentlab.core.models import Model, explain
from agentlab.web.guards import UPLOAD_PATH
from agentlab.web.rendering import render
from agentlab.web.routing import Bench, error_reply, json_reply, require_execution

_MAX_LISTING_BYTES = 1 << 20

router = APIRouter()


class _File(Model):
    name: str = Field(min_length=1, max_length=1000)
    size: int = Field(ge=0)


class _Upload(Options):
    files: list[_File] = Field(min_length=1)


@router.post(UPLOAD_PATH)
async def upload(bench: Bench, request: Request) -> Response:
    require_execution(bench.lab)
    arriving = request.stream()

    async def more() -> bytes:
        return await anext(arriving, b"")

    def work() -> Imported:
        body = io.BufferedReader(Chunks(iter(lambda: from_thread.run(more), b"")))
        listing = _listing(body)
        sources = [
            Source(
                file.name.replace("\\", "/").rpartition("/")[2],
                functools.partial(_part, body, file),
            )
            for file in listing.files
        ]
        return import_capture(bench.lab.settings.captures, sources, listing)

    try:
        made = await to_thread.run_sync(work)
    except BadInput as error:
        # The next step is about the reader's own files, so a browser may see it.
        return error_reply(BadInput(error.code, str(error)))
    return json_reply({**made.model_dump(), "html": render("importing/summary.html", made=made)})


def _listing(body: IO[bytes]) -> _Upload:
    try:
        listing = _Upload.model_validate_json(body.readline(_MAX_LISTING_BYTES))
    except ValidationError as error:
        raise BadInput("invalid_input", f"{explain(error)}.") from None
    if sum(file.size for file in listing.files) > limits.MAX_UNPACKED_BYTES:
        raise limits.too_large()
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
