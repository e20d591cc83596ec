"""Deliver a reply as its planned faults say: late, never, or with a broken body.

The receipt is saved by then, and the call holds no lock, so nothing else waits for this.

A delayed reply's receipt holds the true reply, even if the client gave up first. After a hang, a
reset or a garbled body, no record of the true reply counts as received.
"""

import asyncio
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from agentlab.core.replies import VIA_HEADER, Reply
from agentlab.faults import ERROR_PAGE
from agentlab.gateway.calls import Call
from agentlab.gateway.gateway import Gateway
from agentlab.gateway.listener import client_socket


@dataclass
class Delivery:
    """The delivery of one request's reply, over a tool route or `/mcp`."""

    gateway: Gateway
    token: str
    request: Request
    _garbling: str | None = None

    async def call(self, call: Call) -> Reply:
        """Serve a call, and return the reply to encode once any delay or hang is over."""
        reply = await self.gateway.call(self.token, call)
        if reply.delay:
            await self._wait(reply.delay)
        # The lab's own clients take a broken connection for the lab's failure. They get the error
        # that the receipt holds, which is how they would have had to describe it.
        if reply.broken is None or VIA_HEADER in self.request.headers:
            return reply
        if reply.broken.how == "hang":
            await self._wait(None)
        if reply.broken.how in ("cut", "html"):
            self._garbling = reply.broken.how
            return Reply(200, reply.broken.body)
        if client := client_socket(self.request.scope):
            client.reset()
        return reply

    def garbled(self, body: bytes) -> Response | None:
        """Return the response to send in place of an encoded reply, if a fault garbles it."""
        headers = {"Cache-Control": "no-store"}
        if self._garbling == "cut":
            return Response(body[: len(body) // 2], 200, headers, media_type="application/json")
        return HTMLResponse(ERROR_PAGE, 200, headers) if self._garbling else None

    async def _wait(self, seconds: float | None) -> None:
        """Wait until the time is up, the client has left, or the run or the server has ended."""
        waits: list[asyncio.Task[object]] = [
            asyncio.create_task(self.gateway.wait_for_end(self.token))
        ]
        if client := client_socket(self.request.scope):
            waits.append(asyncio.create_task(client.closing.wait()))
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in waits:
                task.cancel()
