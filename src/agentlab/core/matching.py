"""Match a call against what a case says of it: its route, and some of its arguments."""

import json
import re
from typing import Any

ROUTE = re.compile(r"(?i)([a-z]+|\*) +(/[^\s?]*)")
"""`METHOD /path`, in which `*` stands for any method or for one segment."""


def on_route(pattern: str, tool: str) -> bool:
    """Tell whether a call's `tool` is the one that a case names, or a request on that route."""
    wanted, given = ROUTE.fullmatch(pattern), ROUTE.fullmatch(tool)
    if not (wanted and given):
        return pattern == tool
    ours, theirs = wanted[2].strip("/").split("/"), given[2].strip("/").split("/")
    return (
        wanted[1].upper() in ("*", given[1].upper())
        and len(ours) == len(theirs)
        and all(part in ("*", other) for part, other in zip(ours, theirs, strict=True))
    )


def has_arguments(given: Any, wanted: Any) -> bool:
    """Tell whether `given` holds `wanted`. Other keys are free, and 7, 7.0 and "7" are alike."""
    if isinstance(wanted, dict):
        return isinstance(given, dict) and all(
            name in given and has_arguments(given[name], part) for name, part in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(given, list):
        return len(given) == len(wanted) and all(map(has_arguments, given, wanted))
    return as_text(given) == as_text(wanted)


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
