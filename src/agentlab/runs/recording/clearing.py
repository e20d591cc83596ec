"""Doing what `capture recover` does, for a person who has only a browser."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from agentlab.contracts.errors import BadInput, LabError
from agentlab.contracts.settings import Settings
from agentlab.runs.jobs import ONE_RECORDING

log = logging.getLogger(__name__)

_EVERY_SECONDS = 1.0
_AFTER_FAILING_SECONDS = 30.0


def clear_away(settings: Settings) -> list[str]:
    """Remove the stacks of dead recorders. With no marker it takes no lock, and disturbs nobody."""
    # Every worker imports this module, and a command's own never records.
    from agentlab.captures.recording.marker import markers_left
    from agentlab.captures.recording.recovery import recover
    from agentlab.runs.recording.offer import without_paths

    try:
        return recover(settings, lambda _: None) if markers_left(settings) else []
    except LabError as error:
        if error.code == "conflict":
            raise BadInput("conflict", ONE_RECORDING) from None
        raise type(error)(error.code, without_paths(str(error), settings)) from None


@asynccontextmanager
async def clearing(settings: Settings) -> AsyncIterator[None]:
    """Watch for dead recorders meanwhile. Their lock tells, so this needs no database."""
    stop = asyncio.Event()
    watching = asyncio.create_task(_keep_clearing(settings, stop))
    try:
        yield
    finally:
        stop.set()
        await watching


async def _keep_clearing(settings: Settings, stop: asyncio.Event) -> None:
    while not stop.is_set():
        rest = _EVERY_SECONDS
        try:
            await asyncio.to_thread(clear_away, settings)
        except LabError as error:
            if error.code != "conflict":
                log.warning("The stack of a killed recording is still there. %s", error)
                rest = _AFTER_FAILING_SECONDS
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), rest)
