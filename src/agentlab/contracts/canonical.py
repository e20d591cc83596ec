"""JSON as the lab hashes and reads it.

The standard library does the work because it alone round-trips NUL and lone surrogates, which
models and logs really produce.
"""

import hashlib
import json
import math
import re
from typing import Any

from pydantic import BaseModel

MAX_DEPTH = 100

_MAY_READ_BACK_OTHERWISE = re.compile(rb"\\ud|\.0(?![0-9])|e\+")


def canonical(value: Any) -> bytes:
    """The one spelling of a value that is stored and hashed: ASCII, with sorted keys.

    It survives any JSON reader. Most spell 1.0 as 1, and all join the halves of a surrogate pair,
    which can move a key in the order. So both are done here first.
    """
    text = _encode(value, sort_keys=True)
    if _MAY_READ_BACK_OTHERWISE.search(text):
        return _encode(json.loads(text, parse_float=_plainest), sort_keys=True)
    return text


def compact(value: Any) -> bytes:
    """ASCII with keys in their declared order, for replies and capture files."""
    return _encode(value, sort_keys=False)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def parse_json(text: str | bytes, *, max_depth: int = MAX_DEPTH) -> Any:
    """Parse untrusted JSON. Raise ValueError on anything that `canonical` could not keep whole."""
    if isinstance(text, bytes):
        text = text.decode(json.detect_encoding(text), "surrogatepass")
    try:
        value = _STRICT.decode(text)
    except RecursionError:
        raise ValueError(f"nested more than {max_depth} deep") from None
    if text.count("[") + text.count("{") > max_depth and deeper_than(value, max_depth):
        raise ValueError(f"nested more than {max_depth} deep")
    return value


def _encode(value: Any, *, sort_keys: bool) -> bytes:
    text = json.dumps(
        value, sort_keys=sort_keys, separators=(",", ":"), allow_nan=False, default=_plain
    )
    return text.encode("ascii")


def _plain(value: object) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def _plainest(text: str) -> int | float:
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


def deeper_than(value: Any, limit: int) -> bool:
    level = [value]
    for _ in range(limit + 1):
        nested = [item for item in level if isinstance(item, dict | list)]
        if not nested:
            return False
        level = [
            child
            for item in nested
            for child in (item.values() if isinstance(item, dict) else item)
        ]
    return True


_STRICT = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_float=_finite, parse_constant=_finite
)
