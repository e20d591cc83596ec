"""A briefing as an MCP server, for the route `/mcp` and for the bridge to stdio alike."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server

from agentlab.contracts.attachments import without_picture
from agentlab.contracts.models import Json
from agentlab.contracts.replies import Reply
from agentlab.contracts.tools import Briefing


def tool_server(briefing: Briefing, call: Callable[[str, Json], Awaitable[Reply]]) -> Server[Any]:
    """The task is its `instructions`."""
    tools = [
        types.Tool(
            name=tool.name,
            description=_encodable(tool.description),
            input_schema=tool.input_schema,
            annotations=types.ToolAnnotations(read_only_hint=tool.effect == "read"),
        )
        for tool in briefing.tools
    ]

    async def list_tools(_context: object, _page: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(_: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        reply = await call(asked.name, asked.arguments or {})
        document, picture = without_picture(reply.document)
        exact = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
        text = _encodable(exact)
        content: list[types.ContentBlock] = [types.TextContent(text=text)]
        if picture:
            content.append(types.ImageContent(data=picture.data, mime_type=picture.media_type))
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
    """The SDK cannot send a lone surrogate. Inside a JSON string, its escape says the same."""
    return text.encode(errors="backslashreplace").decode()
