"""Decide which of the lab's files an agent's process may see, in the sandbox and outside it."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from agentlab.core.agents import Agent
from agentlab.core.errors import BadInput
from agentlab.core.settings import PACKAGE, Settings, bundled
from agentlab.process.hidden_paths import sparing, why_paths_cannot_be_hidden
from agentlab.process.sandbox.choice import find_sandbox, private_files
from agentlab.process.sandbox.spec import check_not_hidden
from agentlab.process.start_checks import is_script

_CLIENT = (
    "agents/python_host.py",
    "agents/via/blocking.py",
    "core/errors.py",
    "core/replies.py",
)


def client_library() -> dict[str, bytes]:
    """Return the modules that a sandboxed `python` agent needs. They use no other package."""
    modules = {f"agentlab/{name}": (PACKAGE / name).read_bytes() for name in _CLIENT}
    folders = {folder for name in modules for folder in Path(name).parents[:-1]}
    return modules | {f"{folder}/__init__.py": b"" for folder in folders}


def hidden_in_sandbox(hidden: Sequence[Path]) -> list[Path]:
    """Add the lab's secret files, wherever its settings put them, to the hidden paths."""
    return [*hidden, *private_files()]


def check_isolable(agent: Agent, guarded: Sequence[Path]) -> None:
    folder = Path(agent.origin.folder if agent.origin else "")
    check_not_hidden([folder / name for name in agent.files], hidden_in_sandbox(guarded))
    find_sandbox()


def keys_and_answers(settings: Settings, case_files: Sequence[Path]) -> list[Path]:
    """List what is hidden from a program outside the sandbox. The database holds answers too."""
    private = [settings.home / name for name in ("keys", "postgres", "captures")]
    for folder in private:  # Another run may make one, and only what exists can be covered.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    cases = [Path("scenarios"), bundled("scenarios"), bundled("fixtures"), *case_files]
    return [*private, *filter(None, [settings.signing_key_file]), *cases]


def why_unconfined(agent: Agent) -> str | None:
    """Say why an agent could read the lab's keys and answers, or return None if it cannot."""
    if agent.isolated:
        return None
    return why_paths_cannot_be_hidden() if agent.definition.confine else "it has `confine = false`"


def check_confined_if_blind(agent: Agent) -> None:
    if agent.origin and agent.origin.blind and (why := why_unconfined(agent)):
        raise not_blind(agent, why)


def not_blind(agent: Agent, why: str) -> BadInput:
    return BadInput(
        "unconfined",
        f"{agent.definition.name} would run unconfined and could read the answers, because {why}. "
        "A blind test refuses that.",
        "Run it in the sandbox. `agentlab doctor` says how to get one.",
    )


def hidden_from(agent: Agent, folder: Path, private: Sequence[Path]) -> list[Path]:
    """List the paths to hide from an agent, which is none if it runs unconfined.

    Its own files, its Python and its scratch space stay visible.
    """
    if why_unconfined(agent):
        return []
    answers = {path.resolve() for path in private}
    own = [folder / name for name in agent.files if _may_be_shared(folder / name, answers)]
    return list(sparing(private, [folder, *own, Path(sys.prefix), Path(tempfile.gettempdir())]))


def _may_be_shared(path: Path, answers: set[Path]) -> bool:
    """Return whether a file that an agent names stays visible: its code, or its own data.

    Data counts only among the cases. Naming a key, a case or its tasks does not reveal it.
    """
    among_cases = path.resolve().is_relative_to(Path("scenarios").resolve())
    is_data = among_cases and path.suffix.lower() != ".toml" and path.resolve() not in answers
    return is_script(path.name) or is_data
