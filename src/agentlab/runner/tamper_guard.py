"""The tamper guard: hash the files that a run uses before and after an agent's code runs."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agentlab.core.errors import BadInput
from agentlab.core.settings import PACKAGE, bundled

# What Python, editors and file managers leave beside the files that matter.
_IGNORED = re.compile(r"[.#].*|.*(~|\.(sw.|tmp|bak|orig))|\d+|__pycache__|Thumbs\.db|desktop\.ini")
_SETTLED_NS = 2_000_000_000
# Hashes are remembered by what `stat` says, in which a writer cannot set the change time back.
_hashed: dict[str, tuple[tuple[int, ...], str]] = {}


def guarded_folders() -> dict[str, Path]:
    """Map the name that each guarded folder is reported under to its canonical path."""
    folders = {
        "agentlab": PACKAGE,
        "fixtures": bundled("fixtures"),
        "bundled scenarios": bundled("scenarios"),
        "scenarios": Path("scenarios"),
    }
    by_path = {Path(os.path.realpath(path)): name for name, path in folders.items()}
    return {name: path for path, name in by_path.items()}


def check_outside(path: Path, what: str) -> None:
    canonical = Path(os.path.realpath(path))
    for name, folder in guarded_folders().items():
        if canonical.is_relative_to(folder):
            raise BadInput(
                "guarded_path",
                f"{what} lies inside {name}/, which is guarded against tampering.",
                "Move it to a folder of its own.",
            )


def check_output_outside(path: Path) -> None:
    """Refuse an output path that is guarded, or is a symbolic link.

    Code that the lab runs could point a link anywhere, and so choose what is overwritten.
    """
    if path.is_symlink() and not (path.is_char_device() or path.is_fifo()):
        raise BadInput("guarded_path", f"{path} is a symbolic link.", "Name a plain file.")
    check_outside(path, str(path))


@dataclass(frozen=True)
class Guard:
    case_files: tuple[Path, ...]
    before: dict[str, str]

    def changed(self) -> list[str]:
        """List the files that were added, removed or altered since the guard started."""
        after = _hash_files(self.case_files)
        return sorted(n for n in self.before | after if self.before.get(n) != after.get(n))


def start_guard(case_files: Iterable[Path] = ()) -> Guard:
    """Watch the lab's own code and fixtures, and these files of the run's case."""
    files = tuple(case_files)
    return Guard(files, _hash_files(files))


def _hash_files(case_files: Iterable[Path]) -> dict[str, str]:
    watched = [
        *_files_in("agentlab", PACKAGE),
        *_files_in("fixtures", bundled("fixtures")),
        *((_shown(path), str(path)) for path in case_files),
    ]
    return {name: _digest(path) for name, path in watched}


def _shown(path: Path) -> str:
    """Name a path without this machine's folders, since the name is sealed and exported."""
    for name, folder in guarded_folders().items():
        if path.is_relative_to(folder):
            return f"{name}/{path.relative_to(folder)}"
    return f"{path.parent.name}/{path.name}"


def _files_in(name: str, folder: Path) -> Iterator[tuple[str, str]]:
    for parent, folders, files in os.walk(folder):
        # An installed lab keeps its cases and fixtures inside its package.
        folders[:] = [
            each for each in folders if not _IGNORED.fullmatch(each) and each != "_bundled"
        ]
        above = name + parent.removeprefix(str(folder))
        for file in files:
            if not _IGNORED.fullmatch(file):
                yield f"{above}/{file}", f"{parent}/{file}"


def _digest(path: str) -> str:
    try:
        seen = os.stat(path)  # noqa: PTH116 - a Path for each of a thousand files is slow
        if not stat.S_ISREG(seen.st_mode):
            return f"type {stat.S_IFMT(seen.st_mode)}"
        key = (seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns)
        known, digest = _hashed.get(path, (None, ""))
        if known != key:
            with Path(path).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            # A write within the same tick of the clock would leave `key` as it is.
            if time.time_ns() - seen.st_ctime_ns > _SETTLED_NS:
                _hashed[path] = key, digest
        return digest
    except OSError:
        return "unreadable"
