"""Passing requests on to the one upstream, and its replies back as they come."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from urllib.parse import unquote

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agentlab.agents.model import failures
from agentlab.agents.model.transport import CONNECT_SECONDS, NEVER_SENT, tls
from agentlab.agents.tap.account import Account, Entry
from agentlab.agents.tap.traffic import Asked, ends_a_stream, is_billed, read_reply, read_request
from agentlab.contracts.errors import BadInput, HarnessFault, LabError

MAX_REQUEST_BYTES = 32 << 20
MAX_REPLY_BYTES = 64 << 20
DRAIN_SECONDS = 60
"""How long a call that its agent no longer waits for is followed, to learn what it cost."""

log = logging.getLogger(__name__)

_Headers = Iterable[tuple[bytes, bytes]]
# They describe one connection. Replies are passed on decoded, since the tap must read them.
_OF_THE_HOP = {
    *(b"host", b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"expect", b"proxy-authorization", b"content-length", b"accept-encoding"),
}


class Tap:
    """An application to mount. The path that follows its mount point is the upstream's own."""

    def __init__(self, account: Account, refuse: Callable[[LabError], None]) -> None:
        self._account = account
        self._refuse = refuse
        endpoint = account.endpoint(Asked("chat", "", 0, None), None)
        self._upstream = httpx2.URL(endpoint.url)
        self._patience = endpoint.tuning.timeout
        self._network = httpx2.AsyncHTTPTransport(verify=tls(), proxy=endpoint.proxy)
        self._in_flight: set[asyncio.Task[None]] = set()
        self.base_path = self._upstream.raw_path.decode().rstrip("/")

    async def serve(self, target: str, scope: Scope, receive: Receive, send: Send) -> None:
        """In a task that the tap owns, so that closing it settles every call."""
        task = asyncio.create_task(self._guarded(target, Request(scope, receive), send))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        await asyncio.wait([task])

    @asynccontextmanager
    async def open(self) -> AsyncIterator["Tap"]:
        try:
            yield self
            if self._in_flight:
                await asyncio.wait(self._in_flight, timeout=DRAIN_SECONDS)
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
        except BadInput as error:
            await reply.error(404 if error.code == "not_found" else 413, error.code, error.message)
        except LabError as error:
            self._refuse(error)
            await reply.error(402, error.code, error.message)
        except asyncio.CancelledError:
            await reply.error(503, "closed", "The run has ended.")
        except Exception:
            log.exception("The tap crashed")
            self._refuse(HarnessFault("tap_crashed", "The lab's tap crashed."))
            await reply.error(500, "tap_crashed", "The lab's tap crashed.")

    async def _forward(self, target: str, request: Request, reply: "_Outgoing") -> None:
        path = unquote(target.partition("?")[0]).replace("\\", "/").rstrip("/")
        if not f"{path}/".startswith(f"{self.base_path}/") or ".." in path.split("/"):
            raise BadInput("not_found", "The tap forwards only to its upstream.")
        content, entry = await _body(request), None
        asked = read_request(path, content)
        if is_billed(request.method, path):
            entry = await self._account.open(asked, content, _key(request))
        outgoing = httpx2.Request(
            request.method,
            self._upstream.copy_with(raw_path=target.encode("latin-1")),
            headers=[*_end_to_end(request.headers.raw), (b"accept-encoding", b"identity")],
            content=content or None,
            extensions={"timeout": {"connect": CONNECT_SECONDS, "read": self._patience}},
        )
        try:
            response = await self._network.handle_async_request(outgoing)
            try:
                await self._relay(response, asked, entry, reply)
            finally:
                await response.aclose()
        except (httpx2.HTTPError, OSError) as error:
            explain = failures.unreachable if isinstance(error, NEVER_SENT) else failures.lost
            failure = explain(self._account.endpoint(asked, _key(request)), error)
            if entry:
                await self._account.failed(entry, failure)
            await reply.error(502, failure.code, failure.message)

    async def _relay(
        self, response: httpx2.Response, asked: Asked, entry: Entry | None, reply: "_Outgoing"
    ) -> None:
        """The end of a reply waits until it is settled, so the next call meets true totals."""
        streamed = "text/event-stream" in response.headers.get("content-type", "")
        content, sent = bytearray(), 0
        if streamed:
            await reply.start(response)
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > MAX_REPLY_BYTES:
                raise httpx2.DecodingError(f"its reply is over {MAX_REPLY_BYTES >> 20} MiB")
            if streamed:
                if ends_a_stream(content, len(chunk)):
                    break
                await reply.body(chunk, more=True)
                sent = len(content)
        if entry and not response.is_success:
            await self._account.refused(entry, response.status_code, bytes(content))
        elif entry:
            said = await asyncio.to_thread(
                read_reply, asked.wire, bytes(content), streamed=streamed
            )
            if said.error and not said.tokens:
                await self._account.refused(entry, 200, {"error": said.error})
            else:
                await self._account.replied(entry, said)
        if not streamed:
            await reply.start(response, len(content))
        await reply.body(bytes(content[sent:]), more=False)


class _Outgoing:
    """The response to the agent, who may have left. That is no reason to stop reading upstream."""

    def __init__(self, request: Request, send: Send) -> None:
        self._request = request
        self._send = send
        self._started = False

    async def start(self, response: httpx2.Response, length: int | None = None) -> None:
        self._started = True
        headers = [
            pair for pair in _end_to_end(response.headers.raw) if pair[0] != b"content-encoding"
        ]
        headers += [] if length is None else [(b"content-length", b"%d" % length)]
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


async def _body(request: Request) -> bytes:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if len(content) > MAX_REQUEST_BYTES:
            raise BadInput("too_large", f"A request may take {MAX_REQUEST_BYTES >> 20} MiB.")
    return bytes(content)


def _end_to_end(headers: _Headers) -> list[tuple[bytes, bytes]]:
    return [(name.lower(), value) for name, value in headers if name.lower() not in _OF_THE_HOP]


def _key(request: Request) -> str | None:
    given = (request.headers.get(name, "") for name in ("x-api-key", "api-key", "authorization"))
    return next((value.rpartition(" ")[2] for value in given if value), None)
