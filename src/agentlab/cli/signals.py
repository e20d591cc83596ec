"""Treat Ctrl+C and SIGTERM as a request to stop, so that finished work is saved first."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agentlab.cli.boundary import Signalled
from agentlab.core.errors import LabError

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def stoppable(work: Callable[[asyncio.Event], Awaitable[T]]) -> tuple[T, int | None]:
    """Run async work, and return its result with the exit code of the first signal, if any."""
    received: list[int] = []

    async def main() -> T:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_signal(number: int) -> None:
            received.append(128 + number)
            stop.set()

        for number in _SIGNALS:
            loop.add_signal_handler(number, on_signal, number)
        return await work(stop)

    before = {number: signal.getsignal(number) for number in _SIGNALS}
    try:
        return asyncio.run(main()), next(iter(received), None)
    except LabError as error:
        # Work that was stopped before it had anything to save has no result to return.
        if received and error.code == "cancelled":
            raise Signalled(received[0] - 128) from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


async def in_thread(work: Callable[[threading.Event], T], stop: asyncio.Event) -> T:
    """Run blocking work that watches a flag, and raise that flag on `stop`."""
    flag = threading.Event()
    relay = asyncio.create_task(stop.wait())
    relay.add_done_callback(lambda _: flag.set())
    try:
        return await asyncio.to_thread(work, flag)
    finally:
        relay.cancel()
