"""A worker's loopback listener: the tools of its trials, and the tap of each run that has one."""

import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from agentlab.gateway.desk import Desk
from agentlab.gateway.listener import bind, serving, url_of
from agentlab.gateway.routes import tool_routes

if TYPE_CHECKING:
    from agentlab.agents.tap.proxy import Tap

_TAPS = "/tap/"


class _Taps(dict[str, "Tap"]):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["raw_path"].decode("latin-1")
        name, _, rest = path.removeprefix(_TAPS).partition("/")
        if name not in self:
            return await Response(status_code=404)(scope, receive, send)
        query = scope["query_string"].decode("latin-1")
        target = f"/{rest}?{query}" if query else f"/{rest}"
        return await self[name].serve(target, scope, receive, send)


class Switchboard:
    def __init__(self, desk: Desk, url: str) -> None:
        self.desk = desk
        self.url = url
        self._tools = Starlette(routes=tool_routes(desk))
        self._taps = _Taps()

    @contextmanager
    def plugged(self, tap: "Tap") -> Iterator[str]:
        """The address to use in place of the upstream's. Only its own agent can know it."""
        name = secrets.token_hex(12)
        self._taps[name] = tap
        try:
            yield f"{self.url}{_TAPS}{name}{tap.base_path}"
        finally:
            del self._taps[name]

    @asynccontextmanager
    async def plugged_apart(self, tap: "Tap") -> AsyncIterator[str]:
        """On a port with no tools, for an app that is not to know where they are."""
        with bind("127.0.0.1", 0) as listener, self.plugged(tap) as url:
            async with serving(self._taps, listener):
                yield url_of(listener) + url.removeprefix(self.url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tapped = scope["raw_path"].startswith(_TAPS.encode())
        await (self._taps if tapped else self._tools)(scope, receive, send)


@asynccontextmanager
async def open_switchboard(desk: Desk) -> AsyncIterator[Switchboard]:
    with bind("127.0.0.1", 0) as listener:
        switchboard = Switchboard(desk, url_of(listener))
        async with serving(switchboard, listener):
            yield switchboard
