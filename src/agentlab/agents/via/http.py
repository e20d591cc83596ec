"""Tools over their HTTP routes."""

import functools
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx

from agentlab.agents.toolbox import Toolbox, raise_if_final
from agentlab.agents.via.wire import DEADLINE_SECONDS, reply_from, request_for, unreachable
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Json
from agentlab.contracts.replies import TOOLS_PREFIX, Reply
from agentlab.contracts.tools import Briefing


@asynccontextmanager
async def connect(url: str, token: str) -> AsyncIterator[Toolbox]:
    async def send(method: str, target: str, body: bytes | None = None) -> Reply:
        try:
            response = await http.request(method, target, content=body)
            return reply_from(response.status_code, response.headers.get, response.content)
        except (httpx.HTTPError, ValueError) as error:
            raise unreachable(error) from None

    async def call(name: str, arguments: Json) -> Reply:
        tool = routes[name]
        try:
            return await send(tool.method, *request_for(tool.method, tool.path, arguments))
        except BadInput as error:
            return Reply.refusing(error)

    async with httpx.AsyncClient(
        base_url=url,
        headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
        timeout=DEADLINE_SECONDS,
        trust_env=False,
        verify=_tls(),
    ) as http:
        briefing = Briefing.model_validate(raise_if_final(await send("GET", TOOLS_PREFIX)).body)
        routes = {tool.name: tool for tool in briefing.tools}
        yield Toolbox(briefing.task, briefing.tools, call)


@functools.cache
def _tls() -> ssl.SSLContext:
    """Loading the trust store costs more than a run's tool calls, so every client shares one."""
    return httpx.create_ssl_context()
