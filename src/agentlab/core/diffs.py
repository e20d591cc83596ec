"""Find the differences between two states of a world, or between two texts."""

import difflib
from collections.abc import Iterator
from typing import Any, Literal

from agentlab.core.canonical import canonical
from agentlab.core.models import Json, Model


class Change(Model):
    """One difference. `path` names keys, and list items by their `id` or else their position."""

    path: tuple[str, ...]
    kind: Literal["added", "removed", "changed"]
    before: Any = None
    after: Any = None


def changes_between(
    before: Any, after: Any, path: tuple[str, ...] = (), *, by_id: bool = True
) -> Iterator[Change]:
    """Yield each difference. Unless `by_id`, every list item is named by its position."""
    # They are compared as JSON, since Python holds `true` equal to 1.
    if canonical(before) == canonical(after):
        return
    old, new = _parts(before, by_id), _parts(after, by_id)
    alike = type(before) is type(after) and (old or new)
    inside = list(_inside(old, new, path, by_id)) if alike else []
    yield from inside or [Change(path=path, kind="changed", before=before, after=after)]


def _inside(old: Json, new: Json, path: tuple[str, ...], by_id: bool) -> Iterator[Change]:
    for key in old | new:
        if key not in new:
            yield Change(path=(*path, key), kind="removed", before=old[key])
        elif key not in old:
            yield Change(path=(*path, key), kind="added", after=new[key])
        else:
            yield from changes_between(old[key], new[key], (*path, key), by_id=by_id)


def _parts(value: Any, by_id: bool) -> Json:
    if not isinstance(value, list | tuple):
        return value if isinstance(value, dict) else {}
    named = {item.get("id"): item for item in value if by_id and _has_id(item)}
    return named if len(named) == len(value) else {str(at): item for at, item in enumerate(value)}


def _has_id(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("id"), str)


LineKind = Literal["added", "removed", "same", "gap"]

_KINDS: dict[str, LineKind] = {"+": "added", "-": "removed", " ": "same", "@": "gap"}


def diff_lines(old: str | None, new: str | None, *, context: int = 2) -> list[tuple[LineKind, str]]:
    """Return the diff of two texts that differ, which is never empty. None is a missing file."""
    before, after = _lines(old or ""), _lines(new or "")
    if before != after:
        headed = difflib.unified_diff(before, after, lineterm="", n=context)
        # The first three lines are the two file names and the first hunk's position.
        body = list(headed)[3:]
        return [(_KINDS[line[0]], "" if line[0] == "@" else _visible(line[1:])) for line in body]
    if old is None or new is None:
        return [("added" if old is None else "removed", "An empty file")]
    return [("same", "Only its line endings differ.")]


def _lines(text: str) -> list[str]:
    """Split lines as an interpreter would. `splitlines` also splits at other characters."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def _visible(line: str) -> str:
    """Escape invisible characters, which a model reads and a person who signs would miss."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)
