"""The tool routes: HTTP in, a gateway call, HTTP out."""

import asyncio
import logging
from collections import Counter

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from agentlab.contracts.canonical import compact, parse_json
from agentlab.contracts.errors import BadInput, HarnessFault, LabError
from agentlab.contracts.tools import LAB_FAULT_HEADER, TOOLS_PREFIX
from agentlab.gateway.dispatch import Call, Gateway
from agentlab.gateway.replies import Reply

MAX_BODY_BYTES = 256 * 1024

log = logging.getLogger(__name__)


def tool_routes(gateway: Gateway) -> list[Route]:
    async def serve(request: Request) -> Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        route = f"/{request.path_params.get('route', '')}"
        try:
            if route == "/" and request.method == "GET":
                reply = Reply(200, (await asyncio.to_thread(gateway.briefing, token)).model_dump())
            else:
                reply = await asyncio.to_thread(gateway.call, token, await _call(request, route))
        except ClientDisconnect:
            return Response(status_code=400)
        except LabError as error:
            reply = Reply.refusing(error)
        except Exception:
            log.exception("The gateway crashed")
            reply = Reply.refusing(HarnessFault("gateway_crashed", "The lab's gateway crashed."))
        return _response(reply)

    methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]
    paths = (TOOLS_PREFIX, TOOLS_PREFIX + "/{route:path}")
    return [Route(path, serve, methods=methods) for path in paths]


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise BadInput("too_large", f"A body may take at most {MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


async def _call(request: Request, route: str) -> Call:
    pairs = request.query_params.multi_items()
    given: object = None
    try:
        if request.method == "GET":
            given = dict(pairs)
            if repeated := [
                name for name, times in Counter(n for n, _ in pairs).items() if times > 1
            ]:
                raise BadInput("invalid_input", f"`{repeated[0]}` is given more than once.")
        else:
            given = _parse(await read_body(request))
            if pairs:
                raise BadInput("invalid_input", "A write takes a JSON body, and no query.")
    except BadInput as problem:
        return Call(request.method, route, given, problem)
    return Call(request.method, route, given)


def _parse(body: bytes) -> object:
    try:
        return parse_json(body) if body.strip() else {}
    except ValueError as error:
        raise BadInput("invalid_input", f"The body is not usable JSON: {error}.") from None


def _response(reply: Reply) -> Response:
    headers = {"Cache-Control": "no-store"}
    if reply.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if reply.retry_after is not None:
        headers["Retry-After"] = str(reply.retry_after)
    if reply.lab_fault:
        headers[LAB_FAULT_HEADER] = "lab"
    return Response(compact(reply.body), reply.status, headers, media_type="application/json")
