"""Server-sent events: a snapshot whenever a view changes, and `settled` once it no longer can."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Connection
from sse_starlette import EventSourceResponse, ServerSentEvent

from agentlab.core.canonical import compact
from agentlab.core.errors import LabError
from agentlab.core.models import Json
from agentlab.store.lab import Lab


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
