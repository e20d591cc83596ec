"""Serve an ASGI application in the running event loop, and leave signals to the caller."""

import asyncio
import errno
import socket
import struct
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Scope
from uvicorn.protocols.http.h11_impl import H11Protocol

from agentlab.core.errors import BadInput

_GRACE_SECONDS = 2
_CLIENT_SOCKET = "client_socket"


class ClientSocket:
    """A request's connection, for the planned faults that ASGI has no way to express."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self.closing = asyncio.Event()
        """Set once the client has left, or the server is shutting down."""

    def reset(self) -> None:
        """Drop the connection with a TCP reset. Whatever is sent afterwards is discarded."""
        if not self._transport.is_closing():
            accepted = self._transport.get_extra_info("socket")
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._transport.abort()


def client_socket(scope: Scope) -> ClientSocket | None:
    """Find a request's connection. A request made within the process has none."""
    found: ClientSocket | None = scope.get("state", {}).get(_CLIENT_SOCKET)
    return found


class _Protocol(H11Protocol):
    """Uvicorn's HTTP protocol, with a `ClientSocket` in the `state` of each request."""

    def __init__(self, *, app_state: dict[str, Any], **others: Any) -> None:
        self._state = dict(app_state)
        super().__init__(app_state=self._state, **others)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._state[_CLIENT_SOCKET] = self._client_socket = ClientSocket(transport)
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._client_socket.closing.set()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        self._client_socket.closing.set()
        super().shutdown()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def bind(host: str, port: int) -> socket.socket:
    """Open a listening socket. Port 0 picks a free one."""
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise BadInput(
                "port_in_use",
                f"Port {port} on {host} is already in use.",
                "Stop the program that has it, or choose another with --port.",
            ) from None
        raise BadInput(
            "cannot_listen", f"Cannot listen on {host}:{port}: {error}.", "Check --host and --port."
        ) from None
    # Accepted sockets inherit this. Without it each reply waits 40 ms between headers and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serve `app` for the length of the block.

    The socket already listens, so a request may be sent as soon as this is entered.
    """
    server = _Server(
        uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            http=_Protocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
    )
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        while not (server.started or task.done()):
            await asyncio.sleep(0.005)
        server.should_exit = True
        await task
