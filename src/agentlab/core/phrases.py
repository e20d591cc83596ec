"""Word counts and lists for use in a sentence."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Sequence[str], *, most: int = 3) -> str:
    """Join items as in "a, b, c and 4 more". Agents choose some items, so each is cut short."""
    shown = [item if len(item) <= 80 else f"{item[:79]}…" for item in items[:most]]
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
