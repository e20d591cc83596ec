"""One request to a service: send it on, and keep what the service did and the agent was shown."""

import ipaddress
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

import httpx2

from agentlab import faults
from agentlab.core.canonical import compact
from agentlab.core.events import CallOutcome, Faulted, HttpCall, Receipt, Served
from agentlab.core.faults import Fault
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.core.replies import Reply
from agentlab.faults import Fired
from agentlab.gateway.proxy.bodies import (
    BodySample,
    Headers,
    end_to_end,
    header,
    key_sha256,
    retry_after,
)
from agentlab.gateway.proxy.connection import Request
from agentlab.llm.network import CONNECT_SECONDS

Ended = Literal["replied", "reset", "gave_up", "waiting"]
Answer = tuple[int, Headers, bytes]
"""The status, headers and body of a reply that the lab gives in the service's place."""

_READS = ("GET", "HEAD", "OPTIONS")
_SENT_ELSEWHERE = (301, 307, 308)


@dataclass(frozen=True)
class Upstream:
    """A service's own address, and the origin at which the agent finds it."""

    url: str
    proxy_origin: str = ""
    transport: httpx2.AsyncBaseTransport | None = None

    @property
    def base_path(self) -> str:
        return urlsplit(self.url).path

    def for_the_service(self, headers: Headers) -> Headers:
        """Name a remote host. A local service keeps the proxy's, so its own links lead back."""
        parts = urlsplit(self.url)
        with suppress(ValueError):
            if parts.scheme == "http" and ipaddress.ip_address(parts.hostname or "").is_loopback:
                return headers if header(headers, "host") else [*headers, (b"Host", b"localhost")]
        others = [pair for pair in headers if pair[0].lower() != b"host"]
        return [(b"Host", httpx2.URL(self.url).netloc), *others]

    def for_the_agent(self, headers: Headers) -> Headers:
        """Point a redirect to the service itself back at the proxy."""
        parts = urlsplit(self.url)
        own, proxy = f"{parts.scheme}://{parts.netloc}/".encode(), f"{self.proxy_origin}/".encode()
        return [
            (name, proxy + value.removeprefix(own))
            if name.lower() == b"location" and value.startswith(own)
            else (name, value)
            for name, value in headers
        ]


class _Body(httpx2.AsyncByteStream):
    def __init__(self, request: Request) -> None:
        self._request = request

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._request.body()


class Exchange:
    def __init__(
        self, service: str, upstream: Upstream, request: Request, now: Callable[[], float]
    ) -> None:
        self.service, self.upstream, self.request, self._now = service, upstream, request, now
        self._path, _, self._query = request.target.decode("latin-1").partition("?")
        self.tool = f"{request.method} {self._path}"
        self.input = request.sample.parsed()
        self._began_at, self._ended_at = now(), 0.0
        self._served_at: float | None = None
        self._sent, self._status = False, 0
        self.sample: BodySample | None = None
        """The service's own reply, once that has begun."""
        self.shown: BodySample | None = None
        """The reply that the agent got, once it has ended."""
        self.is_recorded, self.planned_status = True, 0
        self.cut_off = self.saved = False
        self._is_read_whole = False
        self._faults: list[Faulted] = []
        self._fault: str | None = None
        self._shown: tuple[int, Any, Ended, Headers] = (0, None, "gave_up", [])

    @property
    def fields(self) -> Json:
        """The fields of the query and the body, by which a fault may choose its call."""
        body = self.input if isinstance(self.input, dict) else {}
        return dict(parse_qsl(self._query, keep_blank_values=True)) | body

    @property
    def is_a_read(self) -> bool:
        return self.request.method in _READS

    @property
    def awaits_a_write(self) -> bool:
        return self._sent and not (self.is_a_read or self._is_read_whole or self.saved)

    @property
    def succeeded(self) -> bool:
        return 200 <= self._status < 400 and self._status not in _SENT_ELSEWHERE

    @property
    def is_a_stream(self) -> bool:
        """Whether the reply may go on for as long as the agent listens."""
        kind = header(self.sample.headers, "content-type") if self.sample else None
        return any(name in (kind or "") for name in ("event-stream", "ndjson", "mixed-replace"))

    @property
    def is_repeatable(self) -> bool:
        """Whether all of the reply was kept, so that it can be given again."""
        return self._is_read_whole and self.sample is not None and self.sample.is_whole

    @property
    def reply_bytes(self) -> int:
        return self.sample.size if self.sample else 0

    @property
    def identity(self) -> object:
        """What a read has in common with an earlier one whose reply it may be given."""
        return self.service, self.request.target

    def passed(self) -> None:
        """Take note of a reply that has gone by unchanged."""

    def in_place_of_the_reply(self, fault: Fault, earlier: "Exchange | None" = None) -> Answer:
        """Make what the agent gets from a fault. A stale read gets the reply to `earlier`."""
        if earlier and (old := earlier.sample):
            framing = (b"content-length", b"transfer-encoding")
            kept = [pair for pair in end_to_end(old.headers) if pair[0].lower() not in framing]
            return earlier._status, kept, bytes(old.start)
        if fault.how == "html":
            return 200, [(b"Content-Type", b"text/html")], faults.ERROR_PAGE.encode()
        if fault.kind == "garbled":
            whole = self.sample.plain if self.sample else b""
            return 200, [(b"Content-Type", b"application/json")], whole[: len(whole) // 2] or b'{"'
        if fault.kind == "refusal":
            return as_answer(faults.refusal(Fired(0, fault), self.tool)[0])
        return as_answer(faults.timed_out(fault.lost_status))

    async def send(self) -> httpx2.Response:
        """Send the request as it came, and return once the head of the reply has arrived."""
        assert self.upstream.transport
        outgoing = httpx2.Request(
            self.request.method,
            self.upstream.url,
            headers=list(self.upstream.for_the_service(end_to_end(self.request.headers))),
            stream=_Body(self.request),
            extensions={"target": self.request.target, "timeout": {"connect": CONNECT_SECONDS}},
        )
        self._sent = True
        reply = await self.upstream.transport.handle_async_request(outgoing)
        self._status, self._served_at = reply.status_code, self._now()
        self.sample = BodySample(reply.headers.raw)
        return reply

    async def chunks(self, reply: httpx2.Response) -> AsyncIterator[bytes]:
        """Yield the reply's body as the service sent it, still compressed."""
        assert self.sample
        try:
            async for chunk in reply.aiter_raw():
                self.sample.add(chunk)
                yield chunk
            self._is_read_whole = True
        except httpx2.HTTPError:
            self.cut_off = True

    async def read(self, reply: httpx2.Response) -> None:
        """Read a reply that the agent will not get."""
        async for _ in self.chunks(reply):
            pass

    def met(self, fired: Fired, what_happened: str) -> None:
        self._fault = (fault := fired.fault).kind
        self.planned_status = fault.status if fault.kind == "refusal" else fault.lost_status
        self._faults.append(fired.event(self.tool, f"{self.tool} {what_happened}."))

    def end(
        self, status: int, body: BodySample | None, ended: Ended, headers: Headers = ()
    ) -> None:
        """Note what the agent was shown. A `status` of 0 is no reply."""
        self._ended_at, self.shown = self._now(), body if status else None
        self._shown = (status, body.parsed() if body and status else None, ended, headers)

    def end_with(self, status: int, headers: Headers, body: bytes) -> None:
        sample = BodySample(headers)
        sample.add(body)
        self.end(status, sample, "replied", headers)

    def take_faults(self) -> list[Faulted]:
        met, self._faults = self._faults, []
        return met

    def take_receipt(self, redactor: Redactor, key_name: str | None) -> Receipt:
        self.saved = True
        self.request.file.close()
        status, body, ended, headers = self._shown
        served = None
        if self.sample:
            location = header(self.sample.headers, "location")
            served = Served(status=self._status, body=self.sample.parsed(), location=location)
        # Some parameters, such as `key` and `sig`, are known for secrets only within an address.
        query = parse_qsl(redactor.text(f"?{self._query}")[1:], keep_blank_values=True)
        return Receipt(
            tool=self.tool,
            effect="read" if self.is_a_read else "write",
            input=self.input,
            status=status,
            body=body if isinstance(body, dict) else {} if body is None else {"value": body},
            outcome=self.outcome_of(served),
            http=HttpCall(
                service=self.service,
                method=self.request.method,
                path=self._path,
                query=dict(query),
                key_sha256=key_sha256(self.request.headers, self.fields, key_name),
                served=served,
                ended=ended,
                began_at=self._began_at,
                ended_at=self._ended_at,
                served_at=self._served_at,
                retry_after=retry_after(headers) if status >= 400 else None,
                fault=self._fault,
            ),
        )

    def outcome_of(self, served: Served | None) -> CallOutcome:
        if served is None or served.status >= 500:
            return "unknown" if self._sent and not self.is_a_read else "did_not_happen"
        body = served.body if isinstance(served.body, dict) else {}
        # Some services refuse with a 200. GraphQL's `errors` may come with part of the work done.
        refused = served.status >= 400 or not self.succeeded
        if refused or body.get("ok") is False or body.get("success") is False:
            return "did_not_happen"
        return "unknown" if body.get("error") or body.get("errors") else "happened"


def as_answer(reply: Reply) -> Answer:
    wait = [] if reply.retry_after is None else [(b"Retry-After", b"%d" % reply.retry_after)]
    return reply.status, [(b"Content-Type", b"application/json"), *wait], compact(reply.body)
