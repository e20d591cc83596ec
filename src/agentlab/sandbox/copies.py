"""Laying a stored version of a program out on disk, to run it from there."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from agentlab.contracts.errors import HarnessFault
from agentlab.contracts.files import as_bytes
from agentlab.sandbox.sources import Program, file_in
from agentlab.sandbox.starting import CANNOT_START
from agentlab.sandbox.trees import DISK, STUB, is_walked

SCRATCH_PREFIX = "agentlab-run-"


@dataclass(frozen=True)
class Copy:
    """The original's whole path is repeated under `root`, so `../shared.py` still leads there."""

    root: Path
    original: Path
    files: Mapping[str, str]

    @property
    def folder(self) -> Path:
        return self._mirror(self.original)

    def placed(self) -> Iterator[tuple[Path, Path, bytes]]:
        """Each file's path in the original, its path in the copy, and what is stored of it."""
        for name, text in self.files.items():
            source = self._source(name)
            yield source, self._mirror(source), as_bytes(text)

    def write(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for source, path, content in self.placed():
            path.parent.mkdir(parents=True, exist_ok=True)
            if not content.startswith(STUB):
                path.write_bytes(content)
                path.chmod(0o755)
            elif DISK.content(source) == content:
                path.symlink_to(source)
            else:
                raise no_longer_there(source)

    def borrow_the_rest(self, program: Program) -> None:
        """Link in what lies beside the version's files and is no part of it, such as `.venv`."""
        sources = [self._source(name) for name in self.files]
        above = {each for path in sources for each in path.parents} - set(self.root.parents)
        for folder in {self.original, *above}:
            for entry in folder.iterdir() if os.access(folder, os.R_OK | os.X_OK) else ():
                link, name = self._mirror(entry), os.path.relpath(entry, self.original)
                # What a glob would take in today, and this version lacks, belongs to a later one.
                later = (program.takes_in(name) and is_walked(entry)) or entry.name == "__pycache__"
                if not (later or os.path.lexists(link) or self.root.is_relative_to(entry)):
                    link.symlink_to(entry)

    def respell(self, words: Sequence[str]) -> list[str]:
        """A file that the command names by its absolute path is the copy's too."""

        def moved(word: str) -> str:
            name = file_in(word)
            if not (name.startswith("/") and name in self.files):
                return word
            option = f"{word.partition('=')[0]}=" if word.startswith("-") else ""
            return f"{option}{self._mirror(Path(name))}"

        return list(map(moved, words))

    def _source(self, name: str) -> Path:
        return Path(os.path.normpath(self.original / name))

    def _mirror(self, path: Path) -> Path:
        return self.root.joinpath(*path.parts[1:])


def no_longer_there(source: Path) -> HarnessFault:
    return HarnessFault(
        CANNOT_START, f"This version's {source.name} was too large to store, and has changed."
    )
