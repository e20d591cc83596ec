"""Runs as one JSON file that holds no credential and can be verified with no database."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from agentlab.contracts.canonical import MAX_DEPTH, canonical, parse_json, sha256
from agentlab.contracts.errors import BadInput, Tampered
from agentlab.contracts.files import read_text, replace_file
from agentlab.contracts.models import Json, Model
from agentlab.runs.saved import SavedRun
from agentlab.store.keys import Seal
from agentlab.store.records import (
    AssessmentHeader,
    Header,
    Record,
    StoredAssessment,
    StoredEvent,
    StoredRun,
    agent_file_digests,
)

FORMAT = "agentlab-export"
VERSION = 1
MAX_EXPORT_BYTES = 512 << 20


class _Assessment(Model):
    assessment: AssessmentHeader
    body: Json
    seal: Seal


class _Run(Model):
    run: Header
    result: Json
    seal: Seal
    snapshot: Json
    agent: Json
    agent_files: list[str]
    events: list[Json]
    assessments: list[_Assessment]


class _Export(Model):
    """The file adds `checksum`, which is unsigned. It shows damage; the seals do the rest."""

    format: Literal["agentlab-export"]
    version: Literal[1]
    runs: list[_Run]


def write_export(runs: Sequence[SavedRun], path: Path) -> None:
    content = _Export(format="agentlab-export", version=1, runs=[_pack(run) for run in runs])
    document = {**content.model_dump(), "checksum": sha256(canonical(content))}
    text = json.dumps(document, indent=1).encode() + b"\n"
    try:
        if path.is_char_device() or path.is_fifo():
            path.write_bytes(text)
        else:
            replace_file(path.resolve(), text)
    except OSError as error:
        raise BadInput(
            "unwritable_file", f"Cannot write {path}: {error.strerror}.", "Choose another --output."
        ) from None


def read_export(path: Path) -> list[Record]:
    """Raises Tampered if the file was changed in a way that needs no key to see."""
    try:
        document = parse_json(read_text(path, limit=MAX_EXPORT_BYTES), max_depth=2 * MAX_DEPTH)
    except ValueError as error:
        raise BadInput(
            "invalid_export", f"{path} is not JSON: {error}.", "Copy the whole file again."
        ) from None
    if not (
        isinstance(document, dict) and (document.get("format") == FORMAT or "checksum" in document)
    ):
        raise BadInput(
            "invalid_export", f"{path} is not an export.", "Make one with `agentlab export`."
        )
    changed = Tampered("seal_mismatch", "The file was changed after it was exported.")
    if document.pop("checksum", None) != sha256(canonical(document)):
        raise changed
    # A new format has another shape. Today's shape under a new number is a changed value.
    version = document.get("version")
    if isinstance(version, int) and version > VERSION and not _runs({**document, "version": 1}):
        raise BadInput(
            "export_too_new",
            f"{path} has format {version}, and this release reads up to {VERSION}.",
            "Upgrade Agent Lab.",
        )
    records = [_unpack(run) for run in _runs(document)]
    if not records or len({each.run.header.id for each in records}) < len(records):
        raise changed
    return records


def _runs(document: Json) -> list[_Run]:
    """None of them, unless the document is exactly what `write_export` would make of them."""
    try:
        export = _Export.model_validate(document, by_name=False)
    except ValidationError:
        return []
    # Validation would take "1" for 1 and fill in a default, and the seal would then hold.
    exact = canonical(export) == canonical(document) and all(map(_has_no_extras, export.runs))
    return export.runs if exact else []


def _has_no_extras(run: _Run) -> bool:
    """A seal shows that its own parts are there, and says nothing of what lies beside them."""
    named = run.agent.get("files")
    assessed = [(each.assessment.created_at, each.assessment.id) for each in run.assessments]
    return (
        isinstance(named, dict)
        and [named[name] for name in sorted(named)] == list(map(sha256, _agent_files(run)))
        and assessed == sorted(set(assessed))
    )


def _agent_files(run: _Run) -> list[bytes]:
    return [text.encode(errors="surrogatepass") for text in run.agent_files]


def _pack(saved: SavedRun) -> _Run:
    """A stranger's intact seal is passed on as it is, for the reader to trust or not."""
    if saved.integrity.status != "unknown_signer":
        saved.require_sealed("exported")
    record, header = saved.record, saved.header
    assert record.run.result and record.run.seal
    return _Run(
        run=header,
        result=json.loads(record.run.result),
        seal=record.run.seal,
        snapshot=json.loads(record.files[header.snapshot_sha256]),
        agent=json.loads(record.files[header.agent_sha256]),
        agent_files=[
            record.files[each].decode() for each in agent_file_digests(header, record.files)
        ],
        events=[json.loads(event.payload) for event in record.events],
        assessments=[
            _Assessment(assessment=each.header, body=json.loads(each.body), seal=each.seal)
            for each in record.assessments
        ],
    )


def _unpack(run: _Run) -> Record:
    contents = [canonical(run.snapshot), canonical(run.agent), *_agent_files(run)]
    return Record(
        run=StoredRun(run.run, canonical(run.result), run.seal),
        files={sha256(content): content for content in contents},
        events=[
            StoredEvent(seq, event.get("kind", ""), canonical(event))
            for seq, event in enumerate(run.events, start=1)
        ],
        assessments=[
            StoredAssessment(each.assessment, canonical(each.body), each.seal)
            for each in run.assessments
        ],
    )
