"""Call a trial's tools over their HTTP routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from starlette.types import ASGIApp

from agentlab.agents.toolbox import Toolbox, raise_if_final
from agentlab.agents.via.blocking import DEADLINE_SECONDS, reply_from, request_for, unreachable
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.core.replies import TOOLS_PREFIX, VIA_HEADER, Reply
from agentlab.core.tools import Briefing
from agentlab.llm.network import http_transport


@asynccontextmanager
async def connect(url: str, token: str, app: ASGIApp | None = None) -> AsyncIterator[Toolbox]:
    """Connect to the tools at `url`, or with no socket to the `app` that serves them there."""

    async def send(method: str, target: str, body: bytes | None = None) -> Reply:
        try:
            response = await http.request(method, url + target, content=body)
            return reply_from(response.status_code, response.headers.get, response.json())
        except (httpx2.HTTPError, OSError, ValueError) as error:
            raise unreachable(error) from None

    async def call(name: str, arguments: Json) -> Reply:
        tool = routes[name]
        try:
            return await send(tool.method, *request_for(tool.method, tool.path, arguments))
        except BadInput as error:
            return Reply.refusing(error)

    async with httpx2.AsyncClient(
        headers={
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            VIA_HEADER: "http",
        },
        timeout=DEADLINE_SECONDS,
        transport=httpx2.ASGITransport(app) if app else http_transport(),
        trust_env=False,
    ) as http:
        briefing = Briefing.model_validate(raise_if_final(await send("GET", TOOLS_PREFIX)).body)
        routes = {tool.name: tool for tool in briefing.tools}
        yield Toolbox(briefing.task, briefing.tools, call)
