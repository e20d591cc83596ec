"""Find the files, the git revision and the command of an agent that is code."""

import hashlib
import importlib.util
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from agentlab.core.agents import Agent, AgentDefinition, Origin
from agentlab.core.errors import BadInput
from agentlab.process.environment import expand, passed_on
from agentlab.process.file_trees import DISK, git
from agentlab.process.import_paths import import_paths
from agentlab.process.sources import Program
from agentlab.process.start_checks import CANNOT_START, check_startable

_HOST = "agentlab.agents.python_host"
_BROWSER_HOST = "agentlab.agents.browser.host"


def program_of(definition: AgentDefinition, folder: Path) -> Program:
    module = definition.target and definition.target.partition(":")[0]
    python_path = passed_on(definition.env).get("PYTHONPATH", "")
    paths = import_paths(definition.command or [sys.executable], folder, python_path)
    return Program(definition.command or (), definition.files, module, paths)


def command_of(definition: AgentDefinition, task: str, port: int | None = None) -> list[str]:
    if definition.python:
        return [sys.executable, "-P", "-m", _HOST, definition.python, definition.answer]
    if definition.browser:
        return [sys.executable, "-P", "-m", _BROWSER_HOST, definition.browser]
    return expand(definition.command or (), task=task, **({"port": str(port)} if port else {}))


def is_in_its_folder(agent: Agent, folder: Path) -> bool:
    """Return whether the files in the folder are exactly this version's."""
    if agent.origin and agent.origin.from_commit:
        return False
    try:
        program = program_of(agent.definition, folder)
        return folder.is_dir() and program.gather(DISK, folder) == agent.files
    except BadInput:
        return False


def check_program(agent: Agent) -> None:
    definition = agent.definition
    if agent.origin is None:
        raise BadInput(
            "foreign_code",
            f"That version of {definition.name} is code that was imported, and was never read "
            "from this lab's own files.",
            "Check it out, read it, and name its agent file.",
        )
    if definition.command:
        check_startable(definition.command, agent.files, Path(agent.origin.folder))
    else:
        _check_target(agent)


def _check_target(agent: Agent) -> None:
    """Check that the module and its function or class exist, without importing the module."""
    definition = agent.definition
    name, (module, _, wanted) = definition.name, str(definition.target).partition(":")
    path = module.replace(".", "/")
    source = agent.files.get(f"{path}/__init__.py", agent.files.get(f"{path}.py"))
    if source is None and not _is_installed(module.partition(".")[0]):
        raise BadInput(
            CANNOT_START,
            f"{name} cannot start: there is no module {module}.",
            f"Put {path}.py beside the agent's file, or install it where Agent Lab is installed.",
        )
    may_define = rf"\b{wanted}\b|import\s*\*|__getattr__|globals\(|\0"
    if source is not None and not re.search(may_define, source):
        noun = "class" if definition.browser else "function"
        raise BadInput(
            CANNOT_START,
            f"{name} cannot start: there is no {noun} {wanted} in {module}.",
            f"Correct `{definition.kind}` in its file.",
        )


def _is_installed(package: str) -> bool:
    return package != "__main__" and importlib.util.find_spec(package) is not None


def in_git(origin: Origin, revision: str | None = None) -> Origin:
    """Add to an origin the commit that `revision` names, or HEAD and the uncommitted changes."""
    folder = Path(origin.folder)
    with suppress(BadInput):  # Without git there is no revision to record.
        start = next(filter(os.path.isdir, [folder, *folder.parents]))
        commit = git(start, "rev-parse", "--verify", "--quiet", f"{revision or 'HEAD'}^{{commit}}")
        if commit.returncode == 0:
            changes = None if revision else _uncommitted(folder)
            found = {"revision": commit.stdout.decode().strip(), "changes_sha256": changes}
            return origin.model_copy(update=found)
    return origin


def _uncommitted(folder: Path) -> str | None:
    """Hash the changes to tracked files in the repository, and the new files in the folder."""
    plain = ("--binary", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative")
    changes = [git(folder, "diff", *plain, "HEAD", "--").stdout]
    new = git(folder, "ls-files", "-z", "--others", "--exclude-standard").stdout
    for name in sorted(filter(None, new.split(b"\0"))):
        changes.append(name)
        with suppress(BadInput):  # One that cannot be read counts by its name.
            changes.append(hashlib.sha256(DISK.content(folder / os.fsdecode(name)) or b"").digest())
    return hashlib.sha256(b"\0".join(changes)).hexdigest() if any(changes) else None
