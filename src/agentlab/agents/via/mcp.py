"""Call a trial's tools through the official MCP client, over streamable HTTP."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types import TextContent

from agentlab.agents.toolbox import Toolbox
from agentlab.agents.via.blocking import DEADLINE_SECONDS, unreachable
from agentlab.core.attachments import put_media_back
from agentlab.core.errors import first_cause
from agentlab.core.models import Json
from agentlab.core.replies import MCP_PATH, VIA_HEADER, Reply
from agentlab.core.tools import ToolDescription
from agentlab.llm.network import http_transport


@asynccontextmanager
async def connect(url: str, token: str) -> AsyncIterator[Toolbox]:
    async def call(name: str, arguments: Json) -> Reply:
        text, *media = (await client.call_tool(name, arguments)).content
        assert isinstance(text, TextContent)
        document = json.loads(text.text)
        put_media_back(document, [b.model_dump(by_alias=True, exclude_none=True) for b in media])
        return Reply.from_document(document)

    http = httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {token}", VIA_HEADER: "mcp"},
        timeout=DEADLINE_SECONDS,
        trust_env=False,
        transport=http_transport(),
    )
    try:
        async with http, Client(streamable_http_client(url + MCP_PATH, http_client=http)) as client:
            tools = [
                ToolDescription(
                    name=tool.name,
                    description=tool.description or "",
                    input_schema=tool.input_schema,
                    effect="read"
                    if tool.annotations and tool.annotations.read_only_hint
                    else "write",
                )
                for tool in (await client.list_tools()).tools
            ]
            yield Toolbox(client.instructions or "", tools, call)
    except Exception as error:
        # The client's task groups wrap whatever passes through them, the agent's own end included.
        cause = first_cause(error)
        if isinstance(cause, MCPError | httpx2.HTTPError):
            raise unreachable(cause) from None
        raise cause from None
