"""Carry MCP's stdio transport over HTTP, so that the one proxy can stand between its two ends.

    serve PORT COMMAND...    start the server for each client, and take its messages by POST
    connect URL              be that server, to the client that started this program

Each message stays the line that it was. This file runs alone, on the standard library.
"""

import http.client
import json
import os
import queue
import subprocess
import sys
import threading
import uuid
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

COMMAND = (sys.executable, "-I", "-S", __file__)

_SESSION = "Agentlab-Session"
_IDLE_SECONDS = 1

Lines = queue.SimpleQueue[bytes | None]


def _fields(line: bytes) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(message := json.loads(line), dict):
            return message
    return {}


class _Server:
    """One client's server. What it sends goes with the reply that is awaited longest, if any is."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unasked, self.closing = Lines(), False
        self._awaited: dict[str, Lines] = {}
        self._writing = threading.Lock()
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, line: bytes) -> Lines:
        message, lines = _fields(line), Lines()
        if "method" in message and "id" in message:
            self._awaited[repr(message["id"])] = lines
        else:
            lines.put(None)
        if message.get("method") == "notifications/cancelled":  # That request gets no reply.
            self._awaited.pop(repr(message.get("params", {}).get("requestId")), Lines()).put(None)
        assert self.process.stdin
        with self._writing, suppress(OSError, ValueError):
            self.process.stdin.write(line)
            self.process.stdin.flush()
        return lines

    def close(self) -> None:
        assert self.process.stdin
        self.closing = True
        with self._writing, suppress(OSError):
            self.process.stdin.close()

    def _read(self) -> None:
        for line in self.process.stdout or ():
            message = _fields(line)
            if "method" not in message and (
                asked := self._awaited.pop(repr(message.get("id")), None)
            ):
                asked.put(line)
                asked.put(None)
            else:
                [*self._awaited.values(), self.unasked][0].put(line)
        status = self.process.wait()
        if not self.closing:
            os._exit(status or 1)  # The lab then reports a service that died, with its output.
        self.unasked.put(None)


def serve(port: int, command: list[str]) -> None:
    servers: dict[str, _Server] = {}
    starting = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            line = self.rfile.read(int(self.headers["Content-Length"]))
            self._stream(self._server().send(line))

        def do_GET(self) -> None:
            with closing(server := self._server()):
                self._stream(server.unasked)

        def _server(self) -> _Server:
            with starting:
                if (name := self.headers[_SESSION]) not in servers:
                    servers[name] = _Server(command)
                return servers[name]

        def _stream(self, lines: Lines) -> None:
            with suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Type", "application/x-ndjson")
                self.end_headers()
                while (line := _next(lines, is_idle=self.command == "GET")) is not None:
                    self.wfile.write(line)

        def log_message(self, *_: Any) -> None:
            pass

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def _next(lines: Lines, *, is_idle: bool) -> bytes | None:
    """Take a line. An idle stream gets a blank one now and then, which shows if its client left."""
    try:
        return lines.get(timeout=_IDLE_SECONDS if is_idle else None)
    except queue.Empty:
        return b"\n"


def connect(url: str) -> None:
    session, printing = {_SESSION: uuid.uuid4().hex}, threading.Lock()

    def show(line: bytes) -> None:
        with printing, suppress(OSError):
            sys.stdout.buffer.write(line.rstrip(b"\n") + b"\n")
            sys.stdout.buffer.flush()

    def exchange(line: bytes | None, sent: threading.Event) -> None:
        try:
            with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
                connection.request("POST" if line else "GET", "/mcp", line, session)
                reply = connection.getresponse()
                sent.set()
                for each in filter(bytes.strip, reply):
                    show(each)
        except (OSError, http.client.HTTPException):
            if {"id", "method"} <= (message := _fields(line or b"")).keys():
                error = {"code": -32000, "message": "Connection closed"}
                show(json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": error}).encode())
        finally:
            sent.set()

    threading.Thread(target=exchange, args=(None, threading.Event()), daemon=True).start()
    for line in filter(bytes.strip, sys.stdin.buffer):
        threading.Thread(
            target=exchange, args=(line, sent := threading.Event()), daemon=True
        ).start()
        # Waiting keeps the messages in order. A fault may hold a tool's call up for ever.
        sent.wait(0.05 if _fields(line).get("method") == "tools/call" else None)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(int(sys.argv[2]), sys.argv[3:])
    else:
        connect(sys.argv[2])
