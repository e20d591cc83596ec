"""Write the JSON that the lab hashes and signs, and parse untrusted JSON strictly.

Both use the standard library, because it round-trips NUL and lone surrogates, which models and
logs really produce.
"""

import hashlib
import json
import math
import re
from contextlib import suppress
from enum import Enum
from typing import Any
from uuid import UUID

from pydantic import BaseModel

MAX_DEPTH = 100

_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)


def canonical(value: Any) -> bytes:
    """Serialise a value in the one form that is stored and hashed: ASCII, with sorted keys.

    The bytes survive a trip through any JSON reader. Most readers write 1.0 as 1. All of them join
    the halves of a surrogate pair and turn a numeric key into text, and either can change the
    order of keys. Reading the value back once makes those changes before it is hashed.
    """
    read_back = json.loads(_dump(value, sort_keys=True), parse_float=_int_if_whole)
    return _dump(read_back, sort_keys=True).encode("ascii")


def compact(value: Any) -> bytes:
    """Serialise a value as ASCII with keys in their declared order, for replies and captures."""
    return _dump(value, sort_keys=False).encode("ascii")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class StrictDecoder(json.JSONDecoder):
    def __init__(self) -> None:
        super().__init__(
            object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
        )


def parse_json(text: str | bytes, *, max_depth: int = MAX_DEPTH) -> Any:
    """Parse untrusted JSON. Raise ValueError on anything that `canonical` could not keep whole."""
    with suppress(RecursionError):
        value = json.loads(text, cls=StrictDecoder)
        if not deeper_than(value, max_depth):
            return value
    raise ValueError(f"nested more than {max_depth} deep")


def fenced_json(reply: str) -> Any:
    """Parse a model's reply, or the one code fence in it, as JSON. Raise ValueError otherwise."""
    around_fences = _FENCE.split(reply)
    inline = reply.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    for text in (inline, *(around_fences[1:2] if len(around_fences) == 3 else ())):
        with suppress(ValueError):
            return parse_json(text)
    raise ValueError("it is not one whole JSON document")


def deeper_than(value: Any, limit: int) -> bool:
    """Return whether lists and objects are nested more than `limit` deep."""
    level = [value]
    for _ in range(limit + 1):
        nested = [item for item in level if isinstance(item, (dict, list))]
        if not nested:
            return False
        level = [
            child
            for item in nested
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


def _dump(value: Any, *, sort_keys: bool) -> str:
    return json.dumps(
        value, sort_keys=sort_keys, separators=(",", ":"), allow_nan=False, default=_json_form
    )


def _json_form(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _int_if_whole(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("an object repeats a key")
    return mapping


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number
