"""The stacks on disk that a browser may pick by name, and the plan for recording one."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from agentlab.captures.recording.story import phases_of
from agentlab.cases.catalogue import USER_CASES
from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.errors import BadInput, LabError
from agentlab.contracts.models import Model
from agentlab.contracts.settings import Settings
from agentlab.stacks import faults
from agentlab.stacks.choice import RuntimeName, actions_of, choose_runtime, stack_path
from agentlab.stacks.spec import Stack, load_stack

PaceName = Literal["quick", "full"]

_ASK_DOCKER_SECONDS = 3
_BELIEVE_DOCKER_SECONDS = 10


class Plan(Model):
    """A record job's spec. `sha256` ties it to the stack file as it was when it was planned."""

    stack: str
    sha256: str
    fault: str
    runtime: RuntimeName
    pace: PaceName
    services: list[str]
    action: str
    outage_seconds: float
    phases: list[str]


def stack_files() -> dict[str, Path]:
    """Daily, then each `./scenarios/NAME/stack.toml` under its folder's name."""
    found = {"daily": stack_path(None).resolve()}
    for file in filter(Path.is_file, map(stack_path, sorted(USER_CASES.glob("[!.]*/")))):
        name = file.parent.name
        if file.resolve() not in found.values() and name.isprintable():
            found[f"{name} (yours)" if name in found else name] = file.resolve()
    return found


def stack_on_disk(name: str) -> Stack:
    if not (file := stack_files().get(name)):
        raise BadInput(
            "unknown_stack",
            "No stack of that name is on disk.",
            "Start the workbench and its workers in the folder that holds your `scenarios/`.",
        )
    try:
        return load_stack(file)
    except BadInput as error:
        raise BadInput("unusable_stack", str(error).replace(str(file), file.name)) from None


def plan_for(name: str, fault: str | None, runtime: RuntimeName | None, pace: PaceName) -> Plan:
    """Refuses whatever is known not to work, before there is a job."""
    stack = stack_on_disk(name)
    spec = stack.spec
    fault, chosen = spec.fault(fault)
    runtime = runtime or ("process" if spec.has_commands else "docker")
    if problem := runtime_problem(stack, runtime):
        raise BadInput("unsupported_runtime", problem)
    faults.admit(fault, chosen, actions_of(runtime))
    return Plan(
        stack=name,
        sha256=fingerprint(stack),
        fault=fault,
        runtime=runtime,
        pace=pace,
        services=list(spec.services),
        action=faults.describe(chosen),
        outage_seconds=(spec.quick_pace if pace == "quick" else spec.pace).outage_seconds,
        phases=phases_of(chosen),
    )


def fingerprint(stack: Stack) -> str:
    return sha256(canonical(stack.spec.model_dump(mode="json")))


def runtime_problem(stack: Stack, runtime: RuntimeName) -> str | None:
    try:
        choose_runtime(stack, runtime)
    except BadInput as error:
        return error.message.replace(str(stack.file), stack.file.name)
    if runtime == "process":
        return None
    moment = int(time.monotonic() // _BELIEVE_DOCKER_SECONDS)
    return _docker_problem(os.environ.get("DOCKER_HOST"), moment)


def without_paths(text: str, settings: Settings) -> str:
    """The recorder writes for a terminal, and a page carries none of the lab's own paths."""
    names = {str(file.parent): f"scenarios/{file.parent.name}" for file in stack_files().values()}
    names[sys.executable] = "python"
    names[str(settings.home)] = "$AGENTLAB_HOME"
    names[f"{Path(tempfile.gettempdir()).resolve()}/"] = "$TMPDIR/"
    for path in sorted(names, key=len, reverse=True):
        text = text.replace(path, names[path])
    return text


@functools.lru_cache(maxsize=1)
def _docker_problem(_host: str | None, _moment: int) -> str | None:
    import docker

    from agentlab.stacks.containers.engine import asking, connect

    try:
        # `connect` has the patience of a recording, which a page must not have.
        with asking("be reached"), closing(docker.from_env(timeout=_ASK_DOCKER_SECONDS)) as client:
            client.ping()
        connect().close()
    except LabError as error:
        return str(error)
    if shutil.which("docker-compose"):
        return None
    with suppress(OSError, subprocess.SubprocessError):
        ask = ["docker", "compose", "version"]
        subprocess.run(ask, capture_output=True, check=True, timeout=_ASK_DOCKER_SECONDS)
        return None
    return "Docker has no Compose here. Install its Compose plugin."
