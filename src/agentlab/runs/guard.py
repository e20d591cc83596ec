"""The tamper guard: the checks, cases and fixtures, hashed before and after code is run."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import agentlab
from agentlab.contracts.errors import BadInput
from agentlab.contracts.settings import bundled

_SETTLED_NS = 2_000_000_000
# Hashes are remembered by what `stat` says, in which a writer cannot set the change time back.
_hashed: dict[Path, tuple[tuple[int, ...], str]] = {}


def guarded_folders() -> dict[str, Path]:
    """By the name that a changed path is reported under, each by its canonical path."""
    folders = {
        "agentlab": Path(agentlab.__file__).parent,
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


@dataclass(frozen=True)
class Guard:
    folders: dict[str, Path]
    before: dict[str, str]

    def changed(self) -> list[str]:
        """What was added, removed or altered since the guard was posted."""
        after = survey(self.folders)
        return sorted(n for n in self.before | after if self.before.get(n) != after.get(n))


def post_guard() -> Guard:
    folders = guarded_folders()
    return Guard(folders, survey(folders))


def survey(folders: dict[str, Path]) -> dict[str, str]:
    found = {}
    for name, folder in folders.items():
        others = set(folders.values()) - {folder}
        for path in _entries(folder, others):
            found[f"{name}/{path.relative_to(folder).as_posix()}"] = _digest(path)
    return found


def _entries(folder: Path, others: set[Path]) -> Iterator[Path]:
    """Python writes its caches as it goes, and no case is read from a hidden folder."""
    for parent, folders, files in os.walk(folder):
        here = Path(parent)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = [
            name
            for name in folders
            if name != "__pycache__" and not name.startswith(".") and here / name not in others
        ]
        yield from (here / name for name in [*files, *links])


def _digest(path: Path) -> str:
    try:
        link = os.path.realpath(path) if path.is_symlink() else ""
        seen = path.stat()
        if not stat.S_ISREG(seen.st_mode):
            return f"{link} {stat.S_IFMT(seen.st_mode)}"
        key = (seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns)
        known, digest = _hashed.get(path, (None, ""))
        if known != key:
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            # A write within the same tick of the clock would leave `key` as it is.
            if time.time_ns() - seen.st_ctime_ns > _SETTLED_NS:
                _hashed[path] = key, digest
        return f"{link} {digest}"
    except OSError:
        return "unreadable"
