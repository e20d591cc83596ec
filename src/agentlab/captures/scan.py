"""One pass over a capture's JSON-lines file, for its hash, its counts and where each record is."""

import hashlib
from collections.abc import Callable
from typing import IO

from pydantic import TypeAdapter

from agentlab.captures.manifest import Artifact
from agentlab.contracts.canonical import parse_json
from agentlab.contracts.captures import EvidenceRecord, HttpObservation, LogLine
from agentlab.contracts.causes import Cause

MAX_LINE_BYTES = 8 << 20
"""Room for a 1 MB record in which every byte needs a six-byte escape."""

OnRecord = Callable[[HttpObservation | LogLine, int, bytes], None]

_RECORD: TypeAdapter[HttpObservation | LogLine] = TypeAdapter(EvidenceRecord)


def scan_evidence(file: IO[bytes], on_record: OnRecord | None = None) -> Artifact:
    """`on_record` is given each valid record with its offset in bytes and its line."""

    def read(line: bytes, offset: int) -> None:
        record = _RECORD.validate_python(parse_json(line), by_name=False)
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
