"""Passing requests on to the one upstream, and its replies back as they come."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from urllib.parse import unquote

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agentlab.agents.model import failures
from agentlab.agents.model.network import CONNECT_SECONDS, tls
from agentlab.agents.model.providers import Endpoint
from agentlab.agents.tap.account import Account, Entry
from agentlab.agents.tap.framing import Inflater, Unreadable, readable_codings
from agentlab.agents.tap.traffic import Reading, read_request
from agentlab.contracts.errors import HarnessFault, LabError

DRAIN_SECONDS = 60
"""How long a call that its agent no longer waits for is followed, to learn what it cost."""

log = logging.getLogger(__name__)
# Leaving a response unfinished is how the tap passes on a stream that broke off.
logging.getLogger("uvicorn.error").addFilter(
    lambda record: "without completing response" not in str(record.msg)
)

_Headers = Iterable[tuple[bytes, bytes]]
# They describe one connection. The lab's listener dates each response itself.
_OF_THE_HOP = {
    *(b"host", b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"expect", b"proxy-authorization", b"date"),
}
# Servers disagree on where such a path leads, so the tap could not tell what it forwards.
_AMBIGUOUS = re.compile(r"/\.\.(/|$)|[\\;?#%\x00-\x20]")


class Tap:
    """An application to mount. The path that follows its mount point is the upstream's own."""

    def __init__(self, account: Account, stop_agent: Callable[[LabError], None]) -> None:
        self._account = account
        self._stop_agent = stop_agent
        self._refusal: LabError | None = None
        self._upstream = httpx2.URL(account.upstream.url)
        self._network = httpx2.AsyncHTTPTransport(verify=tls(), proxy=account.upstream.proxy)
        self._in_flight: set[asyncio.Task[None]] = set()
        self.base_path = self._upstream.raw_path.decode().rstrip("/")

    async def serve(self, target: str, scope: Scope, receive: Receive, send: Send) -> None:
        """In a task that the tap owns, so that a call outlives the agent who made it."""
        task = asyncio.create_task(self._guarded(target, Request(scope, receive), send))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        await asyncio.wait([task])

    async def drain(self) -> None:
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=DRAIN_SECONDS)

    @asynccontextmanager
    async def open(self) -> AsyncIterator["Tap"]:
        """A call that is still in flight at the end stays unsettled, so its cost is unknown."""
        try:
            yield self
        finally:
            for task in self._in_flight:
                task.cancel()
            await asyncio.gather(*self._in_flight, return_exceptions=True)
            await self._network.aclose()

    async def _guarded(self, target: str, request: Request, send: Send) -> None:
        reply = _Outgoing(request, send)
        try:
            await self._forward(target, request, reply)
        except ClientDisconnect:
            await reply.error(400, "incomplete", "The request broke off.")
        except Unreadable as problem:
            await reply.error(400, "invalid_input", f"The tap cannot read the request: {problem}.")
        except asyncio.CancelledError:
            await reply.error(503, "closed", "The run has ended.")
        except LabError as error:
            await self._refuse(error, reply)
        except Exception:
            log.exception("The tap crashed")
            await self._refuse(HarnessFault("tap_crashed", "The lab's tap crashed."), reply)

    async def _refuse(self, error: LabError, reply: "_Outgoing") -> None:
        """For good, and with a status that no SDK retries."""
        self._refusal = self._refusal or error
        self._stop_agent(error)
        await reply.error(402, error.code, error.message)

    async def _forward(self, target: str, request: Request, reply: "_Outgoing") -> None:
        path = self._path_under_upstream(target)
        if path is None:
            return await reply.error(404, "not_found", "The tap forwards only to its upstream.")
        content, plain = await _body(request)
        if self._refusal:
            raise self._refusal
        entry = await self._account.open(read_request(request.method, path, plain), _key(request))
        patience = entry.endpoint.tuning.timeout
        outgoing = httpx2.Request(
            request.method,
            self._upstream.copy_with(raw_path=target.encode("latin-1")),
            headers=[
                (name, readable_codings(value) if name == b"accept-encoding" else value)
                for name, value in _end_to_end(request.headers.raw)
            ],
            content=content or None,
            extensions={
                "timeout": {"connect": CONNECT_SECONDS, "read": patience, "write": patience}
            },
        )
        try:
            async with aclosing(await self._network.handle_async_request(outgoing)) as response:
                await self._relay(response, entry, reply)
        except (httpx2.HTTPError, OSError, Unreadable, failures.Failure) as error:
            failure = _explain(entry.endpoint, error)
            await self._account.failed(entry, failure)
            await reply.error(502, failure.code, failure.message)

    def _path_under_upstream(self, target: str) -> str | None:
        raw = target.partition("?")[0]
        path = unquote(raw.removeprefix(self.base_path))
        inside = f"{raw}/".startswith(f"{self.base_path}/") and "#" not in target
        return path.rstrip("/") if inside and not _AMBIGUOUS.search(path) else None

    async def _relay(self, response: httpx2.Response, entry: Entry, reply: "_Outgoing") -> None:
        """The end of a reply waits until it is settled, so the next call meets true totals."""
        status, headers = response.status_code, response.headers
        if response.has_redirect_location:
            # The agent would follow it round the tap, and spend unseen.
            raise failures.refusal(entry.endpoint, status, {}, "a redirect, which is not followed")
        streamed = response.is_success and "text/event-stream" in headers.get("content-type", "")
        reading = Reading(entry.asked.wire, streamed=streamed)
        inflater, held = Inflater(headers.get("content-encoding", "")), bytearray()
        if streamed:
            await reply.start(response)
        async for chunk in response.aiter_raw():
            reading.feed(inflater.feed(chunk))
            if reading.ended:
                await self._account.settle(entry, status, reading)
            if streamed:
                await reply.body(chunk, more=True)
            else:
                held += chunk
        await self._account.settle(entry, status, reading)
        if not streamed:
            await reply.start(response)
        await reply.body(bytes(held), more=False)


class _Outgoing:
    """The response to the agent, who may have left. That is no reason to stop reading upstream."""

    def __init__(self, request: Request, send: Send) -> None:
        self._request = request
        self._send = send
        self._started = False

    async def start(self, response: httpx2.Response) -> None:
        self._started = True
        headers = _end_to_end(response.headers.raw)
        await self._quietly(
            type="http.response.start", status=response.status_code, headers=headers
        )

    async def body(self, chunk: bytes, *, more: bool) -> None:
        await self._quietly(type="http.response.body", body=chunk, more_body=more)

    async def error(self, status: int, code: str, message: str) -> None:
        """In the shape that both SDKs read. A stream that has begun just breaks off."""
        if not self._started:
            body = {"type": "error", "error": {"type": code, "code": code, "message": message}}
            with suppress(OSError):
                await JSONResponse(body, status)(
                    self._request.scope, self._request.receive, self._send
                )

    async def _quietly(self, **message: object) -> None:
        with suppress(OSError):
            await self._send(message)


async def _body(request: Request) -> tuple[bytes, bytes]:
    """As it came, and without its compression."""
    inflater = Inflater(request.headers.get("content-encoding", ""))
    chunks = [(chunk, inflater.feed(chunk)) async for chunk in request.stream()]
    return b"".join(raw for raw, _ in chunks), b"".join(plain for _, plain in chunks)


def _explain(endpoint: Endpoint, error: Exception) -> failures.Failure:
    if isinstance(error, failures.Failure):
        return error
    if isinstance(error, Unreadable):
        return failures.unreadable(endpoint, str(error))
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        return failures.unreachable(endpoint, error)
    silent = isinstance(error, httpx2.TimeoutException)
    return failures.lost(endpoint, TimeoutError() if silent else error)


def _end_to_end(headers: _Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _OF_THE_HOP]


def _key(request: Request) -> str | None:
    given = (request.headers.get(name, "") for name in ("x-api-key", "api-key", "authorization"))
    return next((value.rpartition(" ")[2] for value in given if value), None)
