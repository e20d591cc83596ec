"""What an isolated agent is given of the lab, and what is kept from it."""

from collections.abc import Sequence
from pathlib import Path

from agentlab.contracts.agents import Agent
from agentlab.contracts.settings import PACKAGE
from agentlab.sandbox.cells import check_not_hidden
from agentlab.sandbox.choice import find_sandbox
from agentlab.sandbox.hiding import private_files

_CLIENT = (
    "agents/process/host.py",
    "agents/via/blocking.py",
    "agents/via/wire.py",
    "contracts/errors.py",
    "contracts/replies.py",
)


def client_library() -> dict[str, bytes]:
    """The host of a `python` agent and its tools, which need only the standard library."""
    modules = {f"agentlab/{name}": (PACKAGE / name).read_bytes() for name in _CLIENT}
    folders = {folder for name in modules for folder in Path(name).parents[:-1]}
    return modules | {f"{folder}/__init__.py": b"" for folder in folders}


def kept_from_agents(hidden: Sequence[Path]) -> list[Path]:
    """With the lab's secrets, wherever its settings put them."""
    return [*hidden, *private_files()]


def check_isolable(agent: Agent, guarded: Sequence[Path]) -> None:
    folder = Path(agent.origin.folder if agent.origin else "")
    check_not_hidden([folder / name for name in agent.files], kept_from_agents(guarded))
    find_sandbox()
