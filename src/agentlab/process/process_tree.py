"""Find, signal and end a program together with every process that it started.

A watchdog runs this module when the lab has died: `process_tree MARK SCRATCH [LEADER]`.

A process escapes if it has left the session, lost its parent and cleared its environment.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

MARK_VALUE = "AGENTLAB_MARK_VALUE"
"""The variable that gives a watchdog the mark's value, which may be a secret."""

_MAX_SCANS = 10
_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class ProcessTree:
    """The processes in the leaders' sessions or with `mark=value` set, and their descendants."""

    mark: str
    value: str
    leaders: Collection[int] = ()
    """The IDs of the processes that the lab started, each in a session of its own."""

    def find(self, known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
        """Return the tree's processes, including those `known` to belong and their descendants."""
        found = set(known)
        for process in list(found):
            with suppress(psutil.Error):
                found.update(process.children(recursive=True))
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process not in found and self._contains(process):
                    found |= {process, *process.children(recursive=True)}
        return found

    def send(
        self, number: signal.Signals, known: Iterable[psutil.Process] = ()
    ) -> set[psutil.Process]:
        """Signal the whole tree, and return the processes that were alive when signalled.

        It scans again after each round, since a process may have forked in between.
        """
        signalled: set[psutil.Process] = set()
        living: set[psutil.Process] = set()
        for _ in range(_MAX_SCANS):
            if not (new := self.find(known) - signalled):
                break
            living.update(filter(is_alive, new))
            send_each(new, number)
            signalled |= new
        return living

    def kill(self, known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
        """Send SIGKILL to the whole tree, and return the processes that were alive."""
        killed = self.send(signal.SIGKILL, known)
        # A signal to a group is atomic, so it also stops what forks faster than a scan.
        self._send_to_groups(signal.SIGKILL)
        return killed

    def end(
        self, stop_signal: signal.Signals, grace_seconds: float, *, whole_group: bool
    ) -> set[psutil.Process]:
        """Ask the leaders to stop, kill all that is left, and return the processes that were alive.

        With `whole_group`, the stop signal goes to each leader's process group. Without it, a
        server gets to stop its own workers in order.
        """
        if not (leaders := self.living_leaders()):
            return self.kill()
        # Some processes can be traced only through a parent that is about to exit.
        known = self.find(leaders)
        living = set(filter(is_alive, known))
        if whole_group:
            self._send_to_groups(stop_signal)
        else:
            send_each(leaders, stop_signal)
        # A paused process handles no signal until it runs again.
        send_each(known, signal.SIGCONT)
        wait_for_exit(leaders, grace_seconds)
        return living | self.kill(known)

    def living_leaders(self) -> list[psutil.Process]:
        found = []
        for pid in self.leaders:
            with suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return list(filter(is_alive, found))

    def _contains(self, process: psutil.Process) -> bool:
        in_session = process.pid > 0 and os.getsid(process.pid) in self.leaders
        return in_session or process.environ().get(self.mark) == self.value

    def _send_to_groups(self, number: signal.Signals) -> None:
        for leader in self.leaders:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader, number)


def send_each(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):  # psutil refuses an ID that has passed to another process.
            process.send_signal(number)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_exit(processes: Collection[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Wait up to `seconds` for the processes to exit, and return those that have not.

    `psutil.wait_procs` would reap our own children, and wait out the zombies of other parents.
    """
    deadline = time.monotonic() + seconds
    while (left := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return left


def _clean_up_after_lab(mark: str, scratch: str, *leaders: str) -> None:
    ProcessTree(mark, os.environ[MARK_VALUE], list(map(int, leaders))).kill()
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_after_lab(*sys.argv[1:])
