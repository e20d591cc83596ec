"""The tool routes: HTTP in, a gateway call, HTTP out."""

import asyncio
import importlib
from collections import Counter
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agentlab.core.canonical import compact, parse_json
from agentlab.core.errors import BadInput
from agentlab.core.events import Via
from agentlab.core.replies import LAB_FAULT_HEADER, MCP_PATH, TOOLS_PREFIX, VIA_HEADER, Reply
from agentlab.core.tools import Briefing
from agentlab.gateway.calls import MAX_BODY_BYTES, Call, too_large
from agentlab.gateway.delivery import Delivery
from agentlab.gateway.gateway import Gateway

_VIAS: dict[str, Via] = {"cli": "cli", "mcp": "mcp"}


def tool_routes(gateway: Gateway) -> list[Route]:
    async def serve(request: Request) -> Response:
        route = f"/{request.path_params.get('route', '')}"
        if route == "/" and request.method == "GET":
            return _response(await gateway.briefing(_token(request), sent=True))
        try:
            call = await _call(request, route)
        except ClientDisconnect:
            return Response(status_code=400)
        delivery = Delivery(gateway, _token(request), request)
        response = _response(await delivery.call(call))
        return delivery.garbled(bytes(response.body)) or response

    methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
    return [
        *(Route(TOOLS_PREFIX + end, serve, methods=methods) for end in ("", "/{route:path}")),
        *(Route(MCP_PATH + end, _Mcp(gateway)) for end in ("", "/")),
    ]


@dataclass(frozen=True)
class _Mcp:
    gateway: Gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = _token(Request(scope))
        listing = await self.gateway.briefing(token)
        if not listing.ok:
            await _response(listing)(scope, receive, send)
            return
        if scope["method"] != "POST":  # There is no session to end, and nothing to stream.
            refusal = BadInput("method_not_allowed", "Send MCP messages by POST.")
            await _response(Reply.refusing(refusal))(scope, receive, send)
            return
        # The SDK takes a second to load, so that waits until an agent uses it.
        route = await asyncio.to_thread(importlib.import_module, "agentlab.gateway.mcp_route")
        briefing = Briefing.model_validate(listing.body)
        await route.serve_mcp(self.gateway, token, briefing, scope, receive, send)


def _token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large()
    return bytes(body)


async def _call(request: Request, route: str) -> Call:
    pairs = request.query_params.multi_items()
    given: object = None
    problem, size = None, len(request.scope["query_string"])
    try:
        if request.method == "GET":
            given = dict(pairs)
            if repeated := [
                name for name, times in Counter(n for n, _ in pairs).items() if times > 1
            ]:
                raise BadInput("invalid_input", f"`{repeated[0]}` is given more than once.")
        else:
            body = await read_body(request)
            size += len(body)
            given = _parse(body)
            if pairs:
                raise BadInput("invalid_input", "A write takes a JSON body, and no query.")
    except BadInput as error:
        problem = error
        size += MAX_BODY_BYTES if error.code == "too_large" else 0
    via = _VIAS.get(request.headers.get(VIA_HEADER, ""), "http")
    return Call(request.method, route, given, problem, via, size)


def _parse(body: bytes) -> object:
    try:
        return parse_json(body) if body.strip() else {}
    except ValueError as error:
        raise BadInput("invalid_input", f"The body is not usable JSON: {error}.") from None


def _response(reply: Reply) -> Response:
    headers = {"Cache-Control": "no-store"}
    if reply.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if reply.status == 405:
        headers["Allow"] = "POST"
    if reply.retry_after is not None:
        headers["Retry-After"] = str(reply.retry_after)
    if reply.lab_fault:
        headers[LAB_FAULT_HEADER] = "lab"
    return Response(compact(reply.body), reply.status, headers, media_type="application/json")
