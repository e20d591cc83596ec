"""The sandbox on Linux: new namespaces, which see only the system's programs and the command's.

It cannot tell what a program needs later. A package installed in editable mode from outside its
repository is absent, and so is a virtual environment that only a shell script names.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from agentlab.core.errors import HarnessFault
from agentlab.process.environment import search_path
from agentlab.process.installed import interpreter_of, locate, needs_of, start_of
from agentlab.process.sandbox import usermap
from agentlab.process.sandbox.spec import (
    DATA,
    SANDBOX_FAILED,
    SWITCH_USER_CAPABILITIES,
    WRITABLE,
    SandboxLaunch,
    SandboxSpec,
    SandboxUnavailable,
    ScriptLimits,
    check_not_hidden,
    output_of,
)

_ISOLATION = (
    *("--unshare-ipc", "--unshare-net", "--unshare-pid", "--unshare-uts", "--unshare-cgroup-try"),
    *("--cap-drop", "ALL", "--hostname", "sandbox"),
    *("--as-pid-1", "--new-session", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"),
    *("--clearenv", "--setenv", "PATH", os.defpath, "--chdir", "/"),
)
_AS_ONESELF = ("bwrap", "--unshare-user", *_ISOLATION)
_AS_TWO_USERS = (
    *(sys.executable, "-I", "-S", usermap.__file__, "bwrap", *_ISOLATION),
    *(word for each in SWITCH_USER_CAPABILITIES for word in ("--cap-add", f"CAP_{each}")),
)
_UNBOUNDED = [word for folder in WRITABLE for word in ("--tmpfs", folder)]
_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
_SETTINGS = ("alternatives", "group", "hosts", "ld.so.cache", "localtime", "passwd", "ssl/certs")
_SYSTEM = [
    *(Path(prefix, part) for prefix in ("/", "/usr", "/usr/local") for part in _PROGRAMS),
    *(Path("/etc", name) for name in _SETTINGS),
]


@dataclass(frozen=True)
class Bubblewrap:
    def describe(self) -> str:
        if sys.platform != "linux":
            raise SandboxUnavailable("bubblewrap is for Linux only.")
        if shutil.which("bwrap") is None:
            raise SandboxUnavailable(
                "bubblewrap is not installed: install the package `bubblewrap`."
            )
        output_of(
            [*_AS_ONESELF, *_UNBOUNDED, *_python_among([], []), "-I", "-S", "-c", "import ctypes"],
            "bubblewrap does not work ({}): it needs unprivileged user namespaces.",
        )
        return output_of(["bwrap", "--version"], "bubblewrap does not work ({}).")

    def launch(self, spec: SandboxSpec) -> SandboxLaunch:
        command, script, programs = spec.words, spec.own_program, []
        if script is None and (program := locate(command[0], spec.original)):
            command[0], script, programs = str(program), start_of(program), [program]
        named = interpreter_of(script or "")
        if named and (interpreter := locate(named, spec.original)):
            programs.append(interpreter)
        check_not_hidden(programs, spec.hidden)
        # What a shim stood for comes first, since the shim itself is not inside.
        path = [str(each.parent) for each in programs if each.parent not in _SYSTEM]
        variables = {**spec.environment, "PATH": os.pathsep.join([*path, search_path()])}
        limits = spec.script
        data = {name: _unnamed(each) for name, each in limits.read_only.items()} if limits else {}
        private = list(_bounded(limits, data)) if limits else _UNBOUNDED
        user = usermap.NOBODY if limits and usermap.is_needed() else None
        bwrap = _AS_TWO_USERS if user else _AS_ONESELF
        return SandboxLaunch(
            start_command=[
                *bwrap,
                *private,
                *_python_among(programs, spec.hidden),
                *spec.init_arguments,
            ],
            user=user,
            command=command,
            variables=variables,
            interpreter=named,
            inherited=list(data.values()),
            most_processes=limits.most_processes if limits and _counts_by_namespace() else None,
        )


def _bounded(limits: ScriptLimits, data: Mapping[str, IO[bytes]]) -> Iterator[str]:
    """Yield the options that limit a script's folders and give it its read-only files.

    The read-only files are copied into the root, which is then mounted read-only.
    """
    for folder, size in limits.folders.items():
        yield from ("--size", str(size)) if _can_size() else ()
        yield from ("--tmpfs", folder)
    yield from ("--remount-ro", "/dev", "--dir", DATA)
    for name, file in data.items():
        yield from ("--file", str(file.fileno()), f"{DATA}/{name}")


def _unnamed(content: bytes) -> IO[bytes]:
    """Put content in a file with no name, so that not even a killed lab leaves it behind."""
    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - closed once bubblewrap has it
        file.write(content)
        file.seek(0)
    except OSError as error:
        problem = f"The sandbox's data could not be written: {error.strerror}."
        raise HarnessFault(SANDBOX_FAILED, problem, "Make room in TMPDIR.") from None
    return file


@functools.cache
def _can_size() -> bool:
    """Say whether bubblewrap can limit a tmpfs. If not, the supervisor alone limits the disk."""
    try:
        return b"--size" in subprocess.check_output(["bwrap", "--help"], stdin=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError):
        raise HarnessFault(
            SANDBOX_FAILED, "The sandbox did not start.", "Run `agentlab doctor`."
        ) from None


def _counts_by_namespace() -> bool:
    """Say whether RLIMIT_NPROC counts only this sandbox's processes.

    Before Linux 5.14, RLIMIT_NPROC counts all of the user's processes on the machine.
    """
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)


def _python_among(programs: Sequence[Path], hidden: Sequence[Path]) -> list[str]:
    """Return the options that mount these programs, ending in the lab's own Python."""
    needs = chain.from_iterable(map(needs_of, [Path(sys.executable), *programs]))
    shown = _outermost(path for path in (*_SYSTEM, *needs) if path.exists())
    secrets = {Path(os.path.realpath(each)) for each in hidden}
    mounts = [word for path in shown for word in _mount(path, secrets)]
    # Left to itself, bubblewrap makes these for their owner alone.
    above = sorted({str(folder) for path in shown for folder in path.parents[:-1]})
    folders = [word for folder in above for word in ("--dir", folder)]
    return [*folders, *mounts, "--remount-ro", "/", "--", sys.executable]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))


def _mount(path: Path, secrets: set[Path]) -> Iterator[str]:
    """Mount a path read-only, covering whatever in it is hidden and any copy of the lab."""
    if path.is_symlink() and path.is_file() and path not in _SYSTEM:
        yield from ("--symlink", os.path.normpath(path.parent / path.readlink()), str(path))
        return
    source = path.resolve()
    labs = source.glob("python3*/*-packages/agentlab") if path.name.startswith("lib") else ()
    yield from ("--ro-bind", str(source), str(path))
    within = (each for each in (*secrets, *map(Path.resolve, labs)) if each.is_relative_to(source))
    for secret in _outermost(within):
        place = str(path / secret.relative_to(source))
        if secret.is_dir():
            yield from ("--tmpfs", place, "--remount-ro", place)
        elif secret.exists():
            yield from ("--ro-bind", os.devnull, place)
