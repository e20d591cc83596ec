"""Finding and validating the case files in the bundled `scenarios/` folder and the user's own."""

import difflib
from pathlib import Path

from pydantic import ValidationError

from agentlab.contracts.cases import Case
from agentlab.contracts.errors import BadInput
from agentlab.contracts.files import read_toml
from agentlab.contracts.models import explain
from agentlab.contracts.settings import bundled
from agentlab.worlds.registry import WORLDS

# A stack's source lives beside the cases, and may be a project with settings of its own.
_NOT_CASES = ("stack.toml", "pyproject.toml", "Cargo.toml")


def case_names() -> list[str]:
    return list(_case_files())


def all_cases() -> list[Case]:
    return [load_case(name) for name in case_names()]


def load_case(name: str) -> Case:
    """Only the named file is read, so one broken case does not stop the others."""
    files = _case_files()
    if name not in files:
        close = difflib.get_close_matches(Path(name).stem.lower(), files, n=1)
        hint = f"Did you mean {close[0]}? " if close else ""
        raise BadInput(
            "unknown_case",
            f"There is no case {name[:80]!r}.",
            f"{hint}`agentlab case list` shows them all.",
        )
    path, *others = files[name]
    if others:
        raise BadInput(
            "invalid_case", f"Both {path} and {others[0]} define {name}.", "Rename one of them."
        )
    case = read_toml(path, Case, code="invalid_case")
    if problem := _problem(case, name):
        raise BadInput("invalid_case", f"{path}: {problem}.", "Correct the file.")
    return case


def _case_files() -> dict[str, list[Path]]:
    """A case is the file `ID.toml`, at any depth."""
    roots = dict.fromkeys(root.resolve() for root in (bundled("scenarios"), Path("scenarios")))
    files: dict[str, list[Path]] = {}
    for root in roots:
        for path in sorted(root.rglob("*.toml")):
            hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
            if not hidden and path.name not in _NOT_CASES:
                files.setdefault(path.stem, []).append(path)
    return files


def _problem(case: Case, name: str) -> str | None:
    if case.id != name:
        return f"`id` is {case.id!r}, but a case's file must be named after it"
    if not case.task.strip():
        return "`task` is empty"
    if len(set(case.tools)) < len(case.tools):
        return "`tools` lists a tool twice"
    world = WORLDS.get(case.world)
    if world is None:
        return f"`world` must be one of {', '.join(WORLDS)}"
    if unknown := [tool for tool in case.tools if tool not in world.tool_names]:
        return f"`tools` lists {unknown[0]!r}, but that world has {', '.join(world.tool_names)}"
    try:
        world.validate(case)
    except ValidationError as error:
        return explain(error)
    return None
