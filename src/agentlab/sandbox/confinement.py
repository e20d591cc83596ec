"""Running a cell in the sandbox, so that all of it ends with its run, or with the lab."""

import asyncio
import json
import os
import socket
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from agentlab.contracts.cancelling import whatever_happens
from agentlab.contracts.errors import BadInput, HarnessFault, LabError
from agentlab.sandbox import warden
from agentlab.sandbox.bounds import DATA, SCRATCH
from agentlab.sandbox.cells import SANDBOX_FAILED, Cell, Entry, check_not_hidden
from agentlab.sandbox.choice import find_sandbox
from agentlab.sandbox.output import Kept
from agentlab.sandbox.probing import reason_in
from agentlab.sandbox.relay import Relay
from agentlab.sandbox.starting import CANNOT_START

_START_SECONDS = 60
_END_SECONDS = warden.GRACE_SECONDS + 8


class Confined:
    """A program in a sandbox, as the warden reports it."""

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
async def confined(cell: Cell, stdout: Kept, stderr: Kept) -> AsyncIterator[Confined]:
    """Whatever goes wrong with the sandbox itself is a harness fault."""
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
    """The code filled its container so fast that the kernel ended the warden too."""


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
        await whatever_happens(end())
    if lost:
        if await asyncio.to_thread(_output, entry.autopsy if program.started.done() else ()):
            raise OutOfMemory
        raise _failed(str(lost), reason_in(bytes(said)))


def _prepare(cell: Cell) -> tuple[Entry, dict[Path, bytes]]:
    check_not_hidden([cell.original / name for name in cell.files], cell.hidden)
    try:
        sandbox = find_sandbox()
    except BadInput as error:
        # Admission found one, so this is another machine, or one that has changed.
        raise HarnessFault(error.code, error.message, error.next_step) from None
    contents = cell.contents()
    entry = sandbox.entry(cell)
    return entry, {**contents, **entry.contents}


def _orders(cell: Cell, entry: Entry, contents: dict[Path, bytes]) -> bytes:
    """The token travels here, and so is in no command line or container's settings."""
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
    """What the sandbox's own program said. It has ended by itself unless something is wrong."""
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
    """Nothing if there is no command, or if it fails."""
    if not command:
        return b""
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=_END_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return b""


def _unstartable(cell: Cell, reason: str) -> LabError:
    return BadInput(
        CANNOT_START,
        f"{Path(cell.command[0]).name[:80]} cannot start in the sandbox: {reason}.",
        "It and its interpreter must be inside: see docs/reference/isolation.md.",
    )


def _failed(what: str, reason: str) -> LabError:
    """The reason may name paths, so it is for the terminal alone."""
    advice = f"It said: {reason}. Run `agentlab doctor`." if reason else "Run `agentlab doctor`."
    return HarnessFault(SANDBOX_FAILED, f"The sandbox {what}.", advice)
