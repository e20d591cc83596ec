"""Carry MCP over a program's stdin and stdout.

The SDK's own transport would let a server outlive a lab that is killed, and fill its memory.
"""

import asyncio
import json
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from io import FileIO
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream
from mcp import types
from mcp.shared.message import SessionMessage

from agentlab.process.output import OutputBuffer
from agentlab.process.supervisor import Launch, Process, running

MAX_LINE_BYTES = 32 << 20

_EXIT_SECONDS = 1


class Stdout(OutputBuffer):
    """A server's stdout. It forwards MCP messages, and keeps other lines, such as a banner."""

    def __init__(self) -> None:
        super().__init__()
        self.sink, self.messages = anyio.create_memory_object_stream[SessionMessage](math.inf)
        self.overflowed = False
        self._line = bytearray()

    def add(self, chunk: bytes) -> None:
        if self.overflowed:
            return
        *ended, rest = chunk.split(b"\n")
        for end in ended:
            self._forward(bytes(self._line + end))
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_LINE_BYTES:
            self.overflowed = True
            self.sink.close()

    def _forward(self, line: bytes) -> None:
        try:
            # Pydantic's parser refuses a lone surrogate, which JavaScript leaves when it cuts text.
            parsed = json.loads(line.decode("utf-8-sig", errors="replace"))
            message = types.jsonrpc_message_adapter.validate_python(parsed, by_name=False)
        except (ValueError, RecursionError):
            super().add(line + b"\n")
        else:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                self.sink.send_nowait(SessionMessage(message))


class Piped:
    def __init__(self) -> None:
        self.stdout, self.stderr = Stdout(), OutputBuffer()

    @asynccontextmanager
    async def open(self, launch: Launch) -> AsyncIterator[Any]:
        reading, writing = os.pipe()
        outbox, requests = anyio.create_memory_object_stream[SessionMessage]()
        # The read end stays open here too, so that a write to a dead server raises nothing.
        with (
            FileIO(reading),
            FileIO(writing, "w") as pipe,
            outbox,
            requests,
            closing(self.stdout.sink),
        ):
            async with running(launch, self.stdout, self.stderr, reading) as process:
                feeding = asyncio.create_task(_feed(requests, pipe))
                tasks = [feeding, asyncio.create_task(self._watch(process))]
                try:
                    yield self.stdout.messages, outbox
                finally:
                    for task in tasks:
                        task.cancel()
                    await asyncio.wait(tasks)
                    # Closing its input is how the protocol asks a server to exit.
                    pipe.close()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(process.exited.wait(), _EXIT_SECONDS)

    async def _watch(self, process: Process) -> None:
        await process.exited.wait()
        with suppress(TimeoutError):  # A child of its own may hold its output open.
            await asyncio.wait_for(process.drained.wait(), _EXIT_SECONDS)
        self.stdout.sink.close()


async def _feed(requests: MemoryObjectReceiveStream[SessionMessage], pipe: FileIO) -> None:
    os.set_blocking(pipe.fileno(), False)
    async for request in requests:
        line = request.message.model_dump_json(by_alias=True, exclude_unset=True)
        unsent = memoryview(f"{line}\n".encode())
        while unsent := unsent[pipe.write(unsent) or 0 :]:
            await anyio.wait_writable(pipe)
