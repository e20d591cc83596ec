"""The Docker sandbox: a container with no network and no mounts, so any engine will do."""

import secrets
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from agentlab.process.installed import interpreter_of
from agentlab.process.sandbox.spec import (
    DATA,
    TO_HAND_OVER,
    WRITABLE,
    Entry,
    Room,
    SandboxSpec,
    Unusable,
    output_of,
)
from agentlab.process.sandbox.usermap import NOBODY

LABEL = "agentlab.sandbox"

_PYTHON = "python3"
_APART = (
    *("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only"),
    *("--init=false", "--no-healthcheck"),
    *("--rm", "--interactive", "--pull=never", "--log-driver=none", f"--label={LABEL}"),
    f"--entrypoint={_PYTHON}",
)
_OUT_OF_MEMORY = ("docker", "events", "--since=1", "--until=0s", "--filter=event=oom")
_UNBOUNDED = (
    *(f"--user={NOBODY}:{NOBODY}", "--pids-limit=1024"),
    *(f"--tmpfs={folder}:exec,mode=1777" for folder in WRITABLE),
)


@dataclass(frozen=True)
class Docker:
    image: str

    def describe(self) -> str:
        if shutil.which("docker") is None:
            raise Unusable("Docker is not installed: install Docker Engine or Docker Desktop.")
        version = output_of(
            ["docker", "version", "--format={{.Server.Version}}"],
            "Docker does not answer: start it, and check that `docker ps` works for you.",
        )
        output_of(
            ["docker", "image", "inspect", "--format={{.Id}}", self.image],
            f"Docker lacks the sandbox's image: run `docker pull {self.image}`.",
        )
        trial = ("-I", "-S", "-c", "import ctypes, tomllib")
        output_of(
            ["docker", "run", *_APART, *_UNBOUNDED, self.image, *trial],
            f"Docker cannot run Python 3.11 or newer in {self.image} ({{}}): "
            "set AGENTLAB_SANDBOX_IMAGE to an image that has it as python3.",
        )
        return f"Docker {version}, with the image {self.image}"

    def entry(self, cell: SandboxSpec) -> Entry:
        name = f"agentlab-sandbox-{secrets.token_hex(8)}"
        room = cell.room
        limits, data = (_bounded(room), room.read_only) if room else (_UNBOUNDED, {})
        return Entry(
            opening=["docker", "run", f"--name={name}", *_APART, *limits, self.image, *cell.warden],
            command=[word.replace(sys.executable, _PYTHON) for word in cell.words],
            variables=cell.told,
            interpreter=interpreter_of(cell.own_program or ""),
            removal=["docker", "rm", "--force", "--volumes", name],
            autopsy=[*_OUT_OF_MEMORY, f"--filter=container={name}"] if room else (),
            contents={Path(DATA, file): content for file, content in data.items()},
            user=NOBODY if room else None,
        )


def _bounded(room: Room) -> tuple[str, ...]:
    """Return the options that limit a script. Root owns its read-only files; it runs as nobody."""
    return (
        *("--user=0:0", *(f"--cap-add={each}" for each in TO_HAND_OVER)),
        *(f"--memory={room.most_memory}", f"--memory-swap={room.most_memory}"),
        *(f"--pids-limit={room.most_processes}", f"--tmpfs={DATA}:mode=755"),
        *(f"--tmpfs={folder}:exec,mode=1777,size={size}" for folder, size in room.folders.items()),
    )
