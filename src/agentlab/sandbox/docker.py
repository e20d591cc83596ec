"""The sandbox elsewhere: a container with no network and no mounts, so any engine will do."""

import secrets
import shutil
import sys
from dataclasses import dataclass

from agentlab.sandbox.cells import WARDEN, WRITABLE, Cell, Entry, Unusable
from agentlab.sandbox.installed import interpreter_of
from agentlab.sandbox.probing import output_of

LABEL = "agentlab.sandbox"

_PYTHON = "python3"
_APART = (
    *("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--read-only"),
    *("--user=65534:65534", "--pids-limit=1024", "--init=false", "--no-healthcheck"),
    *(f"--tmpfs={folder}:exec,mode=1777" for folder in WRITABLE),
    *("--rm", "--interactive", "--pull=never", "--log-driver=none", f"--label={LABEL}"),
    f"--entrypoint={_PYTHON}",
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
        output_of(
            ["docker", "run", *_APART, self.image, "-I", "-S", "-c", "import ctypes, tomllib"],
            f"Docker cannot run Python 3.11 or newer in {self.image} ({{}}): "
            "set AGENTLAB_SANDBOX_IMAGE to an image that has it as python3.",
        )
        return f"Docker {version}, with the image {self.image}"

    def entry(self, cell: Cell) -> Entry:
        name = f"agentlab-sandbox-{secrets.token_hex(8)}"
        return Entry(
            opening=["docker", "run", f"--name={name}", *_APART, self.image, *WARDEN],
            command=[word.replace(sys.executable, _PYTHON) for word in cell.words],
            variables=cell.told,
            interpreter=interpreter_of(cell.own_program or ""),
            removal=["docker", "rm", "--force", "--volumes", name],
        )
