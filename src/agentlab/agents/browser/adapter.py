"""The interface that an app's adapter implements, and the session that the lab gives it."""

import asyncio
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike, environ
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

from playwright.async_api import Page

from agentlab.process.output import last_error_line

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_EVERY_INTERFACE = re.compile(r"(?<=://)(?:0\.0\.0\.0|\[::\])(?=:)")
_ADDRESS = re.compile(
    r"""https?://(?:127\.0\.0\.1|localhost|\[::1\]):\d+\S*?(?=[.,]?[\s\x1b)>"'])"""
)


@dataclass(frozen=True)
class Server:
    """An app that is up, and the address that it printed."""

    url: str
    process: asyncio.subprocess.Process
    _copying: asyncio.Task[None]

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self.process.terminate()
        await self.process.wait()


@dataclass(frozen=True)
class Session:
    """The browser page, the folder and the model settings that an adapter gets for one run."""

    page: Page
    home: Path
    """An empty folder for all that the app keeps. It is also `$HOME`, and is deleted afterwards."""
    model: str | None
    """The `model` of the agent's [app] table."""
    model_url: str | None
    """The tap's address, if the agent's file has a [tap]."""
    live: bool
    """Whether the run is declared live, so that the app must use a real model."""
    servers: list[Server] = field(default_factory=list, repr=False)

    async def serve(
        self, *command: str | PathLike[str], env: Mapping[str, str] | None = None
    ) -> Server:
        """Start a program, and wait until it prints a loopback address. Its output is saved."""
        process = await asyncio.create_subprocess_exec(
            *command,
            env={**environ, **(env or {})},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        assert process.stdout
        printed = ""
        while not (address := self._address_in(printed)):
            if not (chunk := await _pass_on(process.stdout)):
                status, said = await process.wait(), last_error_line(printed) or "nothing"
                raise ChildProcessError(f"the app exited with status {status}, and said: {said}")
            printed = printed[-4096:] + chunk.decode(errors="replace")
        server = Server(address, process, asyncio.create_task(_pass_all_on(process.stdout)))
        self.servers.append(server)
        return server

    def _address_in(self, printed: str) -> str | None:
        """Find the app's own address in its output, which may give its model's address first."""
        tap = urlsplit(self.model_url or "").netloc
        printed = _EVERY_INTERFACE.sub("localhost", _COLOUR.sub("", printed))
        return next((url for url in _ADDRESS.findall(printed) if urlsplit(url).netloc != tap), None)


class Adapter(Protocol):
    """Drives one app. An adapter is made with no arguments, and needs no base class."""

    async def start(self, session: Session) -> None:
        """Start the app, and leave the page ready for an upload."""

    async def upload(self, name: str, content: bytes) -> None: ...

    async def send(self, task: str) -> None: ...

    async def wait_until_quiet(self) -> str | None:
        """Return once the app has finished, with its reply if it should be in the transcript."""

    async def read_file(self, name: str) -> bytes | str | None:
        """Return the content of one of the app's files, or None if it has no such file."""

    async def reload(self) -> None: ...

    async def read_preview(self, name: str) -> str | None:
        """Open the file's preview and return the text on screen. None if it offers none."""

    async def stop(self) -> None: ...


METHODS = tuple(name for name in vars(Adapter) if not name.startswith("_"))


async def _pass_on(output: asyncio.StreamReader) -> bytes:
    chunk = await output.read(64 * 1024)
    sys.stdout.buffer.write(chunk)
    sys.stdout.buffer.flush()
    return chunk


async def _pass_all_on(output: asyncio.StreamReader) -> None:
    while await _pass_on(output):
        continue
