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
from agentlab.process.output import OutputBuffer
from agentlab.process.sandbox import sandbox_init
from agentlab.process.sandbox.choice import find_sandbox
from agentlab.process.sandbox.sandbox_init import CHUNK, SENT, frame
from agentlab.process.sandbox.spec import (
    DATA,
    SANDBOX_FAILED,
    SCRATCH,
    SandboxLaunch,
    SandboxSpec,
    check_not_hidden,
    reason_in,
)
from agentlab.process.start_checks import CANNOT_START

MAX_CONNECTIONS = 128
"""So that one program cannot use up the worker's file descriptors."""


class Relay:
    def __init__(self, port: int | None, channel: asyncio.StreamWriter) -> None:
        self._port, self._channel = port, channel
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
            self._channel.write(frame(SENT, number))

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
                self._channel.write(frame(SENT, number, data))
                await self._channel.drain()
        if writer := self._open.pop(number, None):
            writer.close()
        if not self._closed:
            self._channel.write(frame(SENT, number))


_START_SECONDS = 60
_END_SECONDS = sandbox_init.GRACE_SECONDS + 8


class SandboxedProcess:
    """A program in a sandbox, as the sandbox's first process reports it."""

    def __init__(self, stdout: OutputBuffer, stderr: OutputBuffer) -> None:
        self.exited = asyncio.Event()
        self.status: int | None = None
        """Negative for a signal. It stays None if the program had to be ended."""
        self.started = asyncio.get_running_loop().create_future()
        self.refusal: str | None = None
        self.ending = False
        self.returned = bytearray()
        """A script's report and workspace."""
        self._buffers = {1: stdout, 2: stderr}

    async def follow(self, channel: asyncio.StreamReader, relay: Relay) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                kind, number, size = sandbox_init.HEADER.unpack(
                    await channel.readexactly(sandbox_init.HEADER.size)
                )
                if size > sandbox_init.CHUNK:
                    break
                await self._handle_frame(kind, number, await channel.readexactly(size), relay)
        self.exited.set()

    async def _handle_frame(self, kind: int, number: int, data: bytes, relay: Relay) -> None:
        match kind:
            case sandbox_init.STARTED:
                self.started.set_result(None)
            case sandbox_init.UNSTARTABLE:
                self.refusal = data.decode()
            case sandbox_init.PRINTED:
                self._buffers[number].add(data)
            case sandbox_init.RETURNED:
                self.returned += data
            case sandbox_init.OPENED:
                await relay.open(number)
            case sandbox_init.SENT:
                await relay.send(number, data)
            case sandbox_init.EXITED if not self.ending:
                self.status = int(data)
                self.exited.set()


@asynccontextmanager
async def sandboxed(
    spec: SandboxSpec, stdout: OutputBuffer, stderr: OutputBuffer
) -> AsyncIterator[SandboxedProcess]:
    """Run a program in a sandbox for the length of the block.

    Whatever goes wrong with the sandbox itself is a harness fault.
    """
    program = SandboxedProcess(stdout, stderr)
    try:
        launch, contents = await asyncio.to_thread(_prepare, spec)
        async with _opened(launch, spec.port, program) as (channel, following):
            channel.write(_start_frames(spec, launch, contents))
            await asyncio.wait(
                [program.started, following],
                timeout=_START_SECONDS,
                return_when=asyncio.FIRST_COMPLETED,
            )
            if program.refusal:
                raise _unstartable(spec, program.refusal)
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
    launch: SandboxLaunch, port: int | None, program: SandboxedProcess
) -> AsyncIterator[tuple[asyncio.StreamWriter, asyncio.Task[None]]]:
    ours, theirs = socket.socketpair()
    with theirs:
        reader, channel = await asyncio.open_unix_connection(sock=ours)
        try:
            process = subprocess.Popen(
                launch.start_command,
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                pass_fds=[file.fileno() for file in launch.inherited],
                start_new_session=True,
            )
        except OSError as error:
            channel.close()
            raise _failed("did not start", str(error.strerror)) from None
        finally:
            for file in launch.inherited:
                file.close()
    relay, lost, stderr = Relay(port, channel), None, bytearray()
    following = asyncio.create_task(program.follow(reader, relay))

    async def end() -> None:
        program.ending = True
        relay.close()
        with suppress(OSError):
            channel.write_eof()
        await asyncio.wait([following], timeout=_END_SECONDS)
        following.cancel()
        channel.transport.abort()
        stderr.extend(await asyncio.to_thread(_reap, process, launch))

    try:
        yield channel, following
    except _Lost as error:
        lost = error
    finally:
        await shield_from_cancel(end())
    if lost:
        if await asyncio.to_thread(_output, launch.oom_check if program.started.done() else ()):
            raise OutOfMemory
        raise _failed(str(lost), reason_in(bytes(stderr)))


def _prepare(spec: SandboxSpec) -> tuple[SandboxLaunch, dict[Path, bytes]]:
    check_not_hidden([spec.original / name for name in spec.files], spec.hidden)
    try:
        sandbox = find_sandbox()
    except BadInput as error:
        # Admission found one, so this is another machine, or one that has changed.
        raise HarnessFault(error.code, error.message, error.next_step) from None
    contents = spec.contents()
    launch = sandbox.launch(spec)
    return launch, {**contents, **launch.contents}


def _start_frames(spec: SandboxSpec, launch: SandboxLaunch, contents: dict[Path, bytes]) -> bytes:
    """Encode the files and the run request for the sandbox's first process.

    The token travels here, and so is in no command line or container's settings.
    """
    named = ((os.fsencode(path), content) for path, content in contents.items())
    files = [
        sandbox_init.frame(sandbox_init.FILE, len(name), name + content) for name, content in named
    ]
    request: dict[str, object] = {
        "command": launch.command,
        "interpreter": launch.interpreter,
        "variables": launch.variables,
        "folder": str(spec.folder),
        "port": spec.port,
    }
    if spec.script:
        request |= {"bounds": asdict(spec.script.bounds), "data": DATA, "scratch": SCRATCH}
        request |= {"user": launch.user, "most_processes": launch.most_processes}
    return b"".join(
        [*files, sandbox_init.frame(sandbox_init.RUN, data=json.dumps(request).encode())]
    )


def _reap(process: subprocess.Popen[bytes], launch: SandboxLaunch) -> bytes:
    """Wait for bubblewrap or Docker to exit, killing it if need be, and return its stderr."""
    with process:
        try:
            stderr = process.communicate(timeout=sandbox_init.GRACE_SECONDS)[1]
        except subprocess.TimeoutExpired as error:
            process.kill()
            stderr = error.stderr or b""
    if process.returncode:
        _output(launch.remove_command)
    return stderr


def _output(command: Sequence[str]) -> bytes:
    """Return a command's stdout, or nothing if there is no command or it fails."""
    if not command:
        return b""
    try:
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=_END_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return b""


def _unstartable(spec: SandboxSpec, reason: str) -> LabError:
    return BadInput(
        CANNOT_START,
        f"{Path(spec.command[0]).name[:80]} cannot start in the sandbox: {reason}.",
        "It and its interpreter must be inside: see docs/reference/isolation.md.",
    )


def _failed(what: str, reason: str) -> LabError:
    """Build a sandbox fault. The reason may name paths, so only the terminal shows it."""
    advice = f"It said: {reason}. Run `agentlab doctor`." if reason else "Run `agentlab doctor`."
    return HarnessFault(SANDBOX_FAILED, f"The sandbox {what}.", advice)
