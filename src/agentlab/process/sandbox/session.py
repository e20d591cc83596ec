"""Run a program in a sandbox and relay its connections. All of it ends with the run."""

import asyncio
import json
import os
import socket
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.process.output import Kept
from agentlab.process.sandbox import sandbox_init as warden
from agentlab.process.sandbox.choice import find_sandbox
from agentlab.process.sandbox.sandbox_init import CHUNK, SENT, frame
from agentlab.process.sandbox.spec import (
    DATA,
    SANDBOX_FAILED,
    SCRATCH,
    Entry,
    SandboxSpec,
    check_not_hidden,
    reason_in,
)
from agentlab.process.start_checks import CANNOT_START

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


_START_SECONDS = 60
_END_SECONDS = warden.GRACE_SECONDS + 8


class Confined:
    """A program in a sandbox, as the sandbox's first process reports it."""

    def __init__(self, stdout: Kept, stderr: Kept) -> None:
        self.exited = asyncio.Event()
        self.status: int | None = None
        """Negative for a signal. It stays None if the program had to be ended."""
        self.started = asyncio.get_running_loop().create_future()
        self.refusal: str | None = None
        self.ending = False
        self.returned = bytearray()
        """An errand's report and workspace."""
        self._kept = {1: stdout, 2: stderr}

    async def follow(self, line: asyncio.StreamReader, relay: Relay) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                kind, number, size = warden.HEADER.unpack(
                    await line.readexactly(warden.HEADER.size)
                )
                if size > warden.CHUNK:
                    break
                await self._hear(kind, number, await line.readexactly(size), relay)
        self.exited.set()

    async def _hear(self, kind: int, number: int, data: bytes, relay: Relay) -> None:
        match kind:
            case warden.STARTED:
                self.started.set_result(None)
            case warden.UNSTARTABLE:
                self.refusal = data.decode()
            case warden.PRINTED:
                self._kept[number].add(data)
            case warden.RETURNED:
                self.returned += data
            case warden.OPENED:
                await relay.open(number)
            case warden.SENT:
                await relay.send(number, data)
            case warden.EXITED if not self.ending:
                self.status = int(data)
                self.exited.set()


@asynccontextmanager
async def confined(cell: SandboxSpec, stdout: Kept, stderr: Kept) -> AsyncIterator[Confined]:
    """Run a program in a sandbox for the length of the block.

    Whatever goes wrong with the sandbox itself is a harness fault.
    """
    program = Confined(stdout, stderr)
    try:
        entry, contents = await asyncio.to_thread(_prepare, cell)
        async with _opened(entry, cell.port, program) as (line, following):
            line.write(_orders(cell, entry, contents))
            await asyncio.wait(
                [program.started, following],
                timeout=_START_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if program.refusal:
                raise _unstartable(cell, program.refusal)
            if not program.started.done():
                raise _Lost("did not start")
            yield program
            if program.exited.is_set() and program.status is None:
                raise _Lost("ended while the agent ran")
    except asyncio.CancelledError:
        if program.started.done():
            raise
        # The run's time may have passed, and the agent has had none of it.
        raise HarnessFault(SANDBOX_FAILED, "The sandbox had not started yet.") from None


class OutOfMemory(Exception):
    """The code filled its container so fast that the kernel killed the supervisor too."""


class _Lost(Exception):
    """The sandbox is gone. Why is known only once its own program has exited."""


@asynccontextmanager
async def _opened(
    entry: Entry, port: int | None, program: Confined
) -> AsyncIterator[tuple[asyncio.StreamWriter, asyncio.Task[None]]]:
    ours, theirs = socket.socketpair()
    with theirs:
        reader, line = await asyncio.open_unix_connection(sock=ours)
        try:
            process = subprocess.Popen(
                entry.opening,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                pass_fds=[file.fileno() for file in entry.inherited],
                start_new_session=True,
            )
        except OSError as error:
            line.close()
            raise _failed("did not start", str(error.strerror)) from None
        finally:
            for file in entry.inherited:
                file.close()
    relay, lost, said = Relay(port, line), None, bytearray()
    following = asyncio.create_task(program.follow(reader, relay))

    async def end() -> None:
        program.ending = True
        relay.close()
        with suppress(OSError):
            line.write_eof()
        await asyncio.wait([following], timeout=_END_SECONDS)
        following.cancel()
        line.transport.abort()
        said.extend(await asyncio.to_thread(_reap, process, entry))

    try:
        yield line, following
    except _Lost as error:
        lost = error
    finally:
        await shield_from_cancel(end())
    if lost:
        if await asyncio.to_thread(_output, entry.autopsy if program.started.done() else ()):
            raise OutOfMemory
        raise _failed(str(lost), reason_in(bytes(said)))


def _prepare(cell: SandboxSpec) -> tuple[Entry, dict[Path, bytes]]:
    check_not_hidden([cell.original / name for name in cell.files], cell.hidden)
    try:
        sandbox = find_sandbox()
    except BadInput as error:
        # Admission found one, so this is another machine, or one that has changed.
        raise HarnessFault(error.code, error.message, error.next_step) from None
    contents = cell.contents()
    entry = sandbox.entry(cell)
    return entry, {**contents, **entry.contents}


def _orders(cell: SandboxSpec, entry: Entry, contents: dict[Path, bytes]) -> bytes:
    """Encode the files and the run request for the sandbox's first process.

    The token travels here, and so is in no command line or container's settings.
    """
    named = ((os.fsencode(path), content) for path, content in contents.items())
    files = [warden.frame(warden.FILE, len(name), name + content) for name, content in named]
    order: dict[str, object] = {
        "command": entry.command,
        "interpreter": entry.interpreter,
        "variables": entry.variables,
        "folder": str(cell.folder),
        "port": cell.port,
    }
    if cell.room:
        order |= {"bounds": asdict(cell.room.bounds), "data": DATA, "scratch": SCRATCH}
        order |= {"user": entry.user, "most_processes": entry.most_processes}
    return b"".join([*files, warden.frame(warden.RUN, data=json.dumps(order).encode())])


def _reap(process: subprocess.Popen[bytes], entry: Entry) -> bytes:
    """Wait for bubblewrap or Docker to exit, killing it if need be, and return its stderr."""
    with process:
        try:
            said = process.communicate(timeout=warden.GRACE_SECONDS)[1]
        except subprocess.TimeoutExpired as error:
            process.kill()
            said = error.stderr or b""
    if process.returncode:
        _output(entry.removal)
    return said


def _output(command: Sequence[str]) -> bytes:
    """Return a command's stdout, or nothing if there is no command or it fails."""
    if not command:
        return b""
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=_END_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return b""


def _unstartable(cell: SandboxSpec, reason: str) -> LabError:
    return BadInput(
        CANNOT_START,
        f"{Path(cell.command[0]).name[:80]} cannot start in the sandbox: {reason}.",
        "It and its interpreter must be inside: see docs/reference/isolation.md.",
    )


def _failed(what: str, reason: str) -> LabError:
    """Build a sandbox fault. The reason may name paths, so only the terminal shows it."""
    advice = f"It said: {reason}. Run `agentlab doctor`." if reason else "Run `agentlab doctor`."
    return HarnessFault(SANDBOX_FAILED, f"The sandbox {what}.", advice)
