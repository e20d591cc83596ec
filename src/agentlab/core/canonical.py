"""JSON as the lab hashes and reads it.

The spelling is the standard library's, because it alone round-trips NUL and lone surrogates, which
models and logs really produce. orjson writes whatever it is sure to spell the same.
"""

import hashlib
import json
import math
import re
from contextlib import suppress
from operator import countOf
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import from_json

MAX_DEPTH = 100

# Each is searched for by itself, which is ten times as fast as one pattern for the three.
_WHOLE_HUGE_OR_TINY = [
    re.compile(number + rb"(?![^,\]}])")
    for number in (rb"\.0(?:000[0-9]+)?", rb"\+(?<=e\+)[0-9]+", rb"-(?<=e-)[0-9]+")
]
_NUMBER_AS_KEY = re.compile(rb'":(?<=[0-9]":)')
_NOTHING_BUT_JSON = (
    orjson.OPT_PASSTHROUGH_DATACLASS
    | orjson.OPT_PASSTHROUGH_DATETIME
    | orjson.OPT_PASSTHROUGH_SUBCLASS
)


def canonical(value: Any) -> bytes:
    """The one spelling of a value that is stored and hashed: ASCII, with sorted keys.

    It survives any JSON reader. Most spell 1.0 as 1, and all join the halves of a surrogate pair,
    which can move a key in the order, as can making text of a number. All that is done here first.
    """
    if text := _quickly(value, orjson.OPT_SORT_KEYS):
        return text
    text = _SORTED.encode(value).encode("ascii")
    if b"\\ud" in text or _NUMBER_AS_KEY.search(text) or _may_hold_an_odd_number(text):
        return _SORTED.encode(json.loads(text, parse_float=_plainest)).encode("ascii")
    return text


def compact(value: Any) -> bytes:
    """ASCII with keys in their declared order, for replies and capture files."""
    return _quickly(value) or _AS_DECLARED.encode(value).encode("ascii")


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


def parse_known(content: bytes) -> Any:
    """Parse JSON that the lab wrote or has already checked, at three times the speed."""
    try:
        return from_json(content, cache_strings="keys")
    except ValueError:
        return json.loads(content)


def _quickly(value: Any, options: int = 0) -> bytes | None:
    value = value.model_dump() if isinstance(value, BaseModel) else value
    try:
        text = orjson.dumps(value, _plain, options | _NOTHING_BUT_JSON)
    except TypeError:
        return None
    if not text.isascii() or b"\x7f" in text or _may_hold_an_odd_number(text):
        return None
    # orjson writes NaN as null, where the standard library refuses it.
    sure = text.count(b"null") == _nones_in_sight(value) or orjson.loads(text) == value
    return text if sure else None


def _nones_in_sight(value: Any) -> int:
    """No deeper than the fields of a listed record, which is quick to count."""
    if isinstance(value, dict):
        return sum(map(_nones_in_sight, value.values()))
    if isinstance(value, list):
        return sum([countOf(item.values(), None) for item in value if isinstance(item, dict)])
    return value is None


def _may_hold_an_odd_number(text: bytes) -> bool:
    return any(sign.search(text) for sign in _WHOLE_HUGE_OR_TINY)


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
_SORTED, _AS_DECLARED = (
    json.JSONEncoder(sort_keys=sort, separators=(",", ":"), allow_nan=False, default=_plain)
    for sort in (True, False)
)


_FENCE = re.compile(r"^[ \t]*```.*$", re.MULTILINE)


def fenced_json(reply: str) -> Any:
    """The whole reply, or what its one code fence holds. Raises ValueError."""
    around_fences = _FENCE.split(reply)
    inline = reply.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
    for text in (inline, *(around_fences[1:2] if len(around_fences) == 3 else ())):
        with suppress(ValueError):
            return parse_json(text)
    raise ValueError("it is not one whole JSON document")
