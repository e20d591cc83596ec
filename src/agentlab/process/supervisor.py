"""Running a program so that it and all that it starts end with its run, or with the lab."""

import asyncio
import errno
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.process.hidden_paths import check_report, hiding_command
from agentlab.process.orphans import Family
from agentlab.process.output import Kept
from agentlab.process.start_checks import CANNOT_START

GRACE_SECONDS = 2

# Its input closes when the lab dies, however that happens. The first line is the program's ID, if
# the lab lived to tell it, and a second means that all is cleaned up.
_WATCHDOG = """
read -r leader
read -r _ && exit
"$1" -P -m agentlab.process.orphans "$2" $leader
[ -z "$leader" ] || kill -s KILL -- "-$leader"
[ -z "$3" ] || rm -rf -- "$3"
"""
_MACHINE_IS_FULL = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


@dataclass(frozen=True)
class Launch:
    command: Sequence[str]
    folder: Path
    variables: Mapping[str, str]
    mark: str
    """The name of a variable whose value no other launch has, by which its strays are found."""
    scratch: Path | None = None
    """A folder to delete if the lab dies."""
    hidden: Sequence[Path] = ()
    """Paths that it must not see."""

    def family(self, leader: int) -> Family:
        return Family(leader, self.mark, self.variables[self.mark])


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
async def running(
    launch: Launch, stdout: Kept, stderr: Kept, stdin: int = subprocess.DEVNULL
) -> AsyncIterator[Process]:
    """In a session of its own, where a terminal's Ctrl+C does not reach."""
    process, transport = Process(stdout, stderr), None

    async def start() -> None:
        nonlocal transport
        source, sink = os.pipe()
        with os.fdopen(source, "rb") as report:
            command, hidden = launch.command, launch.hidden
            with os.fdopen(sink, "wb"):
                transport, _ = await asyncio.get_running_loop().subprocess_exec(
                    lambda: process,
                    *(hiding_command(command, hidden, sink) if hidden else command),
                    cwd=launch.folder,
                    env=launch.variables,
                    stdin=stdin,
                    start_new_session=True,
                    pass_fds=[sink] if hidden else [],
                )
            name_leader(transport.get_pid())
            check_report(await asyncio.to_thread(report.read))

    async with _watched(launch) as name_leader:
        try:
            try:
                # Cancelled here, asyncio would kill the program alone, and wait for its children.
                await shield_from_cancel(start())
            except (OSError, ValueError) as error:
                raise _not_started(error) from None
            yield process
        finally:
            if transport:
                process.status = transport.get_returncode()
                with closing(transport):
                    await shield_from_cancel(_end(transport.get_pid(), launch, process))


def _not_started(error: OSError | ValueError) -> LabError:
    reason = getattr(error, "strerror", None) or error
    if getattr(error, "errno", None) in _MACHINE_IS_FULL:
        return HarnessFault(
            "no_process", f"This machine can start no process: {reason}.", "Lower --concurrency."
        )
    return BadInput(
        CANNOT_START, f"The command cannot start: {reason}.", "Try it by hand, in its folder."
    )


@asynccontextmanager
async def _watched(launch: Launch) -> AsyncIterator[Callable[[int], None]]:
    """The watchdog is posted first, so that the program is never without one."""
    arguments = [sys.executable, launch.mark, str(launch.scratch or "")]
    try:
        watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, "watchdog", *arguments],
            # The mark's value may be a secret, so it is kept off the command line.
            env={"PATH": os.defpath, "MARKED": launch.variables[launch.mark]},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        raise _not_started(error) from None

    def name_leader(leader: int) -> None:
        assert watchdog.stdin
        os.write(watchdog.stdin.fileno(), b"%d\n" % leader)

    try:
        yield name_leader
    finally:
        await shield_from_cancel(asyncio.to_thread(watchdog.communicate, b"\n\n"))


async def _end(leader: int, launch: Launch, process: Process) -> None:
    family, known = launch.family(leader), set()
    if not process.exited.is_set():
        # Some can be traced only through a parent that is about to die.
        known = await asyncio.to_thread(family.find)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(process.exited.wait(), GRACE_SECONDS)
    await asyncio.to_thread(family.kill, known)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    with suppress(TimeoutError):
        await asyncio.wait_for(process.drained.wait(), GRACE_SECONDS)
