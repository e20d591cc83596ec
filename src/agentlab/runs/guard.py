"""The tamper guard: the checks, cases and fixtures, hashed before and after code is run."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlab.contracts.errors import BadInput
from agentlab.contracts.settings import PACKAGE, bundled

_CHANGES_BY_ITSELF = re.compile(r"__pycache__|\.git|\.venv|\.\w+_cache")
_SETTLED_NS = 2_000_000_000
# Hashes are remembered by what `stat` says, in which a writer cannot set the change time back.
_hashed: dict[str, tuple[tuple[int, ...], str]] = {}


def guarded_folders() -> dict[str, Path]:
    """By the name that a changed path is reported under, each by its canonical path."""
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
    """Code that the lab runs could point a link anywhere, and so choose what is overwritten."""
    if path.is_symlink() and not (path.is_char_device() or path.is_fifo()):
        raise BadInput("guarded_path", f"{path} is a symbolic link.", "Name a plain file.")
    check_outside(path, str(path))


@dataclass(frozen=True)
class Guard:
    """`folders` are the guarded ones, and those that links in them lead to."""

    folders: dict[str, Path]
    before: dict[str, str]

    def changed(self) -> list[str]:
        """What was added, removed or altered since the guard was posted."""
        after = _survey(self.folders)
        return sorted(n for n in self.before | after if self.before.get(n) != after.get(n))


def post_guard() -> Guard:
    """Links are followed now and never afterwards, when one might lead to the whole disk."""
    folders = guarded_folders()
    waiting = list(folders.items())
    while waiting:
        for name, entry in _entries(*waiting.pop(), set()):
            if entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 - it never raises
                target, known = Path(os.path.realpath(entry)), folders.values()
                if not any(target.is_relative_to(f) or f.is_relative_to(target) for f in known):
                    folders[name] = target
                    waiting.append((name, target))
    return Guard(folders, _survey(folders))


def _survey(folders: dict[str, Path]) -> dict[str, str]:
    # A guarded folder's own name may be a link, which can be pointed elsewhere.
    found = {name: str(path) for name, path in guarded_folders().items()}
    roots = set(map(str, folders.values()))
    for root, folder in folders.items():
        found |= {name: _digest(entry) for name, entry in _entries(root, folder, roots)}
    return found


def _entries(root: str, folder: Path, roots: set[str]) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All but folders. One of `roots` that lies inside is left to be listed under its own name."""
    waiting = [(root, str(folder))]
    while waiting:
        above, path = waiting.pop()
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                name = f"{above}/{entry.name}"
                if not entry.is_dir(follow_symlinks=False):
                    yield name, entry
                elif not (entry.path in roots or _CHANGES_BY_ITSELF.fullmatch(entry.name)):
                    waiting.append((name, entry.path))


def _digest(entry: os.DirEntry[str]) -> str:
    link = os.path.realpath(entry) if entry.is_symlink() else ""
    try:
        seen = entry.stat()
        if not stat.S_ISREG(seen.st_mode):
            return f"{link} {stat.S_IFMT(seen.st_mode)}"
        key = (seen.st_ino, seen.st_size, seen.st_mtime_ns, seen.st_ctime_ns)
        known, digest = _hashed.get(entry.path, (None, ""))
        if known != key:
            with Path(entry).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            # A write within the same tick of the clock would leave `key` as it is.
            if time.time_ns() - seen.st_ctime_ns > _SETTLED_NS:
                _hashed[entry.path] = key, digest
        return f"{link} {digest}"
    except OSError:
        return f"{link} unreadable"
