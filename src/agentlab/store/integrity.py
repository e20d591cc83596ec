"""Whether a record is still the one that was sealed, and whether its signer is trusted."""

from agentlab.contracts.canonical import sha256
from agentlab.contracts.results import Integrity, IntegrityStatus
from agentlab.store.keys import Keyring, Seal
from agentlab.store.records import (
    Record,
    StoredRun,
    agent_file_digests,
    assessment_document,
    attached_digests,
    trace_digest,
)

_SEAL_GONE = Integrity(status="missing", reason="The run has finished, but its seal is gone.")


def check_record(record: Record, keyring: Keyring) -> Integrity:
    own = check_row(record.run, keyring)
    if own.status == "not_finished" and _was_finished(record):
        return _SEAL_GONE
    if own.status not in ("verified", "unknown_signer"):
        return own
    if changed := _changed_part(record):
        return finding("mismatch", f"{changed} changed after the run was sealed.", record.run.seal)
    strangers = [each.seal for each in record.assessments if not keyring.trusts(each.seal)]
    return unknown_signer(strangers[0]) if strangers and own.status == "verified" else own


def check_row(run: StoredRun, keyring: Keyring) -> Integrity:
    """The part of the check that needs no events, and so is cheap enough for a list."""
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
    """The observation commits with the seal, and assessments come after it."""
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
