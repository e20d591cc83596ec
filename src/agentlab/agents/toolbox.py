"""Give the lab's own agents a trial's tools, over HTTP, the command or MCP."""

import asyncio
import functools
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.core.events import Via
from agentlab.core.models import Json
from agentlab.core.replies import Reply
from agentlab.core.tools import ToolDescription


class Toolbox:
    """A trial's task and tools."""

    def __init__(
        self,
        task: str,
        tools: Sequence[ToolDescription],
        send: Callable[[str, Json], Awaitable[Reply]],
    ) -> None:
        self.task = task
        self.tools = {tool.name: tool for tool in tools}
        self._send = send

    async def call(self, name: str, arguments: Json) -> Reply:
        """Call an offered tool. A refusal is a reply; only what ends the run is raised."""
        return raise_if_final(await self._send(name, arguments))


@asynccontextmanager
async def open_toolbox(url: str, token: str, via: Via = "http") -> AsyncIterator[Toolbox]:
    # MCP's SDK takes a second to load, which other runs should not have to wait for.
    load = functools.partial(importlib.import_module, f"agentlab.agents.via.{via}")
    way = await asyncio.to_thread(load) if via == "mcp" else load()
    async with way.connect(url, token) as toolbox:
        yield toolbox


def raise_if_final(reply: Reply) -> Reply:
    """Return a reply, or raise the error in it if that ends the run."""
    if reply.lab_fault or reply.code == "unauthorized":
        raise HarnessFault(reply.body["error"]["code"], reply.body["error"]["message"])
    if reply.code == "limit_reached":
        raise AgentFailure(reply.code, reply.body["error"]["message"])
    return reply
