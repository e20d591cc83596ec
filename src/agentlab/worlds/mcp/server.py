"""The connection to a user's MCP server, which lasts as long as its trial and has our deadlines."""

import asyncio
import atexit
import logging
import re
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent import futures
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from agentlab.core.errors import HarnessFault, LabError, Stopped, first_cause
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.core.settings import environment
from agentlab.core.worlds import CalledOff
from agentlab.llm.network import tls
from agentlab.llm.providers import proxy_for
from agentlab.process.copies import SCRATCH_PREFIX, Copy
from agentlab.process.environment import (
    credentials_among,
    expand,
    passed_on,
    secrets_among,
    variables,
)
from agentlab.process.output import OutputBuffer, last_error_line, quotable
from agentlab.process.supervisor import Launch, running
from agentlab.worlds.mcp.piped import MAX_LINE_BYTES, Piped
from agentlab.worlds.mcp.setup import Setup, token_for

T = TypeVar("T")

LIFETIME_SECONDS = 3_900
"""A little longer than a grant, so that a trial which a person abandons leaves no server."""

_CLOSING_SECONDS = 15
_GOODBYE_SECONDS = 2
_CANCELLING_SECONDS = 0.5
_MARK = "AGENTLAB_SERVER"
_STAND_IN = Path("/a/case/has/no/folder")
"""Deep enough for the files that a case names with `..`."""
_MOST_TOOLS = 10_000
# The client's own names for a reply that it cannot read.
_GARBLED = (types.PARSE_ERROR, types.INVALID_REQUEST)
_REJECTED = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
# Some servers use those codes for a result that fails its schema, after the tool has run.
_OF_OUTPUT = re.compile("output|result|structured", re.IGNORECASE)
_NO_HANDSHAKE = (types.UNSUPPORTED_PROTOCOL_VERSION, types.METHOD_NOT_FOUND)

# It logs a traceback for each failure that it also raises.
logging.getLogger("mcp.client").setLevel(logging.CRITICAL)


class Server:
    """The SDK is asynchronous and tools are not, so each connection has a thread of its own."""

    def __init__(
        self, key: str, setup: Setup, sources: Mapping[str, str], called_off: CalledOff | None
    ) -> None:
        self._key, self._setup, self._sources = key, setup, sources
        self._passed, self._token = passed_on(setup.env), token_for(setup)
        token = secrets_among({"TOKEN": self._token})
        self.redactor = Redactor([*token, *secrets_among(self._passed)])
        """For what is saved."""
        self.credentials = Redactor(
            [*token, *credentials_among(self._passed).values()], patterns=False
        )
        """For what the agent is shown: only the credentials that the lab gave the server go."""
        self._called_off = called_off or futures.Future()
        self._client: futures.Future[Client] = futures.Future()
        self._closed: futures.Future[None] = futures.Future()
        self._piped = Piped()
        self._refused: int | None = None
        """The HTTP status with which the last request was turned away."""
        self._loop = asyncio.new_event_loop()
        self._life = self._loop.create_task(self._live())
        threading.Thread(target=self._run, name="mcp-server", daemon=True).start()
        atexit.register(self.close)

    def list_tools(self, wanted: Sequence[str]) -> dict[str, types.Tool]:
        """By name. Pages are read until the wanted tools are found, or there is no next one."""

        async def pages(client: Client) -> dict[str, types.Tool]:
            found: dict[str, types.Tool] = {}
            cursor, used = None, set[str | None]()
            # A cursor is opaque, so an empty one is a cursor too. Only a missing one ends the list.
            while cursor not in used and len(found) < _MOST_TOOLS and set(wanted) - set(found):
                used.add(cursor)
                page = await client.list_tools(cursor=cursor)
                found |= {tool.name: tool for tool in page.tools}
                cursor = page.next_cursor
            return found

        return self._ask("tools/list", pages, "start_timeout")

    def call(self, name: str, arguments: Json) -> tuple[types.CallToolResult, bool]:
        """The result, and whether the server rejected the request without running the tool.

        Some servers give a tool's error as the protocol's. An agent would see that one too.
        """

        async def once(client: Client) -> tuple[types.CallToolResult, bool]:
            try:
                return await client.call_tool(name, arguments), False
            except MCPError as error:
                cut_off = isinstance(error, ConnectionClosedError)
                if cut_off or self._refused or error.code in _GARBLED:
                    raise
                said = types.TextContent(text=error.message)
                result = types.CallToolResult(
                    content=[said], structured_content=error.data, is_error=True
                )
                return result, error.code in _REJECTED and not _OF_OUTPUT.search(error.message)

        return self._ask(name, once, "timeout")

    def close(self) -> None:
        atexit.unregister(self.close)
        with suppress(RuntimeError):  # The loop has closed already.
            self._loop.call_soon_threadsafe(self._cancel_once)
        futures.wait([self._closed], _CLOSING_SECONDS)

    def _cancel_once(self) -> None:
        if not self._life.cancelling():
            self._life.cancel()

    def _ask(self, what: str, work: Callable[[Client], Awaitable[T]], deadline: str) -> T:
        async def ask() -> T:
            return await work(client)

        client = self._await(self._client, "start", "start_timeout")
        if self._closed.done():
            raise self._fault(f"has gone, and cannot answer {what}")
        answer = asyncio.run_coroutine_threadsafe(ask(), self._loop)
        return self._await(answer, f"answer {what}", deadline)

    def _await(self, result: futures.Future[T], purpose: str, deadline: str) -> T:
        seconds = getattr(self._setup, deadline)
        either: list[futures.Future[Any]] = [result, self._closed, self._called_off]
        done, _ = futures.wait(either, seconds, futures.FIRST_COMPLETED)
        error = result.exception() if result in done and not result.cancelled() else None
        if result in done and not (error or result.cancelled()):
            return result.result()
        if result is not self._client and result.cancel() and not self._closed.done():
            # The SDK now tells the server to stop. That must go out before the connection closes.
            futures.wait([self._closed], _CANCELLING_SECONDS)
        # Whatever it does from here on, no receipt would tell of it.
        self.close()
        if self._called_off in done:
            raise Stopped("cancelled", f"Cancelled while waiting for the MCP server to {purpose}.")
        if not done:
            advice = f"If it is only slow, raise `{deadline}` in [setup]."
            raise self._fault(f"did not {purpose} within {seconds:g} s", advice)
        ended = self._closed.exception() if self._closed.done() else None
        cause = first_cause(error or ended or ConnectionError("it has gone"))
        if isinstance(cause, LabError):
            raise cause
        what = f"failed to {purpose} ({self._reason(cause)})"
        if self._setup.command and result is self._client:
            advice = "Try it by hand. If it lacks a file of yours, list that under `files`."
            raise self._fault(what, advice)
        raise self._fault(what)

    def _reason(self, cause: BaseException) -> str:
        if self._refused:
            return f"HTTP {self._refused}"
        if self._piped.stdout.overflowed:
            return f"it printed a line of over {MAX_LINE_BYTES >> 20} MiB"
        if self._setup.command and isinstance(cause, ConnectionClosedError):
            return "it exited"
        return self._brief(" ".join(str(cause).split())).rstrip(".") or type(cause).__name__

    def _fault(self, what: str, advice: str = "Try the server by hand.") -> HarnessFault:
        junk = self._quote(self._piped.stdout, "It printed this, which is not MCP")
        said = junk + self._quote(self._piped.stderr, "Its last words on stderr")
        return HarnessFault("server_failed", f"The case's MCP server {what}.{said}", advice)

    def _quote(self, output: OutputBuffer, label: str) -> str:
        last = last_error_line(output.saved(self.redactor).text)
        return f" {label}: “{self._brief(last)}”." if last else ""

    def _brief(self, text: str) -> str:
        return quotable(self.redactor.text(text))

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.get_loop().run_until_complete(self._life)
        except BaseException as error:
            self._closed.set_exception(error)
        else:
            self._closed.set_result(None)

    async def _live(self) -> None:
        setup = self._setup
        async with AsyncExitStack() as stack:
            # A new folder with the case's files, so that no trial meets what another left.
            scratch = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True)
            copy = Copy(Path(stack.enter_context(scratch)).resolve(), _STAND_IN, self._sources)
            copy.write()
            for key, words in setup.commands.items():
                if key != "command":
                    await self._run_first(key, self._launch(words, copy))
            if setup.command:
                client = await self._start(self._launch(setup.command, copy), stack)
            else:
                client = await stack.enter_async_context(_client(self._by_address(), "auto"))
            self._client.set_result(client)
            await asyncio.sleep(LIFETIME_SECONDS)

    async def _start(self, launch: Launch, stack: AsyncExitStack) -> Client:
        """The handshake comes first: many servers exit or stay silent on any other greeting."""
        try:
            return await stack.enter_async_context(_client(self._piped.open(launch), "legacy"))
        except Exception as error:
            cause = first_cause(error)
            if not (isinstance(cause, MCPError) and cause.code in _NO_HANDSHAKE):
                raise
        self._piped = Piped()
        return await stack.enter_async_context(_client(self._piped.open(launch), "auto"))

    def _launch(self, words: Sequence[str], copy: Copy) -> Launch:
        told = {**variables(self._passed), _MARK: self._key}
        return Launch(expand(words), copy.folder, told, _MARK, copy.root)

    async def _run_first(self, key: str, launch: Launch) -> None:
        stderr = OutputBuffer()
        async with running(launch, OutputBuffer(), stderr) as process:
            await process.exited.wait()
        if process.status != 0:
            said = self._quote(stderr, "Its last words on stderr")
            raise HarnessFault(
                "server_failed", f"The case's `{key}` exited with {process.status}.{said}"
            )

    @asynccontextmanager
    async def _by_address(self) -> AsyncIterator[Any]:
        async def hurry(request: httpx2.Request) -> None:
            """Every other request has our deadline. A server that hangs would sit on this one."""
            if request.method == "DELETE":
                request.extensions["timeout"] = httpx2.Timeout(_GOODBYE_SECONDS).as_dict()

        async def note(response: httpx2.Response) -> None:
            """The client passes these on as if a tool had failed. With 400, one has."""
            # Once calls overlap, one that is served must not clear another's refusal.
            if response.request.method == "POST" and not (self._refused and self._client.done()):
                self._refused = response.status_code if response.status_code > 400 else None

        url = self._setup.url or ""
        http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {self._token}"} if self._token else {},
            event_hooks={"request": [hurry], "response": [note]},
            timeout=None,
            trust_env=False,
            proxy=proxy_for(url, environment()),
            verify=tls(),
        )
        async with http, streamable_http_client(url, http_client=http) as streams:
            yield streams


def _client(transport: Any, mode: str) -> Client:
    return Client(transport, mode=mode, validate_tool_results=False, cache=None)
