"""Tools over their HTTP routes.

This speaks through h11 on one kept connection. For calls over loopback, the pool, redirects and
cookies of a general client cost four times as much as the exchange itself.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import h11

from agentlab.agents.toolbox import Toolbox, raise_if_final
from agentlab.agents.via.wire import DEADLINE_SECONDS, reply_from, request_for, unreachable
from agentlab.contracts.canonical import parse_known
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Json
from agentlab.contracts.replies import TOOLS_PREFIX, Reply
from agentlab.contracts.tools import Briefing

_CHUNK_BYTES = 1 << 18


@dataclass(frozen=True)
class _Line:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    protocol: h11.Connection = field(default_factory=lambda: h11.Connection(h11.CLIENT))

    async def exchange(self, request: h11.Request, body: bytes) -> Reply:
        protocol = self.protocol
        sent = (protocol.send(part) for part in (request, h11.Data(body), h11.EndOfMessage()))
        self.writer.write(b"".join(filter(None, sent)))
        status, headers, content = 0, dict[str, str](), bytearray()
        while not isinstance(event := protocol.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                status = event.status_code
                headers = {name.decode(): value.decode() for name, value in event.headers}
            elif isinstance(event, h11.Data):
                content += event.data
            else:  # It raises by itself if the server hangs up before the end.
                protocol.receive_data(await self.reader.read(_CHUNK_BYTES))
        if protocol.their_state is h11.DONE:
            protocol.start_next_cycle()
        return reply_from(
            status, lambda name: headers.get(name.lower()), parse_known(bytes(content))
        )

    @property
    def idle(self) -> bool:
        closed = self.reader.at_eof() or self.writer.is_closing()
        return self.protocol.our_state is h11.IDLE and not closed


class _Client:
    def __init__(self, url: str, token: str) -> None:
        self._address = urlsplit(url)
        self._headers = [
            ("Host", self._address.netloc),
            ("Authorization", f"Bearer {token}"),
            ("Content-Type", "application/json"),
        ]
        self._turn = asyncio.Lock()
        self._line: _Line | None = None

    async def send(self, method: str, target: str, body: bytes | None = None) -> Reply:
        length = [] if body is None else [("Content-Length", str(len(body)))]
        try:
            request = h11.Request(method=method, target=target, headers=self._headers + length)
            async with self._turn, asyncio.timeout(DEADLINE_SECONDS):
                if self._line is None or not self._line.idle:
                    self.close()
                    opened = await asyncio.open_connection(
                        self._address.hostname, self._address.port, limit=_CHUNK_BYTES
                    )
                    self._line = _Line(*opened)
                return await self._line.exchange(request, body or b"")
        except (OSError, h11.ProtocolError, ValueError) as error:
            raise unreachable(error) from None

    def close(self) -> None:
        if self._line:
            self._line.writer.close()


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
