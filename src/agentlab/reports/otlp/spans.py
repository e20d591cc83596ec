"""A span as plain data, and how saved values are encoded in one."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Attributes = Mapping[str, str | bool | int | float | Sequence[str] | None]
"""None is for what is unknown, and is left out on the wire."""

ROOT = "agent"

# Protobuf refuses a lone surrogate, and a receiver on PostgreSQL refuses NUL.
_UNSENDABLE = re.compile("[\0\ud800-\udfff]")
_FOLDERS = re.compile(r"(?:(?<![\w:/.~-])|(?<=file://))(?:/[^\s/'\"`]+(?: [^\s/'\"`]+)?)+/")


@dataclass(frozen=True)
class SpanEvent:
    name: str
    at: str
    attributes: Attributes


@dataclass(frozen=True)
class Span:
    """One span. `key` is unique in its run, and gives it the same ID each time it is sent."""

    key: str
    name: str
    start: str
    end: str
    attributes: Attributes
    parent: str | None = ROOT
    error: str | None = None
    settled: bool = True
    """False where it neither succeeded nor failed."""
    remote: bool = False
    events: Sequence[SpanEvent] = ()


def sendable(text: str) -> str:
    """Escape what OTLP cannot carry, as JSON does, so that JSON values read back the same."""
    return _UNSENDABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def without_folders(message: str) -> str:
    """Remove folders from one of the lab's own messages. Never use it on evidence."""
    return _FOLDERS.sub("…/", message)


def viewer_attributes(kind: str, given: Any = None, got: Any = None) -> Attributes:
    """Build the OpenInference attributes from which viewers fill their input and output panes."""
    attributes = {"openinference.span.kind": kind}
    for side, value in (("input", given), ("output", got)):
        if value is not None:
            plain = isinstance(value, str)
            attributes[f"{side}.value"] = value if plain else as_json(value)
            attributes[f"{side}.mime_type"] = "text/plain" if plain else "application/json"
    return attributes
