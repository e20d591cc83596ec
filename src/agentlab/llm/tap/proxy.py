"""Forward a program's requests to its one upstream, and pass the replies back as they arrive."""

import asyncio
import json
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from urllib.parse import unquote

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from agentlab.core.errors import HarnessFault, LabError
from agentlab.llm import failures, replay
from agentlab.llm.network import CONNECT_SECONDS, http_transport
from agentlab.llm.providers import Endpoint
from agentlab.llm.tap.account import Account, TappedCall
from agentlab.llm.tap.results import Intercepted
from agentlab.llm.tap.traffic import (
    Decompressor,
    ReplyReader,
    TappedReply,
    Unreadable,
    event_data,
    is_only_usage,
    read_request,
    readable_codings,
)

_END_OF_EVENT = re.compile(rb"\r\n\r\n|\n\n|\r\r")


def asking_for_usage(path: str, content: bytes) -> bytes | None:
    """Add `include_usage` to a request. Return None if it is no chat stream or already has it."""
    if not path.endswith("/completions"):
        return None
    with suppress(ValueError, RecursionError, AttributeError, TypeError):
        body = json.loads(content)
        options = body.get("stream_options") or {}
        if body.get("stream") is True and not options.get("include_usage"):
            body["stream_options"] = {**options, "include_usage": True}
            return json.dumps(body, allow_nan=False).encode()
    return None


def refuses_the_option(status: int, body: object) -> bool:
    return status >= 400 and bool(re.search("stream_options|include_usage", str(body)))


class UsageChunkFilter:
    """Passes each event of a stream on byte for byte, except one that holds usage and no choice."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, chunk: bytes) -> bytes:
        text, start, kept = self._unfinished + chunk, 0, []
        for end in _END_OF_EVENT.finditer(text, max(0, len(self._unfinished) - 3)):
            event, start = text[start : end.end()], end.end()
            kept.append(b"" if is_only_usage(event) else event)
        self._unfinished = text[start:]
        return b"".join(kept)

    def finish(self) -> bytes:
        return b"" if is_only_usage(self._unfinished) else self._unfinished


DRAIN_SECONDS = 60
"""How long a call that its agent no longer waits for is followed, to learn what it cost."""
_TURN_OFF_THE_TAP = "Set tap = false in the agent's file."

log = logging.getLogger(__name__)
# Leaving a response unfinished is how the tap passes on a stream that broke off.
logging.getLogger("uvicorn.error").addFilter(
    lambda record: "without completing response" not in str(record.msg)
)

_Headers = Iterable[tuple[bytes, bytes]]
# These headers describe one connection. The lab's listener dates each response itself.
_HOP_HEADERS = {
    *(b"host", b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"expect", b"proxy-authorization", b"date"),
}
_BODY_HEADERS = {b"content-length", b"content-encoding"}
# Servers disagree on where such a path leads, so the tap could not tell what it forwards.
_AMBIGUOUS = re.compile(r"/\.\.(/|$)|[\\;?#%\x00-\x20]")


class Tap:
    """An ASGI application for one upstream. The path after its mount point is the upstream's."""

    def __init__(
        self,
        account: Account,
        upstream: str,
        stop_agent: Callable[[LabError], None],
        *,
        confined: bool = True,
    ) -> None:
        """Set up a tap. Unless `confined`, it passes on redirects and any path on the server."""
        endpoint = account.endpoint(upstream)
        self._account = account
        self._confined = confined
        self._stop_agent = stop_agent
        self._refusal: LabError | None = None
        self._upstream = httpx2.URL(endpoint.url)
        self._address = upstream
        self._network = http_transport(endpoint.proxy)
        self._in_flight: set[asyncio.Task[None]] = set()
        self._entries: dict[int, TappedCall] = {}
        self._root = self._upstream.raw_path.decode().rstrip("/")
        # A program may join paths to the address as it was given, final slash and all.
        self.base_path = self._root + ("/" if upstream.endswith("/") and not confined else "")

    async def serve(self, target: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle a request in the tap's own task, so that a call outlives its agent."""
        task = asyncio.create_task(self._guarded(target, Request(scope, receive), send))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)
        await asyncio.wait([task])

    async def drain(self) -> None:
        """Wait for the calls in flight, and record as lost those that take too long."""
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=DRAIN_SECONDS)
        for entry in list(self._entries.values()):
            silence = EOFError(f"still no reply {DRAIN_SECONDS} s after the program ended")
            await self._account.failed(entry, failures.lost(entry.endpoint, silence))

    @asynccontextmanager
    async def open(self) -> AsyncIterator["Tap"]:
        """Keep the tap open for a block. A call still in flight at its end has an unknown cost."""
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
            message = f"The tap cannot read the request: {problem}."
            self._account.faults.failed(
                read_request("POST", target, b""),
                HarnessFault(failures.REJECTED, message, _TURN_OFF_THE_TAP),
            )
            await reply.error(400, "invalid_input", message)
        except asyncio.CancelledError:
            await reply.error(503, "closed", "The run has ended.")
        except LabError as error:
            await self._refuse(error, reply)
        except Exception:
            log.exception("The tap crashed")
            await self._refuse(HarnessFault("tap_crashed", "The lab's tap crashed."), reply)

    async def _refuse(self, error: LabError, reply: "_Outgoing") -> None:
        """Refuse this call and all later ones, with a status that no SDK retries."""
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
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise HarnessFault(
                failures.MISCONFIGURED, "The tap carries no WebSockets.", _TURN_OFF_THE_TAP
            )
        asked = read_request(request.method, path, plain)
        faulted = Intercepted()
        if interceptor := self._account.interceptor:
            faulted = await interceptor.intercept(asked, path, plain)
        if refusal := faulted.refusal:  # It is planned, so the provider hears nothing of it.
            wait = (
                {"Retry-After": str(refusal.retry_after)} if refusal.retry_after is not None else {}
            )
            return await reply.error(refusal.status, **refusal.body["error"], headers=wait)
        reply.is_cut = faulted.cut
        if faulted.content:
            content = plain = faulted.content
            asked = read_request(request.method, path, plain)
        entry = await self._account.open(self._address, asked, _key(request))
        self._entries[id(entry)] = entry
        try:
            if counted := asking_for_usage(path, plain):
                outgoing = self._outgoing(target, request, entry, counted, rewritten=True)
                if await self._exchange(outgoing, entry, reply, added_usage=True):
                    return None
            outgoing = self._outgoing(
                target, request, entry, content, rewritten=bool(faulted.content)
            )
            await self._exchange(outgoing, entry, reply, added_usage=False)
        except (httpx2.HTTPError, OSError, Unreadable, failures.Failure) as error:
            failure = _explain(entry.endpoint, error)
            await self._account.failed(entry, failure)
            await reply.error(502, failure.code, failure.message)
        finally:
            del self._entries[id(entry)]

    def _outgoing(
        self, target: str, request: Request, entry: TappedCall, content: bytes, *, rewritten: bool
    ) -> httpx2.Request:
        timeout_seconds = entry.endpoint.tuning.timeout
        return httpx2.Request(
            request.method,
            self._upstream.copy_with(raw_path=target.encode("latin-1")),
            headers=[
                (name, readable_codings(value) if name == b"accept-encoding" else value)
                for name, value in _end_to_end(request.headers.raw, rewritten=rewritten)
            ],
            content=content or None,
            extensions={
                "timeout": {
                    "connect": CONNECT_SECONDS,
                    "read": timeout_seconds,
                    "write": timeout_seconds,
                }
            },
        )

    def _path_under_upstream(self, target: str) -> str | None:
        raw = target.partition("?")[0]
        path = unquote(raw.removeprefix(self._root))
        inside = f"{raw}/".startswith(f"{self._root}/") and not _AMBIGUOUS.search(path)
        return path.rstrip("/") if (inside or not self._confined) and "#" not in target else None

    async def _exchange(
        self, outgoing: httpx2.Request, entry: TappedCall, reply: "_Outgoing", *, added_usage: bool
    ) -> bool:
        """Send a request upstream and relay its reply.

        Return False, with nothing relayed, if the server refuses the option that the tap added.
        """
        tape = self._account.tape if entry.call else None
        async with aclosing(await replay.send(outgoing, self._network, tape)) as response:
            entry.replayed = replay.was_replayed(response)
            if response.has_redirect_location:
                await self._redirected(outgoing, response, entry)
            kind = response.headers.get("content-type", "")
            if response.is_success and "text/event-stream" in kind:
                await self._relay_events(response, entry, reply, hide_usage=added_usage)
                return True
            # Other streams, such as lines of JSON or audio, must not be held back either.
            passing = response.is_success and not entry.asked.wire
            passing &= not kind.startswith("application/json")
            return await self._relay_body(response, entry, reply, passing, added_usage)

    async def _redirected(
        self, outgoing: httpx2.Request, response: httpx2.Response, entry: TappedCall
    ) -> None:
        """Refuse a redirect, or record an unknown cost: following one leaves the tap."""
        if self._confined:
            said = "a redirect, which is not followed"
            raise failures.refusal(entry.endpoint, response.status_code, {}, said)
        response.headers["location"] = str(outgoing.url.join(response.headers["location"]))
        await self._account.replied(entry, TappedReply(finish_reason="redirected"))

    async def _relay_events(
        self, response: httpx2.Response, entry: TappedCall, reply: "_Outgoing", *, hide_usage: bool
    ) -> None:
        """Relay a stream, settling the call before its end so that the next sees true totals."""
        status, headers = response.status_code, response.headers
        reading = ReplyReader(entry.asked.wire, streamed=True)
        decompressor, without_usage = (
            Decompressor(headers.get("content-encoding", "")),
            UsageChunkFilter(),
        )

        async def relayed() -> AsyncIterator[bytes]:
            async for chunk in response.aiter_raw():
                yield (plain := decompressor.feed(chunk))
                # By now the loop below has handled every event that this chunk completes.
                await reply.body(without_usage.feed(plain) if hide_usage else chunk, more=True)

        await reply.start(response, rewritten=hide_usage)
        async for data in event_data(relayed()):
            reading.feed_event(data)
            if reading.ended:
                await self._account.settle(entry, status, headers, reading)
        await self._account.settle(entry, status, headers, reading)
        await reply.body(without_usage.finish(), more=False)

    async def _relay_body(
        self,
        response: httpx2.Response,
        entry: TappedCall,
        reply: "_Outgoing",
        passing: bool,
        added_usage: bool,
    ) -> bool:
        status, headers = response.status_code, response.headers
        reading = ReplyReader(entry.asked.wire, streamed=False)
        decompressor, held = Decompressor(headers.get("content-encoding", "")), bytearray()
        if passing:
            await reply.start(response)
        async for chunk in response.aiter_raw():
            reading.feed(decompressor.feed(chunk))
            if passing:
                await reply.body(chunk, more=True)
            else:
                held += chunk
        if added_usage and refuses_the_option(status, reading.body):
            return False
        await self._account.settle(entry, status, headers, reading)
        if not passing:
            await reply.start(response)
        await reply.body(bytes(held), more=False)
        return True


class _Outgoing:
    """The response to the agent. If the agent has left, the tap still reads on from upstream."""

    def __init__(self, request: Request, send: Send) -> None:
        self._request = request
        self._send = send
        self._started = self._broke_off = False
        self.is_cut = False
        """Whether a planned fault lets only the start of the body through."""

    async def start(self, response: httpx2.Response, *, rewritten: bool = False) -> None:
        self._started = True
        headers = _end_to_end(response.headers.raw, rewritten=rewritten)
        await self._send_if_connected(
            type="http.response.start", status=response.status_code, headers=headers
        )

    async def body(self, chunk: bytes, *, more: bool) -> None:
        if self.is_cut:
            chunk, more = b"" if self._broke_off else chunk[: len(chunk) // 2], True
            self._broke_off = self._broke_off or bool(chunk)
        await self._send_if_connected(type="http.response.body", body=chunk, more_body=more)

    async def error(
        self, status: int, code: str, message: str, headers: dict[str, str] | None = None
    ) -> None:
        """Send an error in the shape that both SDKs read. A stream that has begun just ends."""
        if not self._started:
            body = {"type": "error", "error": {"type": code, "code": code, "message": message}}
            with suppress(OSError):
                await JSONResponse(body, status, headers)(
                    self._request.scope, self._request.receive, self._send
                )

    async def _send_if_connected(self, **message: object) -> None:
        with suppress(OSError):
            await self._send(message)


async def _body(request: Request) -> tuple[bytes, bytes]:
    """Return a request's body as it came, and decompressed."""
    decompressor = Decompressor(request.headers.get("content-encoding", ""))
    chunks = [(chunk, decompressor.feed(chunk)) async for chunk in request.stream()]
    return b"".join(raw for raw, _ in chunks), b"".join(plain for _, plain in chunks)


def _explain(endpoint: Endpoint, error: Exception) -> failures.Failure:
    if isinstance(error, failures.Failure):
        return error
    if isinstance(error, Unreadable):
        return failures.unreadable(endpoint, str(error))
    return failures.from_network_error(endpoint, error)


def _end_to_end(headers: _Headers, *, rewritten: bool) -> list[tuple[bytes, bytes]]:
    left_out = _HOP_HEADERS | _BODY_HEADERS if rewritten else _HOP_HEADERS
    return [(name.lower(), value) for name, value in headers if name.lower() not in left_out]


def _key(request: Request) -> str | None:
    given = (request.headers.get(name, "") for name in replay.KEY_HEADERS)
    return next((value.rpartition(" ")[2] for value in given if value), None)
