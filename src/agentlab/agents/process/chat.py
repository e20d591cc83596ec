"""Send a running program one message at a time, on its stdin or over HTTP, and get its replies."""

import asyncio
import os
import re
import subprocess
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2

from agentlab.agents.process.prose import plain
from agentlab.core.agents import ChatRequest
from agentlab.core.canonical import compact
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json
from agentlab.llm.network import http_transport
from agentlab.process.services import HOST, accepts_connections, free_ports

Ask = Callable[[str], Awaitable[str]]

CHAT_ERROR = "chat_error"
MAX_REPLY_BYTES = 256 * 1024

_OPENAI = ChatRequest(
    path="/v1/chat/completions",
    body={"model": "agent", "messages": "{messages}"},
    reply="choices.0.message.content",
)


class StdioChat:
    """One message a line in, and one reply a line out."""

    port = None

    def __init__(self) -> None:
        self.stdin, sink = os.pipe()
        self._sink = os.fdopen(sink, "wb", buffering=0)
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._unfinished = b""

    def printed(self, chunk: bytes) -> None:
        *lines, rest = (self._unfinished + chunk).split(b"\n")
        self._unfinished = rest[:MAX_REPLY_BYTES]
        for line in lines:
            if (
                text := plain(line[:MAX_REPLY_BYTES].decode(errors="replace"))
            ) and self._lines.qsize() < 100:
                self._lines.put_nowait(text)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Ask]:
        """Its stdin is closed at the end of the block."""
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_write_pipe(asyncio.Protocol, self._sink)

        async def ask(message: str) -> str:
            while not self._lines.empty():  # More lines of the last reply are no answer to this.
                self._lines.get_nowait()
            pipe.write(" ".join(message.splitlines()).encode(errors="replace") + b"\n")
            return await self._lines.get()

        try:
            yield ask
        finally:
            pipe.close()

    def close(self) -> None:
        os.close(self.stdin)
        self._sink.close()


class HttpChat:
    """An agent that listens at a port of its own, and takes each message by POST."""

    stdin = subprocess.DEVNULL

    def __init__(self, request: ChatRequest) -> None:
        self.port = free_ports(["agent"])["agent"]
        self._request, self._id = request, uuid.uuid4().hex
        self._history: list[Json] = []

    def printed(self, chunk: bytes) -> None:
        pass

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Ask]:
        while not await asyncio.to_thread(accepts_connections, self.port):
            await asyncio.sleep(0.05)
        options: Json = {
            "transport": http_transport(keep_alive=False),
            "timeout": None,
            "trust_env": False,
        }
        async with httpx2.AsyncClient(base_url=f"http://{HOST}:{self.port}", **options) as http:
            yield lambda message: self._ask(http, message)

    def close(self) -> None:
        pass

    async def _ask(self, http: httpx2.AsyncClient, message: str) -> str:
        self._history.append({"role": "user", "content": message})
        path = self._request.path.replace("{conversation}", self._id)
        body = compact(self._filled(self._request.body, message))
        try:
            response = await http.post(
                path, content=body, headers={"Content-Type": "application/json"}
            )
        except httpx2.HTTPError:
            raise AgentFailure(CHAT_ERROR, "The agent hung up on a message.") from None
        if not response.is_success:
            raise AgentFailure(
                CHAT_ERROR, f"The agent answered a message with status {response.status_code}."
            )
        self._history.append({"role": "assistant", "content": (text := self._reply_in(response))})
        return text

    def _reply_in(self, response: httpx2.Response) -> str:
        with suppress(ValueError, LookupError, TypeError):
            found: Any = response.json() if self._request.reply else response.text
            for name in filter(None, self._request.reply.split(".")):
                found = found[int(name) if isinstance(found, list) else name]
            if isinstance(found, str) and found.strip():
                return found.strip()[:MAX_REPLY_BYTES]
        where = f" at `{self._request.reply}`" if self._request.reply else ""
        raise AgentFailure(CHAT_ERROR, f"The agent's reply has no text{where}.")

    def _filled(self, part: Any, message: str) -> Any:
        if isinstance(part, dict):
            return {name: self._filled(each, message) for name, each in part.items()}
        if isinstance(part, list):
            return [self._filled(each, message) for each in part]
        if part == "{messages}":
            return self._history
        values = {"{message}": message, "{conversation}": self._id}
        return (
            re.sub(r"\{\w+\}", lambda found: values.get(found[0], found[0]), part)
            if isinstance(part, str)
            else part
        )


Chat = StdioChat | HttpChat


def chat_for(how: str | ChatRequest) -> Chat:
    if isinstance(how, ChatRequest):
        return HttpChat(how)
    return StdioChat() if how == "stdio" else HttpChat(_OPENAI)
