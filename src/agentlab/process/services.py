"""Give a local service a port, wait until it is ready, and quote its output if it fails."""

import socket
import subprocess
import textwrap
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from itertools import groupby
from threading import Event

HOST = "127.0.0.1"

_MAX_QUOTED = 300
_POLL_SECONDS = 0.05


class Cancelled(Exception):
    """The operator asked to stop."""


class NotReady(Exception):
    """A service exited or ran out of time before it was ready. The message says which."""

    def __init__(self, status: int | None, seconds: float) -> None:
        late = f"was not ready after {seconds:g} s"
        super().__init__(late if status is None else f"exited with status {status}")
        self.status = status


def free_ports(names: Iterable[str]) -> dict[str, int]:
    """Return a different unused loopback port for each name."""
    with ExitStack() as held:
        sockets = {name: held.enter_context(socket.create_server((HOST, 0))) for name in names}
        return {name: listener.getsockname()[1] for name, listener in sockets.items()}


def accepts_connections(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), timeout=1):
        return True
    return False


def wait_until_ready(
    is_ready: Callable[[], bool], poll: Callable[[], int | None], seconds: float, cancel: Event
) -> None:
    """Wait for a running service to be ready, or raise `NotReady`. `poll` gives its exit status."""
    deadline = time.monotonic() + seconds
    while True:
        ready, status = is_ready(), poll()
        if ready and status is None:
            return
        if status is not None or time.monotonic() > deadline:
            raise NotReady(status, seconds)
        pause(_POLL_SECONDS, cancel)


def wait_for_status(process: subprocess.Popen[bytes], deadline: float, cancel: Event) -> int | None:
    """Return a command's exit status, or None if it still runs at the monotonic `deadline`."""
    while process.poll() is None and time.monotonic() < deadline:
        pause(0.01, cancel)
    return process.returncode


def pause(seconds: float, cancel: Event) -> None:
    """Sleep, or raise `Cancelled` once `cancel` is set.

    `Event.wait` takes a lock that a signal handler calling `set` on this thread would never get.
    """
    end = time.monotonic() + seconds
    while not cancel.is_set():
        left = end - time.monotonic()
        if left <= 0:
            return
        time.sleep(min(left, _POLL_SECONDS))
    raise Cancelled


def after_printing(what: str, output: str) -> str:
    """Say what failed and quote its last lines. No word is cut, so a secret can be redacted."""
    lines = [line for line, _ in groupby(filter(None, map(str.strip, output.splitlines())))]
    quoted = " | ".join(
        textwrap.shorten(line, _MAX_QUOTED, break_on_hyphens=False) for line in lines[-3:]
    )
    return f'{what}, after printing "{quoted}".' if quoted else f"{what}."
