"""Running the synchronous store on the event loop's own thread, giving way whenever it waits.

In threads, every query hands Python's lock back and forth, which doubles the CPU of a run. A strand
is a greenlet instead. It must block on nothing but the database: anything else goes `aside`.
"""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from anyio.lowlevel import RunVar
from greenlet import getcurrent, greenlet
from psycopg.abc import PQGen
from psycopg.waiting import Ready, Wait

T = TypeVar("T")

_THREADS = ThreadPoolExecutor(64, thread_name_prefix="aside")


class _Strand(greenlet):
    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__()
        self.gr_context = contextvars.copy_context()
        self._work = work
        self.result: Any = None
        self.failure: BaseException | None = None
        self.awaited: asyncio.Future[None] | None = None

    def run(self) -> None:
        try:
            self.result = self._work()
        except BaseException as error:
            self.failure = error
        if self.awaited and not self.awaited.done():
            self.awaited.set_result(None)

    def pause(self) -> Any:
        """Until a callback of the loop switches back."""
        assert self.parent is not None
        return self.parent.switch()


class Lane:
    """Runs at most `width` strands at once on each event loop."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._room: RunVar[asyncio.Semaphore] = RunVar("room")

    async def run(self, work: Callable[[], T]) -> T:
        """Once begun it runs to its end, so that cancelling never cuts a transaction in half."""
        if (room := self._room.get(None)) is None:
            self._room.set(room := asyncio.Semaphore(self._width))
        async with room:
            strand, cancelled = _Strand(work), None
            strand.switch()
            while not strand.dead:
                strand.awaited = asyncio.Future()
                try:
                    await strand.awaited
                except asyncio.CancelledError as error:
                    cancelled = error
        if problem := cancelled or strand.failure:
            raise problem
        result: T = strand.result
        return result


def in_a_strand() -> bool:
    return isinstance(getcurrent(), _Strand)


def aside(work: Callable[[], T]) -> T:
    """From a strand, do it in a thread while the loop goes on. From anywhere else, just do it."""
    strand = getcurrent()
    if not isinstance(strand, _Strand):
        return work()
    loop = asyncio.get_running_loop()
    outcome = _THREADS.submit(contextvars.copy_context().run, work)
    outcome.add_done_callback(lambda _: loop.call_soon_threadsafe(strand.switch))
    strand.pause()
    return outcome.result()


def converse(steps: PQGen[T], socket: int) -> T:
    """From a strand, take psycopg through one exchange with the server."""
    strand, loop = getcurrent(), asyncio.get_running_loop()
    assert isinstance(strand, _Strand)
    try:
        wanted = next(steps)
        while True:
            if wanted & Wait.R:
                loop.add_reader(socket, strand.switch, Ready.R)
            if wanted & Wait.W:
                loop.add_writer(socket, strand.switch, Ready.W)
            ready = strand.pause()
            if wanted & Wait.R:
                loop.remove_reader(socket)
            if wanted & Wait.W:
                loop.remove_writer(socket)
            wanted = steps.send(ready)
    except StopIteration as end:
        result: T = end.value
        return result
