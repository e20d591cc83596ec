"""Find the time, level, service and message among the fields of a JSON, logfmt or CSV record."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from agentlab.captures.importing.entries import Entry, Unreadable
from agentlab.captures.importing.times import TimeParser
from agentlab.core.canonical import MAX_DEPTH, deeper_than
from agentlab.core.captures import Level, level_in, level_named, level_numbered
from agentlab.core.redaction import HEADER_FIELD, REDACTED


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Best first, in lower case and without punctuation, so that `@timestamp` is `timestamp`.
TIME = [
    "tsns",
    "timestamp",
    "time",
    "ts",
    "t",
    "datetime",
    "asctime",
    "date",
    "eventtime",
    "logtime",
    "timegenerated",
    "timestamputc",
    "timeutc",
    "timeiso8601",
    "timelocal",
    "timemillis",
    "tdate",
    "instantepochsecond",
    "timestampseconds",
    "recordtimetimestamp",
    "timecreated",
    "createdat",
    "created",
    "starttime",
    "edgestarttimestamp",
    "observedtimestamp",
]
LEVEL = [
    "level",
    "loglevel",
    "severity",
    "levelname",
    "severitytext",
    "lvl",
    "l",
    "s",
    "detectedlevel",
    "recordlevelname",
    "errorseverity",
    "leveldisplayname",
    "messagelevel",
    "fieldslevel",
    "at",
    "priority",
    "status",
]
SERVICE = [
    "service",
    "servicename",
    "app",
    "application",
    "appname",
    "kubernetescontainername",
    "containername",
    "container",
    "resourcelabelscontainername",
    "resourceservicename",
    "approlename",
    "program",
]
MESSAGE = [
    "raw",
    "message",
    "msg",
    "line",
    "content",
    "log",
    "body",
    "text",
    "textpayload",
    "logmessage",
    "event",
    "m",
    "mt",
]

_NANOSECONDS = {"instantepochsecond": "instantnanoofsecond", "timestampseconds": "timestampnanos"}
_PUNCTUATION = re.compile(r"[\W_]+")
_PAIR = re.compile(r'(?:(?<=\S) [\w.-]++(?= )){0,2}\s*([\w.@/-]+)=(?:"((?:[^"\\]|\\.)*+)"|(\S*))')
_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)


def key_of(name: str) -> str:
    return _PUNCTUATION.sub("", name.lower())


def decode(text: str, start: int = 0) -> tuple[Any, int]:
    """Parse one JSON value, and return it with its end.

    It is lenient and keeps decimals exact, since logs repeat keys, write NaN and have long times.
    """
    try:
        value, end = _DECODER.raw_decode(text, start)
        openings = text.count("{", start, end) + text.count("[", start, end)
        if openings <= MAX_DEPTH or not deeper_than(value, MAX_DEPTH):
            return value, end
    except RecursionError:
        pass
    except ArithmeticError:
        raise ValueError("a number is out of range") from None
    raise Unreadable(
        "too_deep", f"has JSON nested more than {MAX_DEPTH} deep", "Remove that record."
    )


def json_object(text: str) -> dict[str, Any] | None:
    try:
        value, end = decode(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) and text[end:].strip() in ("", ",") else None


def logfmt(text: str) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    end = 0
    while pair := _PAIR.match(text, end):
        pairs.setdefault(pair[1], pair[2] or pair[3] or "")
        end = pair.end()
    return pairs if len(pairs) > 1 else None


def as_string(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=float)


def with_pairs(message: str, pairs: Iterable[tuple[str, Any]]) -> str:
    shown = (
        f'{name}="{text}"' if isinstance(value, str) and " " in text else f"{name}={text}"
        for name, value in pairs
        if value not in (None, "")
        if (text := REDACTED if HEADER_FIELD.fullmatch(name) else as_string(value))
    )
    return " ".join(filter(None, [message, *shown]))


def entry_of(kind: str, fields: Mapping[str, Any], message: str, time_parser: TimeParser) -> Entry:
    flat: dict[str, Any] = {}
    for name, value in _flattened(fields, "", 3):
        flat.setdefault(key_of(name), value)
    if "date" in flat and "time" in flat and not time_parser.value(flat["time"]):
        flat["time"] = f"{flat.get('month', '')} {flat['date']} {flat['time']}"
    for whole, part in _NANOSECONDS.items():
        if whole in flat and part in flat:
            flat[whole] = f"{flat[whole]}.{flat[part]!s:0>9}"
    timestamp = next(
        filter(None, (time_parser.value(flat[key]) for key in TIME if key in flat)), None
    )
    said = first_text(flat, MESSAGE)
    # Bunyan calls the application `name`, where others mean a logger or a customer.
    service = first_text(flat, [*SERVICE, "name"] if "v" in flat else SERVICE)
    return Entry(kind, message, timestamp, _level(flat) or level_in(said or ""), service)


def first_text(fields: Mapping[str, Any], names: Iterable[str]) -> str | None:
    values = (fields.get(name) for name in names)
    return next((each for each in values if isinstance(each, str) and each.strip(" -")), None)


def _level(flat: Mapping[str, Any]) -> Level | None:
    """Find a level, preferring a name such as DEBUG2 to a number, whose meaning varies."""
    for key in LEVEL:
        if key in flat and (level := level_named(str(flat[key]).strip().rstrip("+-12345"))):
            return level
    numbers = (str(flat.get(key)).strip() for key in ("level", "severity", "priority"))
    return next((level_numbered(int(n)) for n in numbers if n.isdecimal() and len(n) < 4), None)


def _flattened(fields: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if not isinstance(value, dict):
            yield prefix + name, value
        elif depth > 1:
            yield from _flattened(value, prefix + name, depth - 1)
