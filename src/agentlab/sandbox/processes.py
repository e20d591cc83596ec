"""Running a program so that it and all that it starts end with its run, or with the lab."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from agentlab.contracts.errors import BadInput
from agentlab.sandbox.output import Kept
from agentlab.sandbox.starting import CANNOT_START

GRACE_SECONDS = 2

# Its input closes when the lab dies, however that happens. A line first means all is cleaned up.
_WATCHDOG = 'read -r _ || { kill -s KILL -- "-$1"; [ -z "$2" ] || rm -rf -- "$2"; }'


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    folder: Path
    variables: Mapping[str, str]
    mark: str
    """The name of a variable whose value no other launch has, by which its strays are found."""
    scratch: Path | None = None
    """A folder to delete if the lab dies."""


class Process(asyncio.SubprocessProtocol):
    def __init__(self, stdout: Kept, stderr: Kept) -> None:
        self._kept = {1: stdout, 2: stderr}
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()
        self.status: int | None = None
        """Negative for a signal. It stays None if the program had to be ended."""

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self._kept[fd].add(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


@asynccontextmanager
async def running(launch: Launch, stdout: Kept, stderr: Kept) -> AsyncIterator[Process]:
    """In a session of its own, where a terminal's Ctrl+C does not reach, and with no input."""
    try:
        transport, process = await asyncio.get_running_loop().subprocess_exec(
            lambda: Process(stdout, stderr),
            *launch.command,
            cwd=launch.folder,
            env=launch.variables,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(
            CANNOT_START, f"The command cannot start: {reason}.", "Try it by hand, in its folder."
        ) from None
    leader = transport.get_pid()
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "watchdog", str(leader), launch.scratch or ""],
        env={"PATH": os.defpath},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    async def end() -> None:
        try:
            await _end(leader, launch, process)
        finally:
            transport.close()
            await asyncio.to_thread(watchdog.communicate, b"\n")

    try:
        yield process
    finally:
        process.status = transport.get_returncode()
        await whatever_happens(end())


async def whatever_happens(work: Coroutine[Any, Any, None]) -> None:
    """Finish clean-up even if the caller is cancelled meanwhile, and only then pass that on."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled:
        raise cancelled


async def _end(leader: int, launch: Launch, process: Process) -> None:
    strays = await asyncio.to_thread(_family, launch, None if process.exited.is_set() else leader)
    if not process.exited.is_set():
        _signal_group(leader, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.exited.wait(), GRACE_SECONDS)
        strays |= await asyncio.to_thread(_family, launch, None)
    _signal_group(leader, signal.SIGKILL)
    _kill(strays)
    with suppress(TimeoutError):
        await asyncio.wait_for(process.drained.wait(), GRACE_SECONDS)


def end_marked(launch: Launch) -> None:
    """For a program that something else started and has stopped: end what it left running."""
    _kill(_family(launch, None))


def _kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):  # psutil refuses an ID that has passed to another process.
            process.kill()


def _signal_group(leader: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)


def _family(launch: Launch, leader: int | None) -> set[psutil.Process]:
    """Those that left the group are still the leader's descendants, or still carry its mark."""
    family = set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid == leader or process.environ().get(launch.mark) == launch.variables[launch.mark]:
                family |= {process, *process.children(recursive=True)}
    return family
