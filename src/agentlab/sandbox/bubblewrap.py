"""The sandbox on Linux: new namespaces, which see only the system's programs and the command's."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from agentlab.sandbox.cells import WARDEN, WRITABLE, Cell, Entry, Unusable, check_not_hidden
from agentlab.sandbox.installed import interpreter_of, locate, needs_of, start_of
from agentlab.sandbox.probing import output_of
from agentlab.sandbox.surroundings import search_path

_APART = (
    *("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--hostname", "sandbox"),
    *("--as-pid-1", "--new-session", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"),
    *("--clearenv", "--setenv", "PATH", os.defpath, "--chdir", "/"),
)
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
            raise Unusable("bubblewrap is for Linux only.")
        if shutil.which("bwrap") is None:
            raise Unusable("bubblewrap is not installed: install the package `bubblewrap`.")
        output_of(
            [*_python_among([], []), "-I", "-S", "-c", "import ctypes"],
            "bubblewrap does not work ({}): it needs unprivileged user namespaces.",
        )
        return output_of(["bwrap", "--version"], "bubblewrap does not work ({}).")

    def entry(self, cell: Cell) -> Entry:
        command, script, programs = cell.words, cell.own_program, []
        if script is None and (program := locate(command[0], cell.original)):
            command[0], script, programs = str(program), start_of(program), [program]
        named = interpreter_of(script or "")
        if named and (interpreter := locate(named, cell.original)):
            programs.append(interpreter)
        check_not_hidden(programs, cell.hidden)
        # What a shim stood for comes first, since the shim itself is not inside.
        path = [str(each.parent) for each in programs if each.parent not in _SYSTEM]
        variables = {**cell.told, "PATH": os.pathsep.join([*path, search_path()])}
        opening = [*_python_among(programs, cell.hidden), *WARDEN]
        return Entry(opening, command, variables, interpreter=named)


def _python_among(programs: Sequence[Path], hidden: Sequence[Path]) -> list[str]:
    """The command for the lab's own Python, in a sandbox that also holds these programs."""
    needs = chain.from_iterable(map(needs_of, [Path(sys.executable), *programs]))
    shown = _outermost(path for path in (*_SYSTEM, *needs) if path.exists())
    private = [word for folder in WRITABLE for word in ("--tmpfs", folder)]
    mounts = [word for path in shown for word in _mount(path, hidden)]
    return ["bwrap", *_APART, *private, *mounts, "--remount-ro", "/", "--", sys.executable]


def _outermost(paths: Iterable[Path]) -> list[Path]:
    unique = set(paths)
    return sorted(path for path in unique if unique.isdisjoint(path.parents))


def _mount(path: Path, hidden: Sequence[Path]) -> Iterator[str]:
    """Read-only, with a blank over whatever in it is hidden, and over any copy of the lab."""
    if path.is_symlink() and path.is_file() and path not in _SYSTEM:
        yield from ("--symlink", os.path.normpath(path.parent / path.readlink()), str(path))
        return
    source = path.resolve()
    labs = source.glob("python3*/*-packages/agentlab") if path.name.startswith("lib") else ()
    yield from ("--ro-bind", str(source), str(path))
    for secret in _outermost(Path(os.path.realpath(each)) for each in (*hidden, *labs)):
        if secret.is_relative_to(source) and secret.exists():
            blank = ("--tmpfs",) if secret.is_dir() else ("--ro-bind", os.devnull)
            yield from (*blank, str(path / secret.relative_to(source)))
