"""What is put into a sandbox, and what each kind of sandbox must provide."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Protocol

from agentlab.contracts.errors import BadInput
from agentlab.sandbox.bounds import SCRATCH, WORKSPACE, Room
from agentlab.sandbox.copies import Copy, no_longer_there
from agentlab.sandbox.sources import file_in
from agentlab.sandbox.starting import CANNOT_START
from agentlab.sandbox.trees import DISK, STUB

SANDBOX_FAILED = "sandbox_failed"

ROOT = Path("/sandbox")
HOME = ROOT / "home"
LIBRARY = ROOT / "lib"
WRITABLE = ("/tmp", str(ROOT))

_COPY = ROOT / "files"
_THE_HOSTS = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_LOADER = """\
import sys
for name, text in zip(sys.argv[1::2], sys.argv[2::2]):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(text, name, "exec"), vars(module))
module.main()
"""


def _as_words(*modules: str) -> list[str]:
    """Modules of this package, each of which may import those before it. The last is run."""
    words = ["-I", "-S", "-c", _LOADER]
    for name in modules:
        words += [f"{__package__}.{name}", Path(__file__).with_name(f"{name}.py").read_text()]
    return words


_WARDEN = _as_words("warden")
_OVERSEER = _as_words("warden", "gauges", "syscalls", "workspaces", "overseer")


@dataclass(frozen=True)
class Cell:
    """One program to confine. `files` are its own, named from `original`, its folder outside."""

    command: Sequence[str]
    original: Path
    files: Mapping[str, str]
    variables: Mapping[str, str] = field(repr=False)
    port: int | None
    """The one loopback listener that it can reach, at the same address as outside."""
    hidden: Sequence[Path] = ()
    library: Mapping[str, bytes] = field(default_factory=dict)
    """Modules that its Python can import."""
    room: Room | None = None
    """An errand's bounds and files. An agent has none."""
    python_path: Sequence[Path] = ()
    """Folders outside whose copies its Python imports from."""

    @property
    def warden(self) -> list[str]:
        """What follows a Python's name, to make it the sandbox's first process."""
        return _OVERSEER if self.room else _WARDEN

    @property
    def folder(self) -> Path:
        return Path(WORKSPACE) if self.room else self._copy.folder

    @property
    def words(self) -> list[str]:
        return self._copy.respell(self.command)

    @property
    def own_program(self) -> str | None:
        """The program's text, where it is one of `files` and not something installed."""
        return self.files.get(file_in(self.command[0])) if "/" in self.command[0] else None

    @property
    def told(self) -> dict[str, str]:
        kept = {name: value for name, value in self.variables.items() if name not in _THE_HOSTS}
        home = SCRATCH[0] if self.room else str(HOME)
        imports = os.pathsep.join(map(str, [LIBRARY, *map(self._copy.mirror, self.python_path)]))
        return {**kept, "HOME": home, "TMPDIR": "/tmp", "PYTHONPATH": imports}

    def contents(self) -> dict[Path, bytes]:
        """By path inside."""
        contents = {LIBRARY / name: content for name, content in self.library.items()}
        for source, path, stored in self._copy.placed():
            contents[path] = _whole(source, stored)
        for name, content in self.room.workspace.items() if self.room else ():
            contents[self.folder / name] = content
        return contents

    @property
    def _copy(self) -> Copy:
        return Copy(_COPY, self.original, self.files)


@dataclass(frozen=True)
class Entry:
    """How to get one cell running: `opening` starts the warden, which then starts `command`."""

    opening: Sequence[str]
    command: Sequence[str]
    variables: Mapping[str, str] = field(repr=False)
    interpreter: str | None
    """What a script's first line names. If `env` missed it, the agent would seem to have failed."""
    removal: Sequence[str] = ()
    """Clears away what killing `opening` would leave."""
    autopsy: Sequence[str] = ()
    """Prints something if the sandbox had run out of memory."""
    inherited: Sequence[IO[bytes]] = ()
    """Open files that `opening` names by their descriptors."""
    contents: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    """What the warden must write besides the cell's own."""
    user: int | None = None
    """Whom a warden that starts as root hands over to."""
    most_processes: int | None = None
    """For RLIMIT_NPROC, where that counts this sandbox's alone."""


class Sandbox(Protocol):
    def describe(self) -> str:
        """Its name and version, once it has been seen to work. Raises `Unusable` if it does not."""

    def entry(self, cell: Cell) -> Entry: ...


class Unusable(Exception):
    """Says why this kind of sandbox cannot be used here, and what would mend that."""


def check_not_hidden(paths: Sequence[Path], hidden: Sequence[Path]) -> None:
    places = [os.path.realpath(place) for place in hidden]
    for path in paths:
        if any(map(Path(os.path.realpath(path)).is_relative_to, places)):
            raise BadInput(
                CANNOT_START,
                f"The agent's {path.name} leads into the lab's own files, which a sandbox hides.",
                "Keep the agent's files outside the lab's home, cases, fixtures and package.",
            )


def _whole(source: Path, stored: bytes) -> bytes:
    if not stored.startswith(STUB):
        return stored
    if DISK.content(source) == stored:
        content = source.read_bytes()
        if stored == STUB + hashlib.sha256(content).hexdigest().encode():
            return content
    raise no_longer_there(source)
