"""A command or Python agent as a program: its files, where they stand in git, and its command."""

import hashlib
import importlib.util
import os
import sys
from contextlib import suppress
from pathlib import Path

from agentlab.contracts.agents import Agent, AgentDefinition, Origin
from agentlab.contracts.errors import BadInput
from agentlab.sandbox.sources import Program
from agentlab.sandbox.starting import CANNOT_START, check_startable
from agentlab.sandbox.surroundings import expand
from agentlab.sandbox.trees import DISK, git

_HOST = "agentlab.agents.process.host"


def program_of(definition: AgentDefinition) -> Program:
    module = definition.python and definition.python.partition(":")[0]
    return Program(definition.command or (), definition.files, module)


def command_of(definition: AgentDefinition, task: str) -> list[str]:
    if definition.python:
        return [sys.executable, "-P", "-m", _HOST, definition.python]
    return expand(definition.command or (), task=task)


def is_in_its_folder(agent: Agent, folder: Path) -> bool:
    """Whether the files there are this very version's."""
    try:
        return folder.is_dir() and program_of(agent.definition).gather(DISK, folder) == agent.files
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
        return
    module = program_of(definition).module or ""
    path, top = module.replace(".", "/"), module.partition(".")[0]
    own = f"{path}.py" in agent.files or f"{path}/__init__.py" in agent.files
    if not (own or importlib.util.find_spec(top)):
        raise BadInput(
            CANNOT_START,
            f"{definition.name} cannot start: there is no module {module}.",
            f"Put {path}.py beside the agent's file, or install it where Agent Lab is installed.",
        )


def in_git(origin: Origin, revision: str | None = None) -> Origin:
    """With the commit that `revision` names, or with HEAD and what is not yet committed."""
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
    """Of changes to tracked files anywhere in the repository, and of new files in the folder."""
    plain = ("--binary", "--no-color", "--no-ext-diff", "--no-textconv", "--no-relative")
    changes = [git(folder, "diff", *plain, "HEAD", "--").stdout]
    new = git(folder, "ls-files", "-z", "--others", "--exclude-standard").stdout
    for name in sorted(filter(None, new.split(b"\0"))):
        content = DISK.content(folder / os.fsdecode(name)) or b""
        changes += [name, hashlib.sha256(content).digest()]
    return hashlib.sha256(b"\0".join(changes)).hexdigest() if any(changes) else None
