"""Daily's feed API: articles from PostgreSQL, through a connection pool, for signed-in readers."""

import hashlib
import logging
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psycopg
import uvicorn
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

log = logging.getLogger("daily.api")

pool = ConnectionPool(
    os.environ["DATABASE_URL"],
    name="daily",
    kwargs={"row_factory": dict_row},
    min_size=2,
    max_size=4,
    timeout=10,
    # The pool's retries back off without limit. Giving up early lets the next request start anew.
    reconnect_timeout=3,
    open=False,
)


def healthz(_request: Request) -> JSONResponse:
    return JSONResponse({"status": "ok"})


def readyz(_request: Request) -> JSONResponse:
    try:
        with pool.connection(timeout=0.5) as connection:
            connection.execute("SELECT 1")
    except psycopg.Error as error:
        log.warning("readiness check failed: %s: %s", type(error).__name__, error)
        return JSONResponse({"status": "not_ready"}, 503)
    return JSONResponse({"status": "ready"})


def feed(request: Request) -> JSONResponse:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token:
        return unauthorized()
    digest = hashlib.sha256(token.encode()).hexdigest()
    with pool.connection() as connection:
        session = connection.execute("SELECT 1 FROM sessions WHERE token_sha256 = %s", [digest])
        if session.fetchone() is None:
            return unauthorized()
        articles = connection.execute("SELECT id, title, source FROM articles ORDER BY rank")
        return JSONResponse({"status": "ready", "articles": articles.fetchall()})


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


def migrate() -> None:
    with pool.connection() as connection:
        connection.execute(Path(__file__).with_name("schema.sql").read_bytes())
        connection.execute(
            "INSERT INTO sessions VALUES (%s, 'test-reader') ON CONFLICT DO NOTHING",
            [os.environ["READER_TOKEN_SHA256"]],
        )


def main() -> None:
    logging.basicConfig(stream=sys.stdout, format="%(levelname)s %(name)s: %(message)s")
    log.setLevel(logging.INFO)
    routes = [route("/healthz", healthz), route("/readyz", readyz), route("/feed", feed)]
    with pool:
        pool.wait()
        migrate()
        log.info("schema is current; serving")
        uvicorn.run(
            Starlette(routes=routes),
            host="127.0.0.1",
            port=int(os.environ["PORT"]),
            log_config=None,
            timeout_graceful_shutdown=1,
        )


if __name__ == "__main__":
    main()
