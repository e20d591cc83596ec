"""The bridge from an MCP client on stdio to a trial's HTTP routes."""

import asyncio
import signal

from mcp.server.stdio import stdio_server

from agentlab.agents.via.blocking import Tools
from agentlab.contracts.errors import LabError
from agentlab.contracts.models import Json
from agentlab.contracts.replies import Reply
from agentlab.contracts.tools import Briefing
from agentlab.gateway.mcp_server import tool_server


def serve_stdio(tools: Tools) -> None:
    async def call(name: str, arguments: Json) -> Reply:
        try:
            return await asyncio.to_thread(tools.call, name, arguments)
        except LabError as error:
            return Reply.refusing(error)

    async def serve() -> None:
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    server = tool_server(Briefing.model_validate(tools.briefing), call)
    # It has nothing to save, and the thread that waits on stdin would outlast any handler.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    asyncio.run(serve())
