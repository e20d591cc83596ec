"""The warden of an errand: it runs the code within its bounds, then returns the workspace.

It has one thread and starts nothing after the code, so a sandbox that is full cannot fail it.
"""

import hashlib
import json
import os
import resource
import select
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from agentlab.sandbox.gauges import charged, holds_more_than, kills_for_memory, stored, threads
from agentlab.sandbox.syscalls import restrict
from agentlab.sandbox.warden import (
    CHUNK,
    EXITED,
    PRINTED,
    RETURNED,
    STARTED,
    receive,
    send,
    set_dumpable,
)
from agentlab.sandbox.workspaces import entries, fits, is_usable

_TICK_SECONDS = 0.01
_MOST_OPEN_FILES = 256
_LINE = 0
_SLACK = 16 * 1024 * 1024
"""A cgroup's figures lag, and include the kernel's own records."""


class _Watch:
    """The code from its start to its end."""

    def __init__(self, order: dict[str, Any]) -> None:
        self._bounds, self._folders = order["bounds"], [order["folder"], *order["scratch"]]
        # Mount points are there already, and so is the workspace's own folder.
        self._given_files = stored(order["scratch"])[1] + 1
        self._kills = kills_for_memory()
        self._given_memory = charged() - stored(self._folders)[0]
        self._program = _start(order)
        self._deadline = time.monotonic() + self._bounds["seconds"]
        assert self._program.stdout
        assert self._program.stderr
        self._pipes = {self._program.stdout.fileno(): 1, self._program.stderr.fileno(): 2}
        for pipe in self._pipes:
            os.set_blocking(pipe, False)  # The code can open its pipes too, and read first.
        self._printed = {1: 0, 2: 0}
        self.status: int | None = None

    def see_out(self) -> str | None:
        """The bound that it passed, if any. Nothing else runs in the sandbox afterwards."""
        while True:
            self._listen(_TICK_SECONDS)
            self._reap()
            if (passed := self._passed()) or self.status is not None:
                break
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        with suppress(ChildProcessError):
            while True:
                os.wait()
        while self._listen(0):
            continue
        return passed or self._passed()

    def _listen(self, seconds: float) -> bool:
        ready = select.select([_LINE, *self._pipes], [], [], seconds)[0]
        if _LINE in ready:
            os._exit(0)  # The lab says nothing after its order, so it has gone.
        for pipe in ready:
            with suppress(BlockingIOError):
                if data := os.read(pipe, CHUNK):
                    self._printed[self._pipes[pipe]] += len(data)
                    send(PRINTED, self._pipes[pipe], data)
                else:
                    del self._pipes[pipe]
        return bool(ready)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            # Only so many, or code that makes orphans without end would keep the warden here.
            for _ in range(self._bounds["processes"]):
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == self._program.pid:
                    self.status = os.waitstatus_to_exitcode(status)
                if pid in (0, self._program.pid):
                    return

    def _passed(self) -> str | None:
        bounds, (size, files) = self._bounds, stored(self._folders)
        if sum(map(len, threads().values())) > bounds["processes"]:
            return "processes"
        if size > bounds["disk_bytes"] or files - self._given_files > bounds["files"]:
            return "disk"
        if self._passed_memory(bounds["memory_bytes"]):
            return "memory"
        if max(self._printed.values()) > bounds["output_bytes"]:
            return "output"
        return "time" if self.status is None and time.monotonic() > self._deadline else None

    def _passed_memory(self, limit: int) -> bool:
        if holds_more_than(limit) or kills_for_memory() > self._kills:
            return True
        # Files may come and go while the cgroup is read, so they are measured on both sides.
        before, used, after = stored(self._folders)[0], charged(), stored(self._folders)[0]
        return bool(used) and used - max(before, after) - self._given_memory > limit + _SLACK


def main() -> NoReturn:
    order, _ = receive()
    workspace, bounds = Path(order["folder"]), order["bounds"]
    restrict()
    # Where Python lies under /tmp, the code could put modules of its own in that place.
    sys.meta_path.clear()
    watch = _Watch(order)
    send(STARTED)
    passed = watch.see_out()
    sizes, left_out = _inventory(workspace, bounds["disk_bytes"], bounds["files"])
    report = {
        "status": watch.status,
        "stopped_by": passed or ("disk" if sizes is None else None),
        "sizes": sizes,
        "left_out": left_out,
        "read_only_sha256": {path.name: _sha256(path) for path in Path(order["data"]).iterdir()},
    }
    for chunk in _chunks(report, [workspace / name for name in sizes or ()]):
        send(RETURNED, data=chunk)
    send(EXITED, data=b"0")
    os._exit(0)


def _start(order: dict[str, Any]) -> "subprocess.Popen[bytes]":
    """Where the warden starts as root, to own the read-only files, it is root no longer."""
    user, workspace = order["user"], Path(order["folder"])
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_MSGQUEUE: 0,
        resource.RLIMIT_NOFILE: _MOST_OPEN_FILES,
        **({resource.RLIMIT_NPROC: order["most_processes"]} if order["most_processes"] else {}),
    }

    def prepare() -> None:
        set_dumpable(True)
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")  # So the kernel spares the warden.
        for kind, most in limits.items():
            allowed = resource.getrlimit(kind)[1]
            least = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
            resource.setrlimit(kind, (least, least))
        for pipe in (1, 2) if user else ():
            os.fchown(pipe, user, user)  # Or /dev/stdout could not be opened.
        _become(user)

    for path in [*workspace.rglob("*"), workspace, *order["scratch"]] if user else ():
        os.chown(path, user, user)
    program = subprocess.Popen(
        order["command"],
        cwd=workspace,
        env={"PATH": os.environ["PATH"], **order["variables"]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=prepare,
    )
    # The saved ID stays root's, so the code never has the right to trace the warden.
    if user:
        os.setresgid(user, user, 0)
        os.setresuid(user, user, 0)
    return program


def _become(user: int | None) -> None:
    if user:
        os.setgroups([])
        os.setgid(user)
        os.setuid(user)


def _inventory(root: Path, disk_bytes: int, files: int) -> tuple[dict[str, int] | None, list[str]]:
    """The size of each file to return, or None if they are too much, and what is left out."""
    found = dict(sorted(islice(entries(root), files + 1)))
    sizes, left_out = {}, []
    for name, entry in found.items():
        if is_usable(name) and stat.S_ISREG(entry.st_mode):
            sizes[name] = entry.st_size
        elif not (is_usable(name) and stat.S_ISDIR(entry.st_mode)):
            left_out.append(name if is_usable(name) else ascii(name)[1:-1])
    whole = fits(sizes.values(), len(found) - len(sizes), disk_bytes, files)
    return (sizes, left_out) if whole else (None, [])


def _chunks(report: dict[str, Any], paths: list[Path]) -> Iterator[bytes]:
    """One line of JSON, then each file's content."""
    line = json.dumps(report).encode() + b"\n"
    yield from (line[start : start + CHUNK] for start in range(0, len(line), CHUNK))
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
