"""Comparing what an app made with what is right, and what it shows with what it made."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from agentlab.core.canonical import parse_json
from agentlab.core.models import Json

_WORD = re.compile(r"(-?\d{1,30}(?:\.\d{1,30})?)(?!\w)|\w+")
_THOUSANDS = re.compile(r"(?<=\d)[,\u00a0\u202f](?=\d{3}(?!\d))")


def mistakes(text: str, right: Json) -> list[str]:
    """Layout, the order of keys and further keys at the top are the app's own affair."""
    try:
        found = _parsed(text)
    except ValueError:
        return ["it is not JSON"]
    if not isinstance(found, dict):
        return ["it is not a JSON object"]
    return list(_differences({key: found[key] for key in right if key in found}, right))


def not_shown(text: str, preview: str) -> list[str]:
    """Each value must follow its key, as it does in source, in a tree and in a table alike."""
    try:
        parts = list(_leaves(_parsed(text)))
    except ValueError:
        parts = text.splitlines()
    # A comma between digits may set thousands apart, or the items of a list.
    readings = _words(preview), _words(_THOUSANDS.sub("", preview))
    return [part for part in parts if not any(_words(part) in shown for shown in readings)]


def _parsed(text: str) -> Any:
    return parse_json(text.removeprefix("\ufeff"))


def _differences(found: Json, right: Json, within: str = "") -> Iterator[str]:
    for key in right | found:
        name = f"`{within}{key[:40]}`"
        if key not in found:
            yield f"{name} is missing"
        elif key not in right:
            yield f"{name} should not be there"
        elif isinstance(right[key], dict) and isinstance(found[key], dict):
            yield from _differences(found[key], right[key], f"{within}{key}.")
        elif found[key] != right[key] or isinstance(found[key], bool):
            yield f"{name} is {_spelt(found[key])[:30]}, not {_spelt(right[key])}"


def _leaves(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{name}: ")
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield key + (value if isinstance(value, str) else _spelt(value))


def _words(text: str) -> str:
    """Set apart by spaces, so that 12 is not found in 120. A number has one spelling."""
    words = (
        f"{Decimal(found[1]).normalize():f}" if found[1] else found[0]
        for found in _WORD.finditer(text)
    )
    return "".join(f" {word} " for word in words)


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
