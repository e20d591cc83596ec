"""Choose the runtime that a stack runs on."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from agentlab.core.errors import BadInput
from agentlab.core.files import file_named
from agentlab.core.settings import Settings, bundled
from agentlab.stacks.containers.runtime import DockerRuntime
from agentlab.stacks.owned_resources import OwnedResources
from agentlab.stacks.processes import ProcessRuntime
from agentlab.stacks.runtime import Runtime
from agentlab.stacks.spec import Action, Stack
from agentlab.store.postgres import programs

RuntimeName = Literal["process", "docker"]


def stack_path(given: Path | None) -> Path:
    """Resolve a stack file, Daily's by default. A folder stands for the stack file in it."""
    path = given or bundled("scenarios") / "daily"
    return file_named(path, "stack.toml") if path.is_dir() else path


def choose_runtime(stack: Stack, wanted: RuntimeName | None) -> RuntimeName:
    """Choose processes, which need nothing installed, unless there is only a Compose file."""
    spec = stack.spec
    if wanted == "process" and not spec.has_commands:
        raise BadInput(
            "unsupported_runtime",
            f"The stack {spec.name} cannot run as processes: its services have no `command`.",
            "Use `--runtime docker`.",
        )
    if wanted == "docker" and not spec.docker:
        raise BadInput(
            "unsupported_runtime",
            f"The stack {spec.name} cannot run on Docker: it names no Compose file.",
            f"Add a `[docker]` table to {stack.file}, or use `--runtime process`.",
        )
    chosen = wanted or ("process" if spec.has_commands else "docker")
    if chosen == "docker" and spec.docker and not (stack.folder / spec.docker.compose).is_file():
        raise BadInput(
            "invalid_stack",
            f"{stack.file} names {spec.docker.compose}, which is not a file.",
            "Give the Compose file's path, from the stack file's folder.",
        )
    return chosen


def actions_of(name: RuntimeName) -> frozenset[Action]:
    return ProcessRuntime.actions if name == "process" else DockerRuntime.actions


def make_runtime(
    name: RuntimeName,
    stack: Stack,
    secrets: Mapping[str, str],
    owned: OwnedResources,
    settings: Settings,
    progress: Callable[[str], None],
) -> Runtime:
    """Build a runtime. Nothing is started or written until its `up`."""
    if name == "process":
        return ProcessRuntime(
            stack, secrets, owned, lambda: programs.obtain(settings.home, None, progress)
        )
    return DockerRuntime(stack, secrets, owned, settings.sandbox_image, progress)
