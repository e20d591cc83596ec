"""The connection to a user's MCP server, which lasts as long as its trial and has our deadlines."""

import asyncio
import atexit
import logging
import os
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent import futures
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from agentlab.agents.model.providers import proxy_for
from agentlab.agents.model.transport import tls
from agentlab.contracts.errors import HarnessFault, LabError, first_cause
from agentlab.contracts.models import Json
from agentlab.contracts.redaction import Redactor
from agentlab.contracts.settings import environment
from agentlab.sandbox.copies import SCRATCH_PREFIX, Copy
from agentlab.sandbox.output import Kept
from agentlab.sandbox.processes import Launch, end_marked, running
from agentlab.sandbox.surroundings import expand, passed_on, secrets_among, variables
from agentlab.worlds.mcp.setup import Setup

T = TypeVar("T")

START_SECONDS = 60

_MARK = "AGENTLAB_SERVER"
_STAND_IN = Path("/a/case/has/no/folder")
"""Deep enough for the files that a case names with `..`."""
_MOST_TOOLS = 10_000
# What a server answers when the caller is at fault. Any other error is its own.
_CALLERS_MISTAKES = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)

# It logs a traceback for each stray line on a server's stdout. Real failures are raised.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


class Server:
    """The SDK is asynchronous and tools are not, so each connection has a thread of its own."""

    def __init__(self, key: str, setup: Setup, sources: Mapping[str, str]) -> None:
        self._key, self._setup, self._sources = key, setup, sources
        self._passed = passed_on(setup.env)
        self._token = passed_on([setup.token_env or ""]).get(setup.token_env or "", "").strip()
        self.redactor = Redactor([self._token, *secrets_among(self._passed)], patterns={})
        self._client: futures.Future[Client] = futures.Future()
        self._closed: futures.Future[None] = futures.Future()
        self._last_words = ""
        self._loop = asyncio.new_event_loop()
        self._life = self._loop.create_task(self._live())
        threading.Thread(target=self._run, name="mcp-server", daemon=True).start()
        atexit.register(self.close)

    def list_tools(self) -> list[types.Tool]:
        async def every_page(client: Client) -> list[types.Tool]:
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor and len(tools) < _MOST_TOOLS:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
            return tools

        return self._ask("tools/list", every_page)

    def call(self, name: str, arguments: Json) -> types.CallToolResult:
        async def once(client: Client) -> types.CallToolResult:
            try:
                return await client.call_tool(name, arguments)
            except MCPError as error:
                if error.code not in _CALLERS_MISTAKES:
                    raise
                said = types.TextContent(text=error.message)
                return types.CallToolResult(content=[said], is_error=True)

        return self._ask(name, once)

    def close(self) -> None:
        atexit.unregister(self.close)
        if not self._closed.done():
            with suppress(RuntimeError):  # The loop has just closed by itself.
                self._loop.call_soon_threadsafe(self._cancel_once)
            futures.wait([self._closed], START_SECONDS)

    def _cancel_once(self) -> None:
        if not self._life.cancelling():
            self._life.cancel()

    def _ask(self, what: str, work: Callable[[Client], Awaitable[T]]) -> T:
        async def ask() -> T:
            return await work(client)

        client = self._within(START_SECONDS, "start", self._client)
        if self._closed.done():
            raise self._fault(f"has gone, and cannot answer {what}")
        answer = asyncio.run_coroutine_threadsafe(ask(), self._loop)
        return self._within(self._setup.timeout, f"answer {what}", answer)

    def _within(self, seconds: float, purpose: str, result: futures.Future[T]) -> T:
        either: list[futures.Future[Any]] = [result, self._closed]
        done, _ = futures.wait(either, seconds, futures.FIRST_COMPLETED)
        error = result.exception() if result in done and not result.cancelled() else None
        if result in done and not (error or result.cancelled()):
            return result.result()
        # Whatever it does from here on, no receipt would tell of it.
        self.close()
        if not done:
            raise self._fault(f"did not {purpose} within {seconds:g} s")
        cause = first_cause(error or self._closed.exception() or ConnectionError("it has gone"))
        if isinstance(cause, LabError):
            raise HarnessFault("server_failed", cause.message, cause.next_step)
        reason = " ".join(str(cause).split())[:200].rstrip(".") or type(cause).__name__
        raise self._fault(f"failed to {purpose} ({reason})")

    def _fault(self, what: str) -> HarnessFault:
        message = f"The case's MCP server {what}.{self._last_words}"
        advice = "Try the server by hand. If it is only slow, raise `timeout` in [setup]."
        return HarnessFault("server_failed", self.redactor.text(message), advice)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.get_loop().run_until_complete(self._life)
        except BaseException as error:
            self._closed.set_exception(error)
        else:
            self._closed.set_result(None)

    async def _live(self) -> None:
        async with AsyncExitStack() as stack:
            setup = self._setup
            launch = await stack.enter_async_context(self._scratch())
            if setup.prepare:
                await self._prepare(replace(launch, command=expand(setup.prepare)))
            transport = self._by_command(launch) if setup.command else self._by_address()
            client = Client(transport, validate_tool_results=False, cache=None)
            self._client.set_result(await stack.enter_async_context(client))
            await asyncio.Future()

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Launch]:
        """A new folder with the case's files, so that no trial meets what another left."""
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True) as root:
            copy = Copy(Path(root).resolve(), _STAND_IN, self._sources)
            copy.write()
            told = {**variables(self._passed), _MARK: self._key}
            launch = Launch(expand(self._setup.command or ()), copy.folder, told, _MARK, copy.root)
            try:
                yield launch
            finally:
                end_marked(launch)

    async def _prepare(self, launch: Launch) -> None:
        stderr = Kept()
        async with running(launch, Kept(), stderr) as process:
            await process.exited.wait()
        if process.status != 0:
            said = self._last_line(stderr.saved(self.redactor).text, launch)
            raise HarnessFault(
                "server_failed", f"The case's `prepare` exited with {process.status}.{said}"
            )

    @asynccontextmanager
    async def _by_command(self, launch: Launch) -> AsyncIterator[Any]:
        program, *arguments = launch.command
        server = StdioServerParameters(
            command=program, args=arguments, env=dict(launch.variables), cwd=launch.folder
        )
        with tempfile.TemporaryFile("w+") as log:
            try:
                async with stdio_client(server, log) as streams:
                    yield streams
            finally:
                size = os.fstat(log.fileno()).st_size
                tail = os.pread(log.fileno(), 16_384, max(0, size - 16_384))
                printed = self.redactor.text(tail.decode(errors="replace"))
                self._last_words = self._last_line(printed, launch)

    @asynccontextmanager
    async def _by_address(self) -> AsyncIterator[Any]:
        url = self._setup.url or ""
        http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
            timeout=None,
            trust_env=False,
            proxy=proxy_for(url, environment()),
            verify=tls(),
        )
        async with http, streamable_http_client(url, http_client=http) as streams:
            yield streams

    @staticmethod
    def _last_line(printed: str, launch: Launch) -> str:
        last = printed.strip().rpartition("\n")[2].strip().replace(f"{launch.folder}/", "")
        return f" Its last line on stderr: {last[:300]}" if last else ""
