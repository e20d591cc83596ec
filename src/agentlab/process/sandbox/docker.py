"""The Docker sandbox: a container with no network and no mounts, so any engine will do."""

import secrets
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from agentlab.process.installed import interpreter_of
from agentlab.process.sandbox.spec import (
    DATA,
    SWITCH_USER_CAPABILITIES,
    WRITABLE,
    SandboxLaunch,
    SandboxSpec,
    SandboxUnavailable,
    ScriptLimits,
    output_of,
)
from agentlab.process.sandbox.usermap import NOBODY

LABEL = "agentlab.sandbox"

_PYTHON = "python3"
_ISOLATION = (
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
            raise SandboxUnavailable(
                "Docker is not installed: install Docker Engine or Docker Desktop."
            )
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
            ["docker", "run", *_ISOLATION, *_UNBOUNDED, self.image, *trial],
            f"Docker cannot run Python 3.11 or newer in {self.image} ({{}}): "
            "set AGENTLAB_SANDBOX_IMAGE to an image that has it as python3.",
        )
        return f"Docker {version}, with the image {self.image}"

    def launch(self, spec: SandboxSpec) -> SandboxLaunch:
        name = f"agentlab-sandbox-{secrets.token_hex(8)}"
        script = spec.script
        limits, data = (_bounded(script), script.read_only) if script else (_UNBOUNDED, {})
        return SandboxLaunch(
            start_command=[
                "docker",
                "run",
                f"--name={name}",
                *_ISOLATION,
                *limits,
                self.image,
                *spec.init_arguments,
            ],
            command=[word.replace(sys.executable, _PYTHON) for word in spec.words],
            variables=spec.environment,
            interpreter=interpreter_of(spec.own_program or ""),
            remove_command=["docker", "rm", "--force", "--volumes", name],
            oom_check=[*_OUT_OF_MEMORY, f"--filter=container={name}"] if script else (),
            contents={Path(DATA, file): content for file, content in data.items()},
            user=NOBODY if script else None,
        )


def _bounded(script: ScriptLimits) -> tuple[str, ...]:
    """Return the options that limit a script. Root owns its read-only files; it runs as nobody."""
    return (
        *("--user=0:0", *(f"--cap-add={each}" for each in SWITCH_USER_CAPABILITIES)),
        *(f"--memory={script.most_memory}", f"--memory-swap={script.most_memory}"),
        *(f"--pids-limit={script.most_processes}", f"--tmpfs={DATA}:mode=755"),
        *(
            f"--tmpfs={folder}:exec,mode=1777,size={size}"
            for folder, size in script.folders.items()
        ),
    )
