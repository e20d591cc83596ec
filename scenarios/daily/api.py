"""Daily's feed API: articles from PostgreSQL, through a connection pool, for signed-in readers."""

import asyncio
import hashlib
import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import configuration
import psycopg
import uvicorn
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

REQUIRED = ("DATABASE_URL", "FEED_SIZE")
CONNECTING = {"connect_timeout": 2, "application_name": "api"}
RESOLVE_SECONDS = 1.5
SLOW_SECONDS = 3

log = logging.getLogger("daily.api")
settings = configuration.read()
resolver = ThreadPoolExecutor(16)

pool = ConnectionPool(
    settings.get("DATABASE_URL", ""),
    name="daily",
    kwargs={"row_factory": dict_row, "autocommit": True, **CONNECTING},
    min_size=1,
    max_size=4,
    timeout=int(settings.get("POOL_SECONDS", 10)),
    # The pool's retries back off without limit. Giving up early lets the next request start anew.
    reconnect_timeout=3,
    open=False,
)


def healthz(_request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


def readyz(_request: Request) -> JSONResponse:
    """On a connection of its own, since a pooled one says nothing of whether more can be had."""
    try:
        resolve(urlsplit(settings["DATABASE_URL"]).hostname)
        psycopg.connect(settings["DATABASE_URL"], **CONNECTING).close()
    except (psycopg.Error, ConnectionError) as error:
        log.warning("database check failed: %s: %s", type(error).__name__, error)
        return JSONResponse({"status": "not_ready"}, 503)
    return JSONResponse({"status": "ready"})


def resolve(host: str | None) -> None:
    """`connect_timeout` does not cover the look-up, which can hang for much longer."""
    try:
        resolver.submit(socket.getaddrinfo, host, None).result(RESOLVE_SECONDS)
    except OSError as error:
        why = str(error) or f"no answer in {RESOLVE_SECONDS} s"
        raise ConnectionError(f"failed to resolve host {host!r}: {why}") from None


def feed(request: Request) -> JSONResponse:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    private = settings.get("REQUIRE_SIGN_IN") != "off"
    if private and (scheme.lower() != "bearer" or not token):
        return unauthorized()
    digest = hashlib.new(settings.get("SESSION_DIGEST", "sha256"), token.encode()).hexdigest()
    with pool.connection() as connection:
        sessions = query(connection, "SELECT reader FROM sessions WHERE token_sha256 = %s", digest)
        if private and not sessions:
            return unauthorized()
        reader = sessions[0]["reader"] if sessions else "anonymous"
        query(connection, "INSERT INTO visits (reader) VALUES (%s)", reader)
        top = "SELECT id, title, source FROM articles ORDER BY rank LIMIT %s"
        articles = query(connection, top, int(settings["FEED_SIZE"]))
        return JSONResponse({"status": "ready", "articles": articles, **extras(connection)})


def extras(connection: psycopg.Connection) -> dict[str, Any]:
    """What the feed can do without."""
    try:
        return {"banners": query(connection, "SELECT message FROM banners")}
    except psycopg.ProgrammingError:
        log.critical("database query failed in GET /feed", exc_info=True)
        return {}


def query(connection: psycopg.Connection, statement: str, *values: object) -> list[Any]:
    started = time.monotonic()
    cursor = connection.execute(statement, values)
    if (seconds := time.monotonic() - started) > SLOW_SECONDS:
        log.warning("slow query took %.0fms: %s", seconds * 1000, statement)
    return cursor.fetchall() if cursor.description else []


def unauthorized() -> JSONResponse:
    return JSONResponse({"error": "unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})


def route(path: str, handler: Callable[[Request], JSONResponse]) -> Route:
    def serve(request: Request) -> JSONResponse:
        started = time.monotonic()
        try:
            response = handler(request)
        except Exception:
            log.exception("unhandled error in %s %s", request.method, path)
            response = JSONResponse({"error": "internal_server_error"}, 500)
        elapsed_ms = (time.monotonic() - started) * 1000
        log.info("%s %s %d %.0fms", request.method, path, response.status_code, elapsed_ms)
        return response

    return Route(path, serve)


async def listen() -> None:
    # asyncio reports a failed accept once for each place in the backlog, with a stack trace each.
    asyncio.get_running_loop().set_exception_handler(
        lambda _, problem: log.error("%s: %s", problem["message"], problem.get("exception"))
    )
    routes = [route("/healthz", healthz), route("/readyz", readyz), route("/feed", feed)]
    config = uvicorn.Config(
        Starlette(routes=routes),
        host=os.environ.get("HOST", "127.0.0.1"),
        port=int(os.environ["PORT"]),
        backlog=4,
        log_config=None,
        timeout_graceful_shutdown=1,
    )
    await uvicorn.Server(config).serve()


def main() -> None:
    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(name)s: %(message)s")
    log.setLevel(logging.INFO)
    for name in REQUIRED:
        if name not in settings:
            log.critical("cannot start: required setting %s is not set", name)
            sys.exit(configuration.MISSING)
    with pool:
        pool.wait()
        log.info("serving on port %s", os.environ["PORT"])
        asyncio.run(listen())


if __name__ == "__main__":
    main()
