"""The bridge from an MCP client on stdio to a trial's HTTP routes."""

import asyncio
import signal
from typing import Any

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from agentlab.agents.via.blocking import Tools
from agentlab.core.errors import LabError
from agentlab.core.models import Json
from agentlab.core.replies import Reply
from agentlab.core.tools import Briefing
from agentlab.gateway.mcp_server import tool_server

_ENDLESS = "subscriptions/listen"


def serve_stdio(tools: Tools) -> None:
    async def call(name: str, arguments: Json) -> Reply:
        try:
            return await asyncio.to_thread(tools.call, name, arguments)
        except LabError as error:
            return Reply.refusing(error)

    server = tool_server(Briefing.model_validate(tools.briefing), call)
    # It has nothing to save, and the thread that waits on stdin would outlast any handler.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    asyncio.run(_serve(server))


async def _serve(server: Server[Any]) -> None:
    """Serve on stdio, holding back the end of input until every call has its reply.

    The SDK drops its calls at the end of input. Otherwise a client that pipes its requests in would
    be told that a write failed which did not.
    """
    to_server, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
    replies, from_server = anyio.create_memory_object_stream[SessionMessage]()
    unanswered: set[object] = set()
    settled = asyncio.Condition()

    async def forward_requests() -> None:
        with to_server:
            async for received in incoming:
                match received.message if isinstance(received, SessionMessage) else None:
                    case types.JSONRPCRequest(id=asked, method=method) if method != _ENDLESS:
                        unanswered.add(asked)
                    case types.JSONRPCNotification(
                        method="notifications/cancelled", params={"requestId": int() | str() as off}
                    ):
                        unanswered.discard(off)
                await to_server.send(received)
            async with settled:
                await settled.wait_for(lambda: not unanswered)

    async def forward_replies() -> None:
        async with outgoing, from_server:
            async for reply in from_server:
                await outgoing.send(reply)
                unanswered.discard(getattr(reply.message, "id", None))
                async with settled:
                    settled.notify()

    async with stdio_server() as (incoming, outgoing), asyncio.TaskGroup() as tasks:
        tasks.create_task(forward_requests())
        tasks.create_task(forward_replies())
        with requests, replies:
            await server.run(requests, replies, server.create_initialization_options())
