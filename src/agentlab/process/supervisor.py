"""Run a program so that it and all that it starts end with its run, or with the lab.

`supervised` does that for a thread, and `running` is the same for the event loop. A stack, whose
processes may outlive the command that started them, uses `spawn` and `watchdog` directly.
"""

import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.errors import BadInput, HarnessFault, LabError
from agentlab.process import process_tree
from agentlab.process.hidden_paths import check_report, hiding_command
from agentlab.process.output import OutputBuffer
from agentlab.process.pipes import OnChunk, PipeReader
from agentlab.process.process_tree import MARK_VALUE, ProcessTree, wait_for_exit
from agentlab.process.start_checks import CANNOT_START

GRACE_SECONDS = 2

# The shell costs nothing while it waits. Its input closes when the lab dies, however that happens,
# and only then does Python start, with each line that was read as one more argument.
_WATCHDOG = 'while read -r word; do set -- "$@" "$word"; done; exec "$@"'
_PYTHON_NEEDS = ("HOME", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH")
_OUT_OF_RESOURCES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


@dataclass(frozen=True)
class Launch:
    """A command, with the folder and the whole environment that it runs in."""

    command: Sequence[str]
    folder: Path
    variables: Mapping[str, str]
    mark: str
    """The name of a variable whose value no other launch has, by which its orphans are found."""
    scratch: Path | None = None
    """A folder to delete if the lab dies."""
    hidden: Sequence[Path] = ()
    """Paths that the program must not see."""


def spawn(
    launch: Launch,
    register: Callable[[subprocess.Popen[bytes]], None],
    *,
    stdin: int,
    stdout: int,
    stderr: int,
) -> subprocess.Popen[bytes]:
    """Start a program in a session of its own, where a terminal's Ctrl+C does not reach.

    `register` gets the process as soon as it exists, even if it then fails to start its command.
    """
    source, sink = os.pipe()
    with os.fdopen(source, "rb") as report:
        command, hidden = launch.command, launch.hidden
        with os.fdopen(sink, "wb"):
            process = subprocess.Popen(
                hiding_command(command, hidden, sink) if hidden else command,
                cwd=launch.folder,
                env=launch.variables,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
                pass_fds=[sink] if hidden else [],
            )
        register(process)
        check_report(report.read())
    return process


@contextmanager
def watchdog(
    module: str, arguments: Sequence[str], variables: Mapping[str, str] | None = None
) -> Iterator[Callable[[str], None]]:
    """Run `python -m module ARGUMENTS` if this process dies inside the block, even of SIGKILL.

    It yields a function that appends an argument which is known only later.
    """
    inherited = {name: os.environ[name] for name in _PYTHON_NEEDS if name in os.environ}
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "watchdog", sys.executable, "-P", "-m", module, *arguments],
        env={"PATH": os.defpath, **inherited, **(variables or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as shell:

        def add_argument(word: str) -> None:
            assert shell.stdin
            os.write(shell.stdin.fileno(), f"{word}\n".encode())

        try:
            yield add_argument
        finally:
            shell.kill()


class Child:
    """A supervised program, as a thread sees it."""

    def __init__(self) -> None:
        self.exited: futures.Future[int] = futures.Future()
        self.output_closed: tuple[futures.Future[None], ...] = (futures.Future(), futures.Future())
        """One for stdout and one for stderr. A descendant may hold them open after the exit."""
        self.status: int | None = None
        """Set when the block ends. Negative for a signal, and None if it had to be ended."""

    def poll(self) -> int | None:
        """Return the exit status, or None while the program runs."""
        return self.exited.result() if self.exited.done() else None


@contextmanager
def supervised(
    launch: Launch, stdout: OnChunk, stderr: OnChunk, stdin: int = subprocess.DEVNULL
) -> Iterator[Child]:
    """Run a program for the length of the block, then end it and all that it started.

    Its output goes to the two callbacks, on another thread. All of it has arrived by the end.
    """
    child, mark_value = Child(), launch.variables[launch.mark]

    def register(process: subprocess.Popen[bytes]) -> None:
        cleanup.callback(_end, child, ProcessTree(launch.mark, mark_value, [process.pid]))
        tell_watchdog(str(process.pid))
        threading.Thread(
            target=lambda: child.exited.set_result(process.wait()), name="child-exit", daemon=True
        ).start()

    with ExitStack() as cleanup:
        try:
            # The watchdog starts first, so that the program is never without one.
            arguments = [launch.mark, str(launch.scratch or "")]
            tell_watchdog = cleanup.enter_context(
                watchdog(process_tree.__name__, arguments, {MARK_VALUE: mark_value})
            )
            reader = cleanup.enter_context(closing(PipeReader()))
            cleanup.callback(reader.drain)
            with (
                _pipe(reader, stdout, child.output_closed[0]) as out,
                _pipe(reader, stderr, child.output_closed[1]) as err,
            ):
                spawn(launch, register, stdin=stdin, stdout=out, stderr=err)
        except (OSError, ValueError) as error:
            raise _not_started(error) from None
        yield child


@contextmanager
def _pipe(reader: PipeReader, on_chunk: OnChunk, closed: futures.Future[None]) -> Iterator[int]:
    descriptor = reader.pipe(lambda chunk: on_chunk(chunk) if chunk else closed.set_result(None))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _end(child: Child, tree: ProcessTree) -> None:
    child.status = child.poll()
    wait_for_exit(tree.end(signal.SIGTERM, GRACE_SECONDS, whole_group=True), GRACE_SECONDS)
    futures.wait([child.exited], GRACE_SECONDS)
    futures.wait(child.output_closed, GRACE_SECONDS)


def _not_started(error: OSError | ValueError) -> LabError:
    reason = getattr(error, "strerror", None) or error
    if getattr(error, "errno", None) in _OUT_OF_RESOURCES:
        return HarnessFault(
            "no_process", f"This machine can start no process: {reason}.", "Lower --concurrency."
        )
    return BadInput(
        CANNOT_START, f"The command cannot start: {reason}.", "Try it by hand, in its folder."
    )


class Process:
    """A supervised program, as the event loop sees it."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        exited = asyncio.wrap_future(child.exited)
        exited.add_done_callback(lambda _: self.exited.set())
        drained = asyncio.gather(exited, *map(asyncio.wrap_future, child.output_closed))
        drained.add_done_callback(lambda _: self.drained.set())

    @property
    def status(self) -> int | None:
        return self.child.status


@asynccontextmanager
async def running(
    launch: Launch, stdout: OutputBuffer, stderr: OutputBuffer, stdin: int = subprocess.DEVNULL
) -> AsyncIterator[Process]:
    """Run `supervised` without blocking the event loop. Output is added on the loop's thread.

    A cancellation cuts short neither the start nor the end.
    """
    loop, cleanup = asyncio.get_running_loop(), ExitStack()

    def on_loop(buffer: OutputBuffer) -> OnChunk:
        def add(chunk: bytes) -> None:
            # Waiting for the loop keeps a program that floods its output from filling memory.
            added = threading.Event()
            loop.call_soon_threadsafe(buffer.add, chunk)
            loop.call_soon_threadsafe(added.set)
            added.wait()

        return add

    def start() -> Child:
        return cleanup.enter_context(supervised(launch, on_loop(stdout), on_loop(stderr), stdin))

    # Not the loop's shared threads, which a few programs that are slow to end would use up.
    with futures.ThreadPoolExecutor(1, thread_name_prefix="supervisor") as thread:
        try:
            yield Process(await shield_from_cancel(loop.run_in_executor(thread, start)))
        finally:
            await shield_from_cancel(loop.run_in_executor(thread, cleanup.close))
