"""The lab's end of a sandbox's connections, each of which leads to the one listener."""

import asyncio
from contextlib import suppress

from agentlab.sandbox.warden import CHUNK, SENT, frame

MAX_CONNECTIONS = 128
"""So that one program cannot use up the worker's file descriptors."""


class Relay:
    def __init__(self, port: int | None, line: asyncio.StreamWriter) -> None:
        self._port, self._line = port, line
        self._open: dict[int, asyncio.StreamWriter] = {}
        self._returning: set[asyncio.Task[None]] = set()
        self._closed = False

    async def open(self, number: int) -> None:
        if self._closed:
            return
        if self._port and len(self._open) < MAX_CONNECTIONS:
            reader, self._open[number] = await asyncio.open_connection("127.0.0.1", self._port)
            task = asyncio.create_task(self._return(number, reader))
            self._returning.add(task)
            task.add_done_callback(self._returning.discard)
        else:
            self._line.write(frame(SENT, number))

    async def send(self, number: int, data: bytes) -> None:
        if writer := self._open.get(number):
            with suppress(OSError):
                writer.write(data) if data else writer.write_eof()
                await writer.drain()

    def close(self) -> None:
        self._closed = True
        for writer in self._open.values():
            writer.transport.abort()
        self._open.clear()

    async def _return(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while (data := await reader.read(CHUNK)) and not self._closed:
                self._line.write(frame(SENT, number, data))
                await self._line.drain()
        if writer := self._open.pop(number, None):
            writer.close()
        if not self._closed:
            self._line.write(frame(SENT, number))
