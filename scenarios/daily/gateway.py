"""Daily's gateway: a reverse proxy with an access log. It knows nothing of the API behind it."""

import asyncio
import logging
import os
import sys
import time

import configuration
import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

CLIENT_CLOSED_REQUEST = 499
PASSED_ON = {"accept", "authorization", "content-type", "www-authenticate"}

log = logging.getLogger("daily.gateway")

upstream = httpx2.AsyncClient(
    timeout=30,
    limits=httpx2.Limits(max_keepalive_connections=0),
    trust_env=False,
)


def follow_settings() -> None:
    wanted = httpx2.URL(configuration.read()["UPSTREAM_URL"])
    if upstream.base_url.netloc != wanted.netloc:
        log.info("settings reloaded: upstream changed from %s to %s", upstream.base_url, wanted)
        upstream.base_url = wanted


async def forward(request: Request) -> Response:
    follow_settings()
    try:
        reply = await upstream.request(
            request.method,
            httpx2.URL(path=request.url.path, query=request.url.query.encode() or None),
            headers={name: value for name, value in request.headers.items() if name in PASSED_ON},
        )
    except httpx2.TransportError as error:
        log.error("upstream %s failed: %s: %s", upstream.base_url, type(error).__name__, error)
        timed_out = isinstance(error, httpx2.TimeoutException)
        return JSONResponse({"error": "upstream_unavailable"}, 504 if timed_out else 502)
    headers = {name: value for name, value in reply.headers.items() if name in PASSED_ON}
    return Response(reply.content, reply.status_code, headers)


async def client_leaves(request: Request) -> Response:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    log.warning("client closed the connection while waiting for upstream")
    return Response(status_code=CLIENT_CLOSED_REQUEST)


async def proxy(request: Request) -> Response:
    started = time.monotonic()
    race = [asyncio.create_task(forward(request)), asyncio.create_task(client_leaves(request))]
    finished, unfinished = await asyncio.wait(race, return_when=asyncio.FIRST_COMPLETED)
    for task in unfinished:
        task.cancel()
    response = finished.pop().result()
    elapsed_ms = (time.monotonic() - started) * 1000
    log.info("%s %s %d %.0fms", request.method, request.url.path, response.status_code, elapsed_ms)
    return response


def main() -> None:
    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(name)s: %(message)s")
    log.setLevel(logging.INFO)
    if not configuration.FILE.exists():
        configuration.write(configuration.initial())
    upstream.base_url = configuration.read()["UPSTREAM_URL"]
    uvicorn.run(
        Starlette(routes=[Route("/{path:path}", proxy)]),
        host=os.environ.get("HOST", "127.0.0.1"),
        port=int(os.environ["PORT"]),
        log_config=None,
        timeout_graceful_shutdown=1,
    )


if __name__ == "__main__":
    main()
