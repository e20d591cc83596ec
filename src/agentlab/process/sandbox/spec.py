"""What is put into a sandbox, and what each kind of sandbox must provide."""

import hashlib
import math
import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import IO, Protocol

from agentlab.core.errors import BadInput
from agentlab.process.copies import Copy, no_longer_there
from agentlab.process.file_trees import DISK, STUB
from agentlab.process.sources import file_in
from agentlab.process.start_checks import CANNOT_START

WORKSPACE = "/sandbox/work"
DATA = "/data"
SCRATCH = ("/tmp", "/dev/shm")
SWITCH_USER_CAPABILITIES = ("CHOWN", "SETGID", "SETUID")
"""The capabilities with which a supervisor that is root starts the code as another user."""

_MIB = 1024 * 1024
_SUPERVISOR_MEMORY = 128 * _MIB


@dataclass(frozen=True)
class Bounds:
    seconds: float
    """Counted from the script's start, so a slow sandbox takes none of it."""
    memory_bytes: int
    """Of all its processes together."""
    processes: int
    """At once, threads included."""
    disk_bytes: int
    """Of the workspace and the scratch folders together, in whole blocks."""
    output_bytes: int
    """Of each of stdout and stderr."""
    files: int = 1000
    """Of the workspace and the scratch folders together, folders and links included."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < math.inf:
                raise ValueError(f"{name} must be above zero and finite")


@dataclass(frozen=True)
class ScriptLimits:
    """A script's limits and files, and the kernel limits that follow from them.

    The kernel's ceilings lie above the bounds, so that the supervisor sees which is passed.
    """

    bounds: Bounds
    workspace: Mapping[str, bytes] = field(repr=False)
    read_only: Mapping[str, bytes] = field(repr=False)

    @property
    def folders(self) -> dict[str, int]:
        """Map each writable folder to the most bytes that it may hold."""
        return dict.fromkeys((*SCRATCH, WORKSPACE), 2 * self.bounds.disk_bytes + _MIB)

    @property
    def most_processes(self) -> int:
        return 2 * self.bounds.processes + 16

    @property
    def most_memory(self) -> int:
        """Return the memory ceiling. Files are in memory, and twice more while they arrive."""
        files = sum(self.folders.values()) + 3 * sum(map(len, self.read_only.values()))
        return self.bounds.memory_bytes + files + _SUPERVISOR_MEMORY


SANDBOX_FAILED = "sandbox_failed"

ROOT = Path("/sandbox")
HOME = ROOT / "home"
LIBRARY = ROOT / "lib"
WRITABLE = ("/tmp", str(ROOT))

_COPY = ROOT / "files"
_HOST_ONLY = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_LOADER = """\
import sys
for name, text in zip(sys.argv[1::2], sys.argv[2::2]):
    module = sys.modules[name] = type(sys)(name)
    exec(compile(text, name, "exec"), vars(module))
module.main()
"""


def _python_arguments(*modules: str) -> list[str]:
    """Return Python's arguments to load these modules of the package, and run the last."""
    words = ["-I", "-S", "-c", _LOADER]
    for name in modules:
        words += [f"{__package__}.{name}", Path(__file__).with_name(f"{name}.py").read_text()]
    return words


_SANDBOX_INIT = _python_arguments("sandbox_init")
_SCRIPT_SUPERVISOR = _python_arguments("sandbox_init", "workspaces", "script_supervisor")


@dataclass(frozen=True)
class SandboxSpec:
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
    script: ScriptLimits | None = None
    """A script's limits and files. An agent has none."""
    python_path: Sequence[Path] = ()
    """Folders outside whose copies its Python imports from."""

    @property
    def init_arguments(self) -> list[str]:
        """Return the arguments that make a Python the sandbox's first process."""
        return _SCRIPT_SUPERVISOR if self.script else _SANDBOX_INIT

    @property
    def folder(self) -> Path:
        return Path(WORKSPACE) if self.script else self._copy.folder

    @property
    def words(self) -> list[str]:
        return self._copy.respell(self.command)

    @property
    def own_program(self) -> str | None:
        """Return the program's text, if it is one of `files` and not something installed."""
        return self.files.get(file_in(self.command[0])) if "/" in self.command[0] else None

    @property
    def environment(self) -> dict[str, str]:
        kept = {name: value for name, value in self.variables.items() if name not in _HOST_ONLY}
        home = SCRATCH[0] if self.script else str(HOME)
        imports = os.pathsep.join(map(str, [LIBRARY, *map(self._copy.mirror, self.python_path)]))
        return {**kept, "HOME": home, "TMPDIR": "/tmp", "PYTHONPATH": imports}

    def contents(self) -> dict[Path, bytes]:
        """Return the files to write, by their path inside the sandbox."""
        contents = {LIBRARY / name: content for name, content in self.library.items()}
        for source, path, stored in self._copy.placed():
            contents[path] = _whole(source, stored)
        for name, content in self.script.workspace.items() if self.script else ():
            contents[self.folder / name] = content
        return contents

    @property
    def _copy(self) -> Copy:
        return Copy(_COPY, self.original, self.files)


@dataclass(frozen=True)
class SandboxLaunch:
    """How to start a sandbox: `start_command` runs its first process, which runs `command`."""

    start_command: Sequence[str]
    command: Sequence[str]
    variables: Mapping[str, str] = field(repr=False)
    interpreter: str | None
    """What a script's first line names. If `env` missed it, the agent would seem to have failed."""
    remove_command: Sequence[str] = ()
    """Clears away what killing `start_command` would leave."""
    oom_check: Sequence[str] = ()
    """Prints something if the sandbox had run out of memory."""
    inherited: Sequence[IO[bytes]] = ()
    """Open files that `start_command` names by their descriptors."""
    contents: Mapping[Path, bytes] = field(default_factory=dict, repr=False)
    """Files to write besides those of the spec."""
    user: int | None = None
    """The user that a supervisor which starts as root switches to."""
    most_processes: int | None = None
    """For RLIMIT_NPROC, where that counts this sandbox's alone."""


class Sandbox(Protocol):
    def describe(self) -> str:
        """Try the sandbox, and return its name and version or raise `SandboxUnavailable`."""

    def launch(self, spec: SandboxSpec) -> SandboxLaunch: ...


class SandboxUnavailable(Exception):
    """A kind of sandbox cannot be used here. The message says why, and how to fix that."""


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


_SECONDS = 60


def output_of(command: Sequence[str], complaint: str) -> str:
    """Return a command's stdout, or raise `complaint` with the reason in place of its `{}`."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        reason = f"no answer in {_SECONDS} seconds"
    except OSError as error:
        reason = str(error.strerror)
    else:
        if done.returncode == 0:
            return done.stdout.decode(errors="replace").strip()
        reason = reason_in(done.stderr) or f"status {done.returncode}"
    raise SandboxUnavailable(complaint.replace("{}", reason))


def reason_in(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").splitlines()
    telling = [line.strip() for line in lines if line.strip() and "--help" not in line]
    return telling[-1][:300].rstrip(".") if telling else ""
