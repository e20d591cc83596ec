"""Two texts as the lines in which they differ, for a terminal or a page."""

import difflib
from typing import Literal

LineKind = Literal["added", "removed", "same", "gap"]

_KINDS: dict[str, LineKind] = {"+": "added", "-": "removed", " ": "same", "@": "gap"}


def diff_lines(old: str | None, new: str | None, *, context: int = 2) -> list[tuple[LineKind, str]]:
    """None is a file that is not there. The two differ, so something is always said."""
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
    """Split as an interpreter would. `splitlines` also breaks where it sees none."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return lines if lines[-1] else lines[:-1]


def _visible(line: str) -> str:
    """A person signs for what they see, and a model also reads characters that take no room."""
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in line)
