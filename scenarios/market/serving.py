"""What Market's services share: JSON over HTTP, one log line a request, and graceful reloads."""

import itertools
import json
import logging
import os
import sys
import time
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

# Each service runs in a folder of its own, beside the others'.
ADDRESSES = json.loads(Path("../deploys/addresses.json").read_bytes())
PORTS: dict[str, int] = ADDRESSES["ports"]
CALL_SECONDS = 0.8

log = logging.getLogger("market")
conditions: Json = {}
"""What the world outside does to this process. It outlasts a reload, and is never logged."""


class Refusal(Exception):
    def __init__(self, status: int, **fields: object) -> None:
        self.status, self.fields = status, fields


class Request(dict[str, Any]):
    """A request's body. `noted` gathers the fields of its log line."""

    noted: Json
    connection: int

    def note(self, *names: str, **fields: object) -> None:
        self.noted |= {name: self[name] for name in names} | fields


class Service:
    """One revision of a service. Each public method is an action, and `build` names its quirks."""

    idle_seconds: float = 60

    def __init__(self, build: list[str]) -> None:
        self.build = build


def connect(service: str, seconds: float = CALL_SECONDS) -> HTTPConnection:
    return HTTPConnection("127.0.0.1", PORTS[service], timeout=seconds)


def send(connection: HTTPConnection, service: str, action: str, body: Json) -> Json:
    try:
        connection.request("POST", f"/{action}", json.dumps(body).encode())
        response = connection.getresponse()
        reply: Json = json.load(response)
    except (OSError, HTTPException) as error:
        connection.close()
        raise Refusal(502, upstream=service, error=type(error).__name__) from None
    if response.status != 200:
        raise Refusal(min(response.status, 502), upstream=service)
    return reply


def call(service: str, action: str, body: Json, seconds: float = CALL_SECONDS) -> Json:
    connection = connect(service, seconds)
    try:
        return send(connection, service, action, body)
    finally:
        connection.close()


def milliseconds(since: float) -> int:
    return round((time.monotonic() - since) * 1000)


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    has_failed = False

    def __init__(self, name: str, kind: type[Service]) -> None:
        super().__init__(("127.0.0.1", PORTS[name]), Handler)
        self.service = kind([])

    def handle_error(self, *_: object) -> None:
        """Say nothing of a caller that left before its reply, since its own log does."""


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    numbers = itertools.count(101)

    def setup(self) -> None:
        super().setup()
        self.number = next(self.numbers)

    def log_message(self, *_: object) -> None:
        """Leave the access log to `_serve`."""

    def do_GET(self) -> None:
        """Answer as an alarm that stays on from the first failed request."""
        self._reply(503 if self.server.has_failed else 200, b"{}")

    def do_POST(self) -> None:
        request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.path == "/reload":
            self.server.service = type(self.server.service)(request["build"])
            log.info("loaded rev=%s", request["rev"])
            self._reply(200, b"{}")
        elif self.path == "/conditions":
            conditions.update(request)
            self.server.has_failed &= not request.get("acknowledged")
            self._reply(200, json.dumps({"pid": os.getpid()}).encode())
        else:
            self._serve(self.path[1:], request)
        self.connection.settimeout(self.server.service.idle_seconds)

    def _serve(self, action: str, request: Request) -> None:
        request.noted, request.connection = {}, self.number
        began, status, reply, crash = time.monotonic(), 200, {}, None
        try:
            reply = getattr(self.server.service, action)(request) or {}
        except Refusal as refusal:
            status = refusal.status
            request.note(**refusal.fields)
        except Exception as error:
            status, crash = 500, error
        body = json.dumps(reply).encode()
        request.note(status=status, bytes=len(body), ms=milliseconds(began))
        fields = " ".join(f"{name}={value}" for name, value in request.noted.items())
        level = logging.ERROR if status >= 500 else logging.INFO
        log.log(level, "req=%s %s %s", request["req"], action, fields, exc_info=crash)
        self.server.has_failed |= status >= 500
        self._reply(status, body)

    def _reply(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def serve(name: str, kind: type[Service]) -> None:
    logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(levelname)s %(message)s")
    Server(name, kind).serve_forever()
