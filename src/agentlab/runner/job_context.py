"""What a worker gives each job: its loopback server, and a way to be stopped."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentlab.core.errors import HarnessFault, LabError
from agentlab.core.public_errors import safe_error
from agentlab.core.redaction import Redactor
from agentlab.core.results import Ending
from agentlab.gateway.gateway import Gateway
from agentlab.gateway.listener import bind, serving, url_of
from agentlab.gateway.routes import tool_routes
from agentlab.llm.tap.proxy import Tap
from agentlab.runner.jobs import Job, hold, settle_job
from agentlab.store.lab import Lab

log = logging.getLogger(__name__)

T = TypeVar("T")

_STEP_SECONDS = 0.1
_TAPS = "/tap/"


class _Taps(dict[str, Tap]):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"].decode("latin-1")
        name, _, rest = path.removeprefix(_TAPS).partition("/")
        if name not in self:
            return await Response(status_code=404)(scope, receive, send)
        query = scope["query_string"].decode("latin-1")
        target = f"/{rest}?{query}" if query else f"/{rest}"
        return await self[name].serve(target, scope, receive, send)


class WorkerServer:
    def __init__(self, gateway: Gateway, url: str) -> None:
        self.gateway = gateway
        self.url = url
        self._tools = Starlette(routes=tool_routes(gateway))
        self._taps = _Taps()

    @contextmanager
    def serve_tap(self, tap: Tap) -> Iterator[str]:
        """Serve a tap, and yield its address, which only its own agent can know."""
        name = secrets.token_hex(12)
        self._taps[name] = tap
        try:
            yield f"{self.url}{_TAPS}{name}{tap.base_path}"
        finally:
            del self._taps[name]

    @asynccontextmanager
    async def serve_tap_on_own_port(self, tap: Tap) -> AsyncIterator[str]:
        """Serve a tap on a port with no tools, for an app that must not find them."""
        with bind("127.0.0.1", 0) as listener, self.serve_tap(tap) as url:
            async with serving(self._taps, listener):
                yield url_of(listener) + url.removeprefix(self.url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tapped = scope["raw_path"].startswith(_TAPS.encode())
        await (self._taps if tapped else self._tools)(scope, receive, send)


@asynccontextmanager
async def open_worker_server(gateway: Gateway) -> AsyncIterator[WorkerServer]:
    with bind("127.0.0.1", 0) as listener:
        server = WorkerServer(gateway, url_of(listener))
        async with serving(server, listener):
            yield server


@dataclass(frozen=True)
class JobContext:
    """One claimed job, with what it needs to run.

    Jobs are never cancelled as tasks, which could lose a commit. `stop` asks them to end.
    """

    lab: Lab
    job: Job
    server: WorkerServer
    stop: asyncio.Future[Ending]

    async def commit(self, write: Callable[[Connection], T], *, slow: bool = True) -> T:
        """Write in one transaction, which fails if the job's claim has been lost."""

        def claimed(connection: Connection) -> T:
            hold(connection, self.job)
            return write(connection)

        return await self.lab.database.write(claimed, slow=slow)

    async def steer(self, step: Callable[[Connection], bool]) -> None:
        """Repeat a step, each in a transaction, until it returns False. Then end the job."""
        while not self.stop.done() and await self.commit(step):
            await asyncio.wait([self.stop], timeout=_STEP_SECONDS)
        ending = self.stop.result() if self.stop.done() else Ending(status="completed")
        await self.commit(lambda connection: settle_job(connection, self.job, ending))

    async def attempt(self, work: Coroutine[Any, Any, object]) -> Ending:
        """Run `work` until it ends or the job is stopped, and say how that went."""
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, self.stop]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            return self.stop.result()
        error = task.exception()
        return Ending(status="completed") if error is None else ending_for(error)


def ending_for(error: BaseException) -> Ending:
    if not isinstance(error, LabError):
        log.error("A job crashed", exc_info=error)
        error = HarnessFault("internal", f"The lab crashed with {type(error).__name__}.")
    ending = Ending.failing(error)
    # An ending is sealed, shown and exported.
    return Redactor().model(ending.model_copy(update={"error": safe_error(ending.error)}))
