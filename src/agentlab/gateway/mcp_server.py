"""Build the MCP server that both the route `/mcp` and the stdio bridge serve."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from pydantic import TypeAdapter

from agentlab.core.attachments import without_media
from agentlab.core.models import Json
from agentlab.core.replies import Reply
from agentlab.core.tools import Briefing

_CONTENT_BLOCK = TypeAdapter[types.ContentBlock](types.ContentBlock)


def tool_server(briefing: Briefing, call: Callable[[str, Json], Awaitable[Reply]]) -> Server[Any]:
    """Build an MCP server with a briefing's tools, and its task as `instructions`."""
    tools = [
        types.Tool(
            name=tool.name,
            description=_encodable(tool.description),
            input_schema=tool.input_schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.effect == "read"),
        )
        for tool in briefing.tools
    ]

    async def list_tools(
        _context: object, page: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        if page and page.cursor:
            raise MCPError(types.INVALID_PARAMS, "There is only one page, so send no cursor.")
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        reply = await call(asked.name, asked.arguments or {})
        document, media = without_media(reply.document)
        exact = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
        text = _encodable(exact)
        content: list[types.ContentBlock] = [types.TextContent(text=text)]
        content += map(_CONTENT_BLOCK.validate_python, media)
        return types.CallToolResult(
            content=content,
            structured_content=document if text == exact else None,
            is_error=reply.is_error,
        )

    return Server(
        "agentlab",
        instructions=_encodable(briefing.task),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def _encodable(text: str) -> str:
    """Escape lone surrogates, which the SDK cannot send. In JSON the escape means the same."""
    return text.encode(errors="backslashreplace").decode()
