"""One change as lines, so that a word changed in a long prompt stands out."""

import difflib
import json
from collections.abc import Iterator

from agentlab.contracts.changes import Change

_MOST_MATCHED = 500


def lines_of(change: Change) -> Iterator[tuple[str, str]]:
    """Each line after its element's name. Text is quoted only beside a value that is not text."""
    plain = isinstance(change.before, str) and isinstance(change.after, str)

    def spelt(value: object) -> list[str]:
        text = str(value) if plain else json.dumps(value, indent=2, ensure_ascii=False)
        return text.split("\n") if text else []

    old = [] if change.kind == "added" else spelt(change.before)
    new = [] if change.kind == "removed" else spelt(change.after)
    stretches = [("replace", 0, len(old), 0, len(new))]
    if len(old) <= _MOST_MATCHED >= len(new):  # Matching is quadratic, and an agent writes them.
        stretches = [*difflib.SequenceMatcher(None, old, new).get_opcodes()]
    for fate, old_from, old_to, new_from, new_to in stretches:
        if fate != "equal":
            yield from (("del", line) for line in old[old_from:old_to])
        yield from (("span" if fate == "equal" else "ins", line) for line in new[new_from:new_to])
