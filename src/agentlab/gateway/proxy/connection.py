"""The agent's side of the proxy: one HTTP/1.1 connection, which a fault may stall or reset.

It uses h11 on a plain stream, since an ASGI server can neither reset a connection nor keep the
spelling of headers.
"""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from http.client import responses
from tempfile import SpooledTemporaryFile

import h11

from agentlab.gateway.proxy.bodies import MAX_KEPT_BYTES, BodySample, Headers

_CHUNK = 64 * 1024
_MAX_HEAD_BYTES = 256 * 1024


@dataclass(frozen=True)
class Request:
    """A whole request. Its body is on disk if it is long, so that it can be sent later."""

    method: str
    target: bytes
    headers: Headers
    sample: BodySample
    file: SpooledTemporaryFile[bytes]

    async def body(self) -> AsyncIterator[bytes]:
        self.file.seek(0)
        while chunk := self.file.read(_CHUNK):
            yield chunk


class AgentConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD_BYTES)
        self._reading: asyncio.Task[bytes] | None = None
        self.gone = asyncio.Event()
        """Set when the agent closes the connection."""

    async def next_request(self) -> Request | None:
        """Read the next request, or return None once there can be no other."""
        if self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self._http.start_next_cycle()
        if self._http.our_state is not h11.IDLE:
            return None
        try:
            head = await self._next_event()
            return await self._with_its_body(head) if isinstance(head, h11.Request) else None
        except h11.RemoteProtocolError as error:
            await self.send_whole(error.error_status_hint, [], b"The request is not HTTP/1.1.")
            return None

    async def send_head(self, status: int, headers: Headers, reason: bytes | None = None) -> None:
        reason = responses.get(status, "").encode() if reason is None else reason
        await self._send(h11.Response(status_code=status, headers=list(headers), reason=reason))

    async def send_data(self, chunk: bytes) -> None:
        await self._send(h11.Data(data=chunk))

    async def send_end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def send_whole(
        self, status: int, headers: Headers, body: bytes, *, head_only: bool = False
    ) -> None:
        await self.send_head(status, [*headers, (b"Content-Length", b"%d" % len(body))])
        if body and not head_only:
            await self.send_data(body)
        await self.send_end()

    @property
    def is_broken(self) -> bool:
        """Whether nothing more can be sent. An agent that has only stopped sending still reads."""
        return self._writer.is_closing()

    def reset(self) -> None:
        """End the connection with a TCP reset, as a load balancer that drops it does."""
        with suppress(OSError):
            raw = self._writer.get_extra_info("socket")
            raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._writer.transport.abort()

    def close(self) -> None:
        if self._reading:
            self._reading.cancel()
        self._writer.close()

    async def _with_its_body(self, head: h11.Request) -> Request:
        headers = head.headers.raw_items()
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        file = SpooledTemporaryFile(MAX_KEPT_BYTES)  # noqa: SIM115 - it outlives this call
        request = Request(head.method.decode(), head.target, headers, BodySample(headers), file)
        while isinstance(event := await self._next_event(), h11.Data):
            file.write(event.data)
            request.sample.add(bytes(event.data))
        # Reading ahead is how the lab learns that the agent has stopped waiting.
        self._reading = self._reading or asyncio.create_task(self._read())
        return request

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            reading, self._reading = self._reading, None
            self._http.receive_data(await (reading or self._read()))
        return event

    async def _read(self) -> bytes:
        with suppress(OSError):
            if data := await self._reader.read(_CHUNK):
                return data
        self.gone.set()
        return b""

    async def _send(self, event: h11.Event) -> None:
        """Send part of a reply. An agent that has left misses it, which is no error of the lab."""
        if self.is_broken:
            return
        try:
            self._writer.write(self._http.send(event) or b"")
            await self._writer.drain()
        except (OSError, h11.LocalProtocolError):
            self._writer.transport.abort()
