"""Read a program's files from the disk as it is, or from a git commit."""

import hashlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.core.files import MAX_TEXT_BYTES, decode_text, read_text

STUB = b"\0agentlab: too large to store; sha256 "
"""Opens what stands for a file over 1 MiB, which is part of a version by its hash alone."""

_INSTALLED = ("__pycache__", "node_modules", "site-packages")


class Tree(Protocol):
    def text(self, path: Path) -> str:
        """Read a file that must exist, with plain newlines."""

    def content(self, path: Path) -> bytes | None:
        """Return a file's exact bytes, a stub if it is too large, or None if there is no file."""

    def under(self, folder: Path) -> Iterator[Path]:
        """List every file at any depth, except those that `is_own_name` rules out."""


def is_own_name(name: str) -> bool:
    """Say whether a file of this name can be part of a program.

    Hidden files hold secrets and environments, and the other excluded names are installed code.
    """
    return name in (".", "..") or not (name.startswith(".") or name in _INSTALLED)


def is_walked(path: Path) -> bool:
    """Say whether a glob enters a path: it is not hidden, an environment or a link to a folder."""
    linked = path.is_symlink() and os.path.isdir(path)  # noqa: PTH112
    return is_own_name(path.name) and not (linked or os.path.lexists(path / "pyvenv.cfg"))


class Disk:
    def text(self, path: Path) -> str:
        return read_text(path)

    def content(self, path: Path) -> bytes | None:
        if not os.path.isfile(path):  # noqa: PTH113 - it raises nothing for an overlong name
            return None
        try:
            with path.open("rb") as file:
                if os.fstat(file.fileno()).st_size <= MAX_TEXT_BYTES:
                    return file.read()
                return STUB + hashlib.file_digest(file, "sha256").hexdigest().encode()
        except OSError as error:
            raise BadInput(
                "unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path."
            ) from None

    def under(self, folder: Path) -> Iterator[Path]:
        for parent, folders, files in os.walk(folder):
            folders[:] = [name for name in folders if is_walked(Path(parent, name))]
            yield from (Path(parent, name) for name in filter(is_own_name, files))


DISK = Disk()


@dataclass(frozen=True)
class Commit:
    """The files of one git commit, read without touching the working tree."""

    revision: str
    _listings: dict[Path, set[str]] = field(default_factory=dict, init=False, compare=False)

    def __post_init__(self) -> None:
        if not self.revision.strip() or self.revision.startswith("-"):
            raise BadInput("invalid_agent", "@git: needs a revision.", "For example NAME@git:main.")

    def text(self, path: Path) -> str:
        origin, shown = f"{path} at {self.revision}", self._show(path)
        if shown.returncode:
            reason = shown.stderr.decode(errors="replace").strip().removeprefix("fatal: ")
            raise BadInput(
                "invalid_agent",
                f"git cannot show {origin}: {reason.rstrip('.')}.",
                "Check the revision. In CI, fetch it first: a shallow clone may not have it.",
            )
        return decode_text(shown.stdout, origin, limit=MAX_TEXT_BYTES)

    def content(self, path: Path) -> bytes | None:
        start, inside = _nearest_folder(path)
        if inside.as_posix() not in self._listing(start) or (shown := self._show(path)).returncode:
            return None
        large = len(shown.stdout) > MAX_TEXT_BYTES
        return STUB + sha256(shown.stdout).encode() if large else shown.stdout

    def under(self, folder: Path) -> Iterator[Path]:
        start, inside = _nearest_folder(folder / "_")
        for path in map(Path, sorted(self._listing(start))):
            if inside.parent in path.parents:
                within = path.relative_to(inside.parent)
                if all(map(is_own_name, within.parts)):
                    yield folder / within

    def _listing(self, folder: Path) -> set[str]:
        """List a folder once. Following imports asks for too many files to run git for each."""
        if folder not in self._listings:
            listed = git(folder, "ls-tree", "-rz", "--name-only", self.revision)
            self._listings[folder] = set(_names(listed.stdout))
        return self._listings[folder]

    def _show(self, path: Path) -> subprocess.CompletedProcess[bytes]:
        start, inside = _nearest_folder(path)
        return git(start, "cat-file", "blob", f"{self.revision}:./{inside.as_posix()}")


def repository_of(folder: Path) -> Path | None:
    """Return the top of the git working tree that holds the folder, if any."""
    tops = (each for each in (folder, *folder.parents) if os.path.lexists(each / ".git"))
    return next(tops, None)


def changed_since(folder: Path, revision: str) -> Iterator[Path]:
    """List the tracked files that were added, edited or removed in the folder's repository."""
    if top := repository_of(folder):
        listed = git(top, "diff", "-z", "--name-only", "--no-renames", revision, "--")
        yield from (top / name for name in _names(listed.stdout))


def _names(listing: bytes) -> list[str]:
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def git(
    folder: Path, *arguments: str | Path, index: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run git in a folder. With an `index`, the repository's own index is left alone."""
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            capture_output=True,
            env={**os.environ, "GIT_INDEX_FILE": str(index)} if index else None,
            stdin=subprocess.DEVNULL,
            check=False,
        )
    except FileNotFoundError:
        raise BadInput("missing_program", "@git: needs git.", "Install git.") from None


def _nearest_folder(path: Path) -> tuple[Path, Path]:
    """Split a path at its nearest existing folder, since its own may have been deleted."""
    whole = Path(os.path.realpath(path))
    folder = next(filter(os.path.isdir, whole.parents))
    return folder, whole.relative_to(folder)
