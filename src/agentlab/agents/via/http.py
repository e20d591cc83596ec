"""Tools over their HTTP routes.

This keeps one connection, and httptools reads it. For calls over loopback, the pool, redirects and
cookies of a general client cost more than the exchange itself.
"""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

from httptools import HttpParserError, HttpResponseParser

from agentlab.agents.toolbox import Toolbox, raise_if_final
from agentlab.agents.via.wire import DEADLINE_SECONDS, reply_from, request_for, unreachable
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.core.replies import TOOLS_PREFIX, Reply
from agentlab.core.tools import Briefing

_CHUNK_BYTES = 1 << 18


class _Response:
    """The parser calls its `on_` methods."""

    def __init__(self) -> None:
        self.headers: dict[bytes, bytes] = {}
        self.pieces: list[bytes] = []
        self.whole = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)

    def on_message_complete(self) -> None:
        self.whole = True

    def header(self, name: str) -> str | None:
        value = self.headers.get(name.lower().encode())
        return None if value is None else value.decode()


class _Line:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._spent = False

    async def exchange(self, request: bytes) -> Reply:
        self._spent = True
        self._writer.write(request)
        parser = HttpResponseParser(response := _Response())
        # A body that a hang-up cuts short is no JSON.
        while not response.whole and (received := await self._reader.read(_CHUNK_BYTES)):
            parser.feed_data(received)
        self._spent = not response.whole or response.header("Connection") == "close"
        body = json.loads(b"".join(response.pieces))
        return reply_from(parser.get_status_code(), response.header, body)

    @property
    def idle(self) -> bool:
        return not (self._spent or self._reader.at_eof() or self._writer.is_closing())

    def close(self) -> None:
        self._writer.close()


class _Client:
    def __init__(self, url: str, token: str) -> None:
        self._address = urlsplit(url)
        self._headers = (
            f"Host: {self._address.netloc}\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\n"
        )
        self._turn = asyncio.Lock()
        self._line: _Line | None = None

    async def send(self, method: str, target: str, body: bytes | None = None) -> Reply:
        """The token and the target are the lab's own, or percent-encoded."""
        length = "" if body is None else f"Content-Length: {len(body)}\r\n"
        head = f"{method} {target} HTTP/1.1\r\n{self._headers}{length}\r\n"
        try:
            async with self._turn, asyncio.timeout(DEADLINE_SECONDS):
                if self._line is None or not self._line.idle:
                    self.close()
                    opened = await asyncio.open_connection(
                        self._address.hostname, self._address.port, limit=_CHUNK_BYTES
                    )
                    self._line = _Line(*opened)
                return await self._line.exchange(head.encode("ascii") + (body or b""))
        except (OSError, HttpParserError, ValueError) as error:
            raise unreachable(error) from None

    def close(self) -> None:
        if self._line:
            self._line.close()


@asynccontextmanager
async def connect(url: str, token: str) -> AsyncIterator[Toolbox]:
    async def call(name: str, arguments: Json) -> Reply:
        tool = routes[name]
        try:
            return await http.send(tool.method, *request_for(tool.method, tool.path, arguments))
        except BadInput as error:
            return Reply.refusing(error)

    with closing(_Client(url, token)) as http:
        listing = raise_if_final(await http.send("GET", TOOLS_PREFIX))
        briefing = Briefing.model_validate(listing.body)
        routes = {tool.name: tool for tool in briefing.tools}
        yield Toolbox(briefing.task, briefing.tools, call)
