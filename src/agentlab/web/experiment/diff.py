"""What differs between two versions of an agent."""

import difflib
import json
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from agentlab.contracts.agents import Agent
from agentlab.contracts.canonical import sha256
from agentlab.contracts.files import as_bytes

LineKind = Literal["added", "removed", "same", "gap"]

_KINDS: dict[str, LineKind] = {"+": "added", "-": "removed", " ": "same", "@": "gap"}


@dataclass(frozen=True)
class PartDiff:
    name: str
    lines: list[tuple[LineKind, str]]


def agent_diff(before: Agent, after: Agent) -> list[PartDiff]:
    old, new = _parts(before), _parts(after)
    diffs = [PartDiff(name, _lines(old.get(name, ""), new.get(name, ""))) for name in old | new]
    return [diff for diff in diffs if diff.lines]


def _parts(agent: Agent) -> dict[str, str]:
    """Instructions go by their role, so that a renamed file is still compared with its elder."""
    definition = agent.definition
    keys = definition.model_dump(exclude_defaults=True, exclude={"instructions"})
    settings = [
        f"{path} = {json.dumps(value, ensure_ascii=False)}"
        for name, given in keys.items()
        for path, value in (
            [(f"{name}.{key}", each) for key, each in sorted(given.items())]
            if isinstance(given, dict)
            else [(name, given)]
        )
    ]
    parts = {"Definition": "\n".join(settings), "Instructions": agent.instructions}
    if definition.kind == "rule-based":
        return parts
    others = {name: text for name, text in agent.files.items() if name != definition.instructions}
    return parts | {_shown(name): _readable(text) for name, text in others.items()}


def _shown(name: str) -> str:
    return PurePath(name).name if name.startswith("/") else name


def _readable(text: str) -> str:
    return f"Not text; sha256 {sha256(as_bytes(text))}" if "\0" in text else text


def _lines(old: str, new: str) -> list[tuple[LineKind, str]]:
    headed = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2)
    # The first three lines are the two file names and the first hunk's position.
    return [(_KINDS[line[0]], "" if line[0] == "@" else line[1:]) for line in list(headed)[3:]]
