"""Finding and ending all that a program started, wherever it has gone since."""

import os
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

_MOST_SWEEPS = 10


@dataclass(frozen=True)
class Family:
    """Those in the leader's session, those that carry the mark, and the descendants of either."""

    leader: int | None
    mark: str
    value: str

    def find(self, known: Iterable[psutil.Process] = ()) -> set[psutil.Process]:
        """With those that are `known` to belong, and their descendants."""
        found = set(known)
        for process in list(found):
            with suppress(psutil.Error):
                found.update(process.children(recursive=True))
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process not in found and self._holds(process):
                    found |= {process, *process.children(recursive=True)}
        return found

    def kill(self, known: Iterable[psutil.Process] = ()) -> None:
        """It looks again after killing, since one may have forked in between."""
        killed: set[psutil.Process] = set()
        for _ in range(_MOST_SWEEPS):
            if not (living := self.find(known) - killed):
                return
            send(living, signal.SIGKILL)
            killed |= living

    def _holds(self, process: psutil.Process) -> bool:
        in_session = process.pid > 0 and os.getsid(process.pid) == self.leader
        return in_session or process.environ().get(self.mark) == self.value


def send(processes: Iterable[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):  # It refuses an ID that has passed to another process.
            process.send_signal(number)


if __name__ == "__main__":
    Family(next(map(int, sys.argv[2:]), None), sys.argv[1], os.environ["MARKED"]).kill()
