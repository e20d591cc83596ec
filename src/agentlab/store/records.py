"""A run exactly as it is stored, and the documents that its seals are taken over.

Nothing here parses a payload, so a record can be loaded and judged however it was damaged.
"""

import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.instants import Instant, from_datetime
from agentlab.contracts.models import Model
from agentlab.store.keys import Seal

SEAL_VERSION = 1


class StoredEvent(NamedTuple):
    seq: int
    kind: str
    payload: bytes


class Header(Model):
    """Every column of a run's row but its result and seal. The second half is set by finishing."""

    id: str
    trial_id: str
    case_id: str | None
    capture_id: str | None
    snapshot_sha256: str
    agent_name: str
    agent_kind: str
    agent_sha256: str
    started_at: Instant

    status: str = "running"
    finished_at: Instant | None = None
    verdict: str | None = None
    event_count: int | None = None
    trace_sha256: str | None = None
    seal_version: int | None = None

    @property
    def unfinished(self) -> bool:
        """Whether nothing of the second half is set."""
        fields = type(self).model_fields.items()
        return all(
            each.is_required() or getattr(self, name) == each.default for name, each in fields
        )


@dataclass(frozen=True)
class StoredRun:
    header: Header
    result: bytes | None
    seal: Seal | None

    @property
    def document(self) -> bytes:
        """Its hashes reach the case snapshot and pins, the agent's files, and every event."""
        return canonical({"run": self.header, "resultSha256": sha256(self.result or b"")})


class AssessmentHeader(Model):
    id: str
    run_id: str
    run_fingerprint: str
    kind: str
    evaluator: str
    created_at: Instant


@dataclass(frozen=True)
class StoredAssessment:
    header: AssessmentHeader
    body: bytes
    seal: Seal


@dataclass(frozen=True)
class Record:
    """All that is saved of one run. It comes from the database or from an export."""

    run: StoredRun
    files: dict[str, bytes]
    events: Sequence[StoredEvent]
    assessments: Sequence[StoredAssessment]


def assessment_document(header: AssessmentHeader, body: bytes) -> bytes:
    return canonical({"assessment": header, "bodySha256": sha256(body)})


def trace_digest(events: Sequence[StoredEvent]) -> str:
    return sha256(canonical([[seq, kind, sha256(payload)] for seq, kind, payload in events]))


def attached_digests(events: Sequence[StoredEvent]) -> list[str]:
    """An event that is too damaged to name its file fails the seal by itself."""
    digests = []
    for event in events:
        if event.kind == "attachment":
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                digests.append(str(json.loads(event.payload)["sha256"]))
    return digests


def agent_file_digests(header: Header, files: dict[str, bytes]) -> list[str]:
    """The hashes in the agent's manifest, unless the manifest itself is not the sealed one."""
    manifest = files.get(header.agent_sha256, b"")
    if sha256(manifest) != header.agent_sha256:
        return []
    try:
        return [str(digest) for digest in json.loads(manifest)["files"].values()]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def new_id() -> str:
    return str(uuid.uuid4())


def row_time() -> str:
    """Now, to the microsecond that PostgreSQL keeps, so that a sealed time reads back the same."""
    return from_datetime(datetime.now(UTC))
