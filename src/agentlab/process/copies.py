"""Write a stored version of a program to disk, to run it from there."""

import os
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentlab.core.errors import HarnessFault
from agentlab.core.files import as_bytes
from agentlab.process.file_trees import DISK, STUB, changed_since, git, is_walked, repository_of
from agentlab.process.sources import Program, file_in
from agentlab.process.start_checks import CANNOT_START

SCRATCH_PREFIX = "agentlab-run-"


@dataclass(frozen=True)
class Copy:
    """A program's stored files, placed under a scratch folder.

    The original's whole path is repeated under `root`, so `../shared.py` still leads there.
    """

    root: Path
    original: Path
    files: Mapping[str, str]

    @property
    def folder(self) -> Path:
        return self.mirror(self.original)

    def mirror(self, path: Path) -> Path:
        return self.root.joinpath(*path.parts[1:])

    def placed(self) -> Iterator[tuple[Path, Path, bytes]]:
        """Yield each file's path in the original, its path in the copy, and its stored bytes."""
        for name, text in self.files.items():
            source = self._source(name)
            yield source, self.mirror(source), as_bytes(text)

    def check_out(self, revision: str) -> set[Path]:
        """Write every file of a commit, and return the paths that have changed since."""
        top = repository_of(self.original) or self.original
        index, prefix = self.root / ".index", f"--prefix={self.mirror(top)}/"
        for step in (("read-tree", revision), ("checkout-index", "--all", prefix)):
            if git(top, *step, index=index).returncode:
                raise HarnessFault(
                    CANNOT_START,
                    f"Commit {revision[:8]} cannot be checked out.",
                    "Fetch it, and make sure that TMPDIR has room.",
                )
        changed = set(changed_since(top, revision))
        for folder, folders, files in os.walk(self.mirror(top)):
            if not (folders or files):  # A submodule, which git leaves empty.
                if self._unmirror(folder) in changed:
                    name = Path(folder).name
                    raise HarnessFault(
                        CANNOT_START, f"The submodule {name} has changed since then."
                    )
                Path(folder).rmdir()
        return changed

    def write(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for source, path, content in self.placed():
            if os.path.lexists(path):  # It was checked out, with its own mode.
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            if not content.startswith(STUB):
                path.write_bytes(content)
                path.chmod(0o755)
            elif DISK.content(source) == content:
                path.symlink_to(source)
            else:
                raise no_longer_there(source)

    def borrow_the_rest(self, program: Program, withheld: Container[Path] = ()) -> None:
        """Link in what lies beside the version's files and is no part of it, such as `.venv`."""
        written = {self._unmirror(folder) for folder, _, _ in os.walk(self.root)}
        for folder in {self.original, *(written - set(self.root.parents))}:
            readable = folder.is_dir() and os.access(folder, os.R_OK | os.X_OK)
            for entry in folder.iterdir() if readable else ():
                link, name = self.mirror(entry), os.path.relpath(entry, self.original)
                # What a glob would take in today, and this version lacks, belongs to a later one.
                later = (program.takes_in(name) and is_walked(entry)) or entry.name == "__pycache__"
                later = later or entry in withheld
                if not (later or os.path.lexists(link) or self.root.is_relative_to(entry)):
                    link.symlink_to(entry)

    def respell(self, words: Sequence[str]) -> list[str]:
        """Rewrite a command's absolute paths to the program's files to name the copy's."""

        def moved(word: str) -> str:
            name = file_in(word)
            if not (name.startswith("/") and name in self.files):
                return word
            option = f"{word.partition('=')[0]}=" if word.startswith("-") else ""
            return f"{option}{self.mirror(Path(name))}"

        return list(map(moved, words))

    def _unmirror(self, path: str) -> Path:
        return "/" / Path(path).relative_to(self.root)

    def _source(self, name: str) -> Path:
        return Path(os.path.normpath(self.original / name))


def no_longer_there(source: Path) -> HarnessFault:
    return HarnessFault(
        CANNOT_START, f"This version's {source.name} was too large to store, and has changed."
    )
