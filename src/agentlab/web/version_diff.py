"""Compute the differences between two versions of an agent, for display."""

import json
import re
from dataclasses import dataclass

from agentlab.core.agents import Agent, without_folders
from agentlab.core.canonical import sha256
from agentlab.core.diffs import LineKind, diff_lines
from agentlab.core.files import as_bytes
from agentlab.process.file_trees import STUB
from agentlab.repairs.secrets import secret_in

_KEY_LINE = re.compile(r"[A-Za-z0-9+/=]{40}")


@dataclass(frozen=True)
class PartDiff:
    name: str
    lines: list[tuple[LineKind, str]]


def part_diff(name: str, old: str | None, new: str | None) -> PartDiff:
    """Diff two texts, withholding secrets, so that removing a key does not put it on a page."""
    lines = diff_lines(old, new)
    if not secret_in("\n".join(line for _, line in lines), code=True):
        return PartDiff(name, lines)

    def shown(line: str) -> str:
        # A private key's own lines match no pattern for a secret.
        kind = "a private key" if _KEY_LINE.search(line) else secret_in(line, code=True)
        return f"[withheld: this line looks like it holds {kind}]" if kind else line

    return PartDiff(name, [(kind, shown(line)) for kind, line in lines])


def agent_diff(before: Agent, after: Agent) -> list[PartDiff]:
    old, new = _parts(before), _parts(after)
    diffs = [
        part_diff(without_folders([name])[0], old.get(name), new.get(name))
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    if not diffs and before.definition.command != after.definition.command:
        return [PartDiff("Definition", [("same", "Only a folder in `command` differs.")])]
    return diffs


def _parts(agent: Agent) -> dict[str, str]:
    """Split an agent into texts to compare. Instructions go by role, in case of a rename."""
    definition = agent.definition
    keys = definition.model_dump(exclude_defaults=True, exclude={"instructions"})
    if definition.command:
        keys["command"] = without_folders(definition.command)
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
    return parts | {name: _readable(text) for name, text in others.items()}


def _readable(text: str) -> str:
    content = as_bytes(text)
    if content.startswith(STUB):
        return f"Too large to store; sha256 {content.removeprefix(STUB).decode(errors='replace')}"
    if b"\0" in content:
        return f"Not text; sha256 {sha256(content)}"
    return content.decode(errors="backslashreplace")
