"""A run as it is stored, the documents that its seals cover, and checking those seals.

Nothing here parses a payload, so a record can be loaded and judged however it was damaged.
"""

import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from agentlab.core.canonical import canonical, sha256
from agentlab.core.instants import Instant, from_datetime
from agentlab.core.models import Model
from agentlab.core.results import Integrity, IntegrityStatus
from agentlab.store.keys import Keyring, Seal

SEAL_VERSION = 1


class StoredEvent(NamedTuple):
    seq: int
    kind: str
    payload: bytes


class Header(Model):
    """Every column of a run's row but its result and seal. Finishing sets the optional ones."""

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
    def metered(self) -> bool:
        """Whether the lab could see the run's model calls. It cannot see a person's."""
        return self.agent_kind != "person"

    @property
    def unfinished(self) -> bool:
        """Whether none of the fields that finishing sets has a value."""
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
        """The bytes that the seal signs. Their hashes cover the case, agent and events."""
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
    """List the hashes of the files that a run attached.

    An event that is too damaged to name its file fails the seal by itself.
    """
    digests = []
    for event in events:
        if event.kind == "attachment":
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                digests.append(str(json.loads(event.payload)["sha256"]))
    return digests


def agent_file_digests(header: Header, files: dict[str, bytes]) -> list[str]:
    """List the hashes in the agent's manifest, unless the manifest itself is not the sealed one."""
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
    """Return the time to PostgreSQL's microsecond, so that a sealed time reads back the same."""
    return from_datetime(datetime.now(UTC))


_SEAL_GONE = Integrity(status="missing", reason="The run has finished, but its seal is gone.")


def check_record(record: Record, keyring: Keyring) -> Integrity:
    own = check_row(record.run, keyring)
    if own.status == "not_finished" and _was_finished(record):
        return _SEAL_GONE
    if own.status not in ("verified", "unknown_signer"):
        return own
    if changed := _changed_part(record):
        return finding("mismatch", f"{changed} changed after the run was sealed.", record.run.seal)
    untrusted = [each.seal for each in record.assessments if not keyring.trusts(each.seal)]
    return unknown_signer(untrusted[0]) if untrusted and own.status == "verified" else own


def is_intact(record: Record) -> bool:
    """Tell whether a record matches its seal, whoever made the seal."""
    run = record.run
    return bool(run.seal and run.seal.holds_for(run.document)) and not _changed_part(record)


def check_row(run: StoredRun, keyring: Keyring) -> Integrity:
    """Check a run's seal against its row alone, which is cheap enough for a list."""
    if run.seal is None:
        if run.header.unfinished and run.result is None:
            return finding("not_finished", "The run is sealed when it ends.", None)
        return _SEAL_GONE
    if not run.seal.holds_for(run.document):
        return finding(
            "mismatch", "The run's details or result no longer match its seal.", run.seal
        )
    if not keyring.trusts(run.seal):
        return unknown_signer(run.seal)
    return finding("verified", "Unchanged since it was sealed by a trusted key.", run.seal)


def _was_finished(record: Record) -> bool:
    """Tell whether a run with no seal once had one.

    The observation commits with the seal, and assessments come after it.
    """
    return bool(record.assessments) or any(event.kind == "observation" for event in record.events)


def _changed_part(record: Record) -> str | None:
    header, files = record.run.header, record.files

    def intact(digest: str) -> bool:
        return digest in files and sha256(files[digest]) == digest

    if trace_digest(record.events) != header.trace_sha256:
        return "Its events were"
    if not intact(header.snapshot_sha256):
        return "Its case snapshot was"
    if not all(map(intact, [header.agent_sha256, *agent_file_digests(header, files)])):
        return "Its agent's files were"
    if not all(map(intact, attached_digests(record.events))):
        return "One of its files was"
    for each in record.assessments:
        bound = each.header.run_fingerprint == sha256(record.run.document)
        if not (bound and each.seal.holds_for(assessment_document(each.header, each.body))):
            return "One of its assessments was"
    return None


def unknown_signer(seal: Seal) -> Integrity:
    reason = f"Intact, but signed by key {seal.key_id}, which this lab does not trust."
    return finding("unknown_signer", reason, seal)


def finding(status: IntegrityStatus, reason: str, seal: Seal | None) -> Integrity:
    return Integrity(
        status=status,
        reason=reason,
        fingerprint=seal.fingerprint if seal else None,
        key_id=seal.key_id if seal else None,
    )
