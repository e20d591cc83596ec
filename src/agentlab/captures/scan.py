"""Scan a capture's JSON Lines file once, for its hash, its counts and each record's offset."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import IO, NamedTuple

from pydantic import TypeAdapter

from agentlab.captures.manifest import Artifact
from agentlab.core.canonical import parse_json
from agentlab.core.captures import EvidenceRecord, HttpObservation, LogLine
from agentlab.core.causes import Cause
from agentlab.core.instants import nanoseconds

MAX_LINE_BYTES = 8 << 20
"""Room for a 1 MB record in which every byte needs a six-byte escape."""


class Logged(NamedTuple):
    """The fields of a valid log line that an index needs."""

    id: str
    service: str
    at: int | None
    level: str | None
    message: str


OnRecord = Callable[[HttpObservation | Logged, int, bytes], None]

_RECORD: TypeAdapter[HttpObservation | LogLine] = TypeAdapter(EvidenceRecord)
_WORD = r"[!#-\[\]-~]{1,200}"
_LOG_START = re.compile(
    rf'\{{"kind":"log","id":"({_WORD})","service":"({_WORD})","stream":(?:null|"{_WORD}"),'
    rf'"timestamp":(?:null|"({_WORD})"),(?:"level":"({_WORD})",)?"message":(?=")'
)
_STRING = json.JSONDecoder()


def scan_evidence(file: IO[bytes], on_record: OnRecord | None = None) -> Artifact:
    """Hash and count evidence, giving `on_record` each valid record, its offset and its line."""

    def read(line: bytes, offset: int) -> None:
        record = _read_own_layout(line) or read_record(line)
        if on_record:
            on_record(record, offset, line)

    return _scan(file, read)


def scan_controller(file: IO[bytes], on_cause: Callable[[Cause], None] | None = None) -> Artifact:
    def read(line: bytes, _offset: int) -> None:
        note = parse_json(line)
        if not isinstance(note, dict):
            raise ValueError("not an object")
        if note.get("kind") == "cause":
            cause = Cause.model_validate(note.get("cause"))
            if on_cause:
                on_cause(cause)

    return _scan(file, read)


def read_record(line: bytes) -> HttpObservation | Logged:
    record = _RECORD.validate_python(parse_json(line), by_name=False)
    if isinstance(record, HttpObservation):
        return record
    at = nanoseconds(record.timestamp) if record.timestamp else None
    return Logged(record.id, record.service, at, record.level, record.message)


def _read_own_layout(line: bytes) -> Logged | None:
    """Parse a log line in the lab's own layout, four times as fast as `read_record` does."""
    if not (line.isascii() and (start := _LOG_START.match(text := line.decode()))):
        return None
    name, service, timestamp, level = start.groups()
    message, end = _STRING.raw_decode(text, start.end())
    at = nanoseconds(timestamp) if timestamp else None
    return Logged(name, service, at, level, message) if text[end:] == "}\n" else None


def _scan(file: IO[bytes], read: Callable[[bytes, int], None]) -> Artifact:
    digest = hashlib.sha256()
    size = records = invalid = 0
    while line := file.readline(MAX_LINE_BYTES):
        digest.update(line)
        if line.strip():
            try:
                read(line, size)
                records += 1
            except ValueError:
                invalid += 1
        size += len(line)
    return Artifact(sha256=digest.hexdigest(), bytes=size, records=records, invalid_lines=invalid)
