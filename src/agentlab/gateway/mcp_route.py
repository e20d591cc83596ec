"""The route `/mcp`. It keeps no session: each request brings its token and stands alone."""

import json
from dataclasses import replace

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from agentlab.agents.via.blocking import as_query
from agentlab.core.canonical import parse_json
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.core.replies import TOOLS_PREFIX, Reply
from agentlab.core.results import Traffic
from agentlab.core.tools import Briefing
from agentlab.gateway.calls import MAX_BODY_BYTES, Call, too_large
from agentlab.gateway.delivery import Delivery
from agentlab.gateway.gateway import Gateway
from agentlab.gateway.mcp_server import tool_server

MAX_MESSAGE_BYTES = 8 * MAX_BODY_BYTES
"""Room for the largest arguments with every character escaped."""


async def serve_mcp(
    gateway: Gateway, token: str, briefing: Briefing, scope: Scope, receive: Receive, send: Send
) -> None:
    delivery = Delivery(gateway, token, Request(scope))

    async def call(name: str, arguments: Json) -> Reply:
        return await delivery.call(replace(_call(briefing, name, arguments), via="mcp"))

    received = sent = 0
    start: list[Message] = []

    async def counting_receive() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        return message

    async def counting_send(message: Message) -> None:
        nonlocal sent
        if message["type"] == "http.response.start":
            others = [pair for pair in message["headers"] if pair[0].lower() != b"cache-control"]
            message["headers"] = [*others, (b"cache-control", b"no-store")]
            start.append(message)
            return
        sent += len(message.get("body", b""))
        # Count before replying, since the run may end as soon as the client has its reply.
        if not message.get("more_body"):
            await gateway.count(
                token, Traffic(round_trips=1, request_bytes=received, response_bytes=sent)
            )
        # A reply in JSON comes as one message.
        if garbled := delivery.garbled(message.get("body", b"")):
            await garbled(scope, receive, send)
            return
        if start:
            await send(start.pop())
        await send(message)

    server = tool_server(briefing, call)
    manager = StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_MESSAGE_BYTES
    )
    async with manager.run():
        await manager.handle_request(scope, counting_receive, counting_send)


def _call(briefing: Briefing, name: str, arguments: Json) -> Call:
    """Build the call that the HTTP route would, so that its receipt is the same."""
    tool = next((each for each in briefing.tools if each.name == name), None)
    method = tool.method if tool else "POST"
    route = tool.path.removeprefix(TOOLS_PREFIX) if tool else f"/{name[:200]}"
    try:
        text = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
        if len(text.encode(errors="replace")) > MAX_BODY_BYTES:
            return Call(method, route, None, too_large())
        given = parse_json(text)
    except (ValueError, RecursionError) as error:
        problem = BadInput("invalid_input", f"The arguments are not usable JSON: {error}.")
        return Call(method, route, None, problem)
    return Call(method, route, as_query(given) if method == "GET" else given)
