"""What every route uses: the lab, JSON requests and replies, errors and server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Query, Request
from pydantic import ValidationError
from sqlalchemy import Connection
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.responses import Response

from agentlab.core.canonical import compact, parse_json
from agentlab.core.errors import BadInput, LabError, error_body, http_status
from agentlab.core.models import Json, Model, explain
from agentlab.core.public_errors import safe_message
from agentlab.gateway.gateway import Gateway
from agentlab.gateway.routes import read_body
from agentlab.store.lab import Lab


@dataclass(frozen=True)
class Workbench:
    lab: Lab
    gateway: Gateway
    closing: asyncio.Event


async def _workbench(request: Request) -> Workbench:
    workbench: Workbench = request.app.state.workbench
    return workbench


CurrentWorkbench = Annotated[Workbench, Depends(_workbench)]
Word = Annotated[str, Query(max_length=200, pattern=r"^[^\x00]*$")]
"""A query value that may go into a database query."""


def json_reply(document: Any, status: int = 200) -> Response:
    """Build a JSON response with the standard library, which can escape a lone surrogate."""
    return Response(compact(document), status, media_type="application/json")


def error_reply(error: LabError) -> Response:
    reply = json_reply(error_body(error.code, public_message(error)), http_status(error))
    if reply.status_code == 401:
        reply.headers["WWW-Authenticate"] = 'Basic realm="Agent Lab", charset="UTF-8"'
    return reply


def public_message(error: LabError) -> str:
    return safe_message(error.code, error.message)


M = TypeVar("M", bound=Model)


async def read_json_body(lab: Lab, request: Request, shape: type[M]) -> M:
    require_execution(lab)
    try:
        return shape.model_validate(parse_json(await read_body(request)), by_name=False)
    except ValidationError as error:
        raise BadInput("invalid_input", f"{explain(error)}.") from None
    except ValueError as error:
        raise BadInput("invalid_input", f"The body is not usable JSON: {error}.") from None


def require_execution(lab: Lab) -> None:
    if not lab.settings.local_execution:
        raise BadInput("forbidden", "This workbench only shows: AGENTLAB_LOCAL_EXECUTION is 0.")


@dataclass(frozen=True)
class Frame:
    """A view at one moment: its display data, and the HTML of each region by element ID."""

    data: Json
    fragments: dict[str, str]
    settled: bool


def stream(
    lab: Lab,
    closing: asyncio.Event,
    *,
    pulse: Callable[[Connection], object],
    frame: Callable[[], Frame],
    every: float,
) -> EventSourceResponse:
    """Stream a view. `pulse` is polled `every` few seconds, and `frame` runs when it changes."""

    def take_pulse() -> object:
        with lab.database.reading() as connection:
            return pulse(connection)

    async def events() -> AsyncIterator[ServerSentEvent]:
        last_pulse, sent = None, Frame({}, {}, settled=False)
        # On an error the stream just ends, and the browser connects again.
        with suppress(LabError):
            while not closing.is_set():
                if (beat := await asyncio.to_thread(take_pulse)) != last_pulse:
                    last_pulse, now = beat, await asyncio.to_thread(frame)
                    if now != sent:
                        yield _snapshot(now, sent)
                    if now.settled:
                        yield ServerSentEvent("{}", event="settled")
                        return
                    sent = now
                await asyncio.sleep(every)

    return EventSourceResponse(events(), headers={"Cache-Control": "no-store"}, sep="\n")


def _snapshot(now: Frame, before: Frame) -> ServerSentEvent:
    changed = {
        name: html for name, html in now.fragments.items() if before.fragments.get(name) != html
    }
    return ServerSentEvent(compact({**now.data, "fragments": changed}).decode(), event="snapshot")
