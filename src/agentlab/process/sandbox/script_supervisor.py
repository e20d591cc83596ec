"""Run one script inside the sandbox, under resource limits, and return its files.

It has one thread and starts nothing after the code, so a sandbox that is full cannot fail it.

A script can pass a bound between two checks, and a request that the kernel refuses outright is an
ordinary `MemoryError` or `OSError`. Bubblewrap has no cgroup, so memory that no process shows is
not counted there: socket and pipe buffers, and shared mappings whose pages were unmapped.
"""

import ctypes
import errno
import hashlib
import json
import os
import re
import resource
import select
import signal
import socket
import stat
import struct
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from agentlab.process.sandbox.sandbox_init import (
    CHUNK,
    EXITED,
    PRINTED,
    RETURNED,
    STARTED,
    receive,
    send,
    set_dumpable,
)
from agentlab.process.sandbox.workspaces import entries, fits, is_usable

_PROC = Path("/proc")
_FIGURE = re.compile(rb"^(\w+):?[ \t]+(\w+)", re.MULTILINE)
_HELD = (b"RssAnon", b"RssShmem", b"VmSwap")
_OWN_SHARE = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
_V1, _V2 = Path("/sys/fs/cgroup/memory"), Path("/sys/fs/cgroup")
_CACHED = (b"active_file", b"inactive_file")

_Figures = dict[bytes, bytes]


def threads() -> dict[int, list[Path]]:
    """List the threads of each process in the sandbox, except the supervisor."""
    found = {}
    for pid in sorted(int(each.name) for each in _PROC.iterdir() if each.name.isdigit())[1:]:
        with suppress(OSError):
            found[pid] = list((_PROC / f"{pid}/task").iterdir())
    return found


def holds_more_than(limit: int) -> bool:
    """Say whether the processes together use more memory than `limit`.

    Pages that forks share count once. That is slow to work out, so it is checked last.
    """
    return all(_memory(exactly) > limit for exactly in (False, True, True))


def kills_for_memory() -> int:
    """Count the processes that the kernel has killed for memory in a container's cgroup."""
    events = _figures(_V1 / "memory.oom_control") | _figures(_V2 / "memory.events")
    return int(events.get(b"oom_kill", 0))


def cgroup_memory() -> int:
    """Return the memory charged to a container's cgroup, less its cache.

    It includes memory that no process shows.
    """
    for usage in (_V1 / "memory.usage_in_bytes", _V2 / "memory.current"):
        with suppress(OSError):
            used, parts = int(usage.read_bytes()), _figures(usage.with_name("memory.stat"))
            return used - sum(int(parts.get(name, 0)) for name in _CACHED)
    return 0


def disk_usage(folders: Iterable[str]) -> tuple[int, int]:
    """Return the bytes and files in these folders, counting deleted files that are still open."""
    usage = [os.statvfs(folder) for folder in folders]
    size = sum((each.f_blocks - each.f_bfree) * each.f_frsize for each in usage)
    return size, sum(each.f_files - each.f_ffree for each in usage)


def _memory(exactly: bool) -> int:
    total, lent = 0, set()
    for pid, own in threads().items():
        # Any thread speaks for the process, but the first may have ended before the others.
        living = {each: found for each in own if b"VmSize" in (found := _figures(each / "status"))}
        for thread, status in list(living.items())[:1]:
            space = status[b"VmSize"], status.get(b"RssAnon")
            if any(each[b"State"] == b"D" for each in living.values()):
                lent.add((pid, space))
            # Between vfork and exec a child shows the memory of its parent, which waits for it.
            if (int(status[b"PPid"]), space) not in lent:
                total += _bytes_of(thread, status, exactly)
    return total


def _bytes_of(thread: Path, status: _Figures, exactly: bool) -> int:
    shares = _figures(thread / "smaps_rollup") if exactly else {}
    held = _sum(shares, _OWN_SHARE) if b"Pss_Anon" in shares else _sum(status, _HELD)
    return held + _sum(status, [b"VmPTE"])


def _sum(figures: _Figures, names: Sequence[bytes]) -> int:
    return 1024 * sum(int(figures.get(name, 0)) for name in names)


def _figures(path: Path) -> _Figures:
    try:
        return dict(_FIGURE.findall(path.read_bytes()))
    except OSError:
        return {}


_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""Each one's column in the tables, and its AUDIT_ARCH."""

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_REFUSE, _ABSENT = _FAIL | errno.EPERM, _FAIL | errno.ENOSYS
_X32, _CLONE_NEWUSER, _SUPERVISOR_PID = 0x40000000, 0x10000000, 1
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _FILTER = 22, 38, 2

_ALWAYS = {
    # Memory that belongs to no process and no folder, where no gauge would see it.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # The keyring of the lab's session.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # One can name the supervisor by its user, and the other can make it a tracer.
    "setpriority": (141, 140),
    "ptrace": (101, 117),
    # Their arguments are out of a filter's sight. The C library falls back to `clone`.
    "io_uring_setup": (425, 425),
    "clone3": (435, 435),
}
# In a user namespace of its own, code could mount a folder that has no bound.
_ON_NEW_USERS = (_IF_ANY_BIT, _CLONE_NEWUSER, _REFUSE, _ALLOW)
# The kernel lets a process starve or limit any other of its user, even an undumpable one.
_ON_THE_SUPERVISOR = (_IF_EQUAL, _SUPERVISOR_PID, _REFUSE, _ALLOW)
_BY_FIRST_ARGUMENT = {
    "clone": ((56, 220), _ON_NEW_USERS),
    "unshare": ((272, 97), _ON_NEW_USERS),
    "prlimit64": ((302, 261), _ON_THE_SUPERVISOR),
    "sched_setaffinity": ((203, 122), _ON_THE_SUPERVISOR),
    "sched_setattr": ((314, 274), _ON_THE_SUPERVISOR),
    "sched_setscheduler": ((144, 119), _ON_THE_SUPERVISOR),
    # Some families, such as vsock, lead out of a network namespace.
    "socket": ((41, 198), (_IF_EQUAL, socket.AF_UNIX, _ALLOW, _REFUSE)),
}


def install_seccomp_filter() -> None:
    """Install the seccomp filter, permanently, for this process and all that it starts."""
    steps = _steps(os.uname().machine)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    if prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) or prctl(_PR_SET_SECCOMP, _FILTER, program, 0, 0):
        raise OSError(f"seccomp is not available: {os.strerror(ctypes.get_errno())}")


def _steps(machine: str) -> list[tuple[int, int, int, int]]:
    """Build the filter. A step is an operation, the jumps if true and if false, and an operand."""
    if machine not in _MACHINES:
        raise OSError(f"code can be bounded on {' and '.join(_MACHINES)}, but not on {machine}")
    column, architecture = _MACHINES[machine]
    absent = (_RETURN, 0, 0, _ABSENT)
    steps = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), absent]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32), absent]
    for numbers in _ALWAYS.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[column]), absent]
    for numbers, (test, operand, then, otherwise) in _BY_FIRST_ARGUMENT.values():
        steps += [(_IF_EQUAL, 0, 4, numbers[column]), (_LOAD, 0, 0, _FIRST_ARGUMENT)]
        steps += [(test, 0, 1, operand), (_RETURN, 0, 0, then), (_RETURN, 0, 0, otherwise)]
    return [*steps, (_RETURN, 0, 0, _ALLOW)]


_TICK_SECONDS = 0.01
_MAX_OPEN_FILES = 256
_CHANNEL = 0
_SLACK = 16 * 1024 * 1024
"""A cgroup's figures lag, and include the kernel's own records."""


class _RunningScript:
    """A running script, with the measurements that hold it to its limits."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._bounds, self._folders = request["bounds"], [request["folder"], *request["scratch"]]
        # Mount points are there already, and so is the workspace's own folder.
        self._given_files = disk_usage(request["scratch"])[1] + 1
        self._kills = kills_for_memory()
        self._given_memory = cgroup_memory() - disk_usage(self._folders)[0]
        self._program = _start(request)
        self._deadline = time.monotonic() + self._bounds["seconds"]
        assert self._program.stdout
        assert self._program.stderr
        self._pipes = {self._program.stdout.fileno(): 1, self._program.stderr.fileno(): 2}
        for pipe in self._pipes:
            os.set_blocking(pipe, False)  # The code can open its pipes too, and read first.
        self._printed = {1: 0, 2: 0}
        self.status: int | None = None

    def wait(self) -> str | None:
        """Wait for the script, kill all that is left, and return any limit that it passed."""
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
        ready = select.select([_CHANNEL, *self._pipes], [], [], seconds)[0]
        if _CHANNEL in ready:
            os._exit(0)  # The lab says nothing after its request, so it has gone.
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
            # Only so many, or code that makes orphans without end would never let this end.
            for _ in range(self._bounds["processes"]):
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == self._program.pid:
                    self.status = os.waitstatus_to_exitcode(status)
                if pid in (0, self._program.pid):
                    return

    def _passed(self) -> str | None:
        bounds, (size, files) = self._bounds, disk_usage(self._folders)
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
        before, used, after = (
            disk_usage(self._folders)[0],
            cgroup_memory(),
            disk_usage(self._folders)[0],
        )
        return bool(used) and used - max(before, after) - self._given_memory > limit + _SLACK


def main() -> NoReturn:
    request, _ = receive()
    workspace, bounds = Path(request["folder"]), request["bounds"]
    install_seccomp_filter()
    # Where Python lies under /tmp, the code could put modules of its own in that place.
    sys.meta_path.clear()
    script = _RunningScript(request)
    send(STARTED)
    passed = script.wait()
    sizes, left_out = _inventory(workspace, bounds["disk_bytes"], bounds["files"])
    report = {
        "status": script.status,
        "stopped_by": passed or ("disk" if sizes is None else None),
        "sizes": sizes,
        "left_out": left_out,
        "read_only_sha256": {path.name: _sha256(path) for path in Path(request["data"]).iterdir()},
    }
    for chunk in _chunks(report, [workspace / name for name in sizes or ()]):
        send(RETURNED, data=chunk)
    send(EXITED, data=b"0")
    os._exit(0)


def _start(request: dict[str, Any]) -> "subprocess.Popen[bytes]":
    """Start the script. A supervisor that began as root, to own the read-only files, drops root."""
    user, workspace = request["user"], Path(request["folder"])
    limits = {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_MSGQUEUE: 0,
        resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
        **({resource.RLIMIT_NPROC: request["most_processes"]} if request["most_processes"] else {}),
    }

    def prepare() -> None:
        set_dumpable(True)
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")  # So the kernel kills it first.
        for kind, most in limits.items():
            allowed = resource.getrlimit(kind)[1]
            least = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
            resource.setrlimit(kind, (least, least))
        for pipe in (1, 2) if user else ():
            os.fchown(pipe, user, user)  # Or /dev/stdout could not be opened.
        _become(user)

    for path in [*workspace.rglob("*"), workspace, *request["scratch"]] if user else ():
        os.chown(path, user, user)
    program = subprocess.Popen(
        request["command"],
        cwd=workspace,
        env={"PATH": os.environ["PATH"], **request["variables"]},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=prepare,
    )
    # The saved ID stays root's, so the code never has the right to trace the supervisor.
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
    """Return the size of each file to send back (None if too much), and the names left out."""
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
    """Yield one line of JSON, then each file's content."""
    line = json.dumps(report).encode() + b"\n"
    yield from (line[start : start + CHUNK] for start in range(0, len(line), CHUNK))
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                yield chunk


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
