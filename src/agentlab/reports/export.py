"""Export runs as one JSON file with no credential, and write out the files that a run made."""

import base64
import json
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from agentlab.captures.transfer import PackedCapture
from agentlab.core.canonical import MAX_DEPTH, canonical, parse_json, sha256
from agentlab.core.errors import BadInput, Tampered
from agentlab.core.files import as_bytes, as_text, read_text, write_output
from agentlab.core.models import Json, Model
from agentlab.store.keys import Seal
from agentlab.store.records import (
    AssessmentHeader,
    Header,
    Record,
    StoredAssessment,
    StoredEvent,
    StoredRun,
    agent_file_digests,
    attached_digests,
)
from agentlab.store.saved_run import SavedRun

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
    events: list[Json]
    assessments: list[_Assessment]


class _Export(Model):
    """The content of an export file.

    The file adds `checksum`, which is unsigned. It shows damage; the seals do the rest.
    """

    format: Literal["agentlab-export"]
    version: Literal[1]
    runs: list[_Run]
    agent_files: dict[str, str]
    run_files: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_)
    """The files that the runs made, in base64, by hash."""
    captures: list[PackedCapture]
    experiment: Json | None


@dataclass(frozen=True)
class Export:
    records: list[Record]
    captures: list[PackedCapture]
    experiment: Json | None


def write_export(
    runs: Sequence[SavedRun],
    path: Path,
    *,
    captures: Sequence[PackedCapture] = (),
    experiment: Json | None = None,
) -> None:
    packed = [_pack(run) for run in runs]
    content = _Export(
        format="agentlab-export",
        version=1,
        runs=packed,
        agent_files={
            digest: as_text(run.record.files[digest])
            for run in runs
            for digest in agent_file_digests(run.header, run.record.files)
        },
        run_files={
            digest: base64.b64encode(run.record.files[digest]).decode()
            for run in runs
            for digest in attached_digests(run.record.events)
        },
        captures=list(captures),
        experiment=experiment,
    )
    document = {**content.model_dump(), "checksum": sha256(canonical(content))}
    # A single run is indented for reading. More are kept compact.
    write_output(path, json.dumps(document, indent=1 if len(runs) == 1 else None).encode() + b"\n")


def write_files(run: SavedRun, folder: Path) -> int:
    """Write out the files that a run made, and return their number.

    The folder must be new or empty, so that no name can replace a file or lead through a link.
    """
    if run.integrity.broken:
        raise Tampered("seal_mismatch", f"Its files were not written. {run.integrity.reason}")
    if not run.files:
        raise BadInput("not_found", "The run made no files.", "Leave out --files.")
    for name in run.files:
        if "\0" in name or {"", ".", ".."} & set(name.split("/")):
            raise BadInput("invalid_input", f"The run names a file {name!r}, which is no path.")
    try:
        if folder.exists() and any(folder.iterdir()):
            raise BadInput("conflict", f"{folder} is not empty.", "Name a new folder.")
        for name, content in run.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(content)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "a name cannot be encoded here")
        raise BadInput(
            "unwritable_file", f"Cannot write to {folder}: {reason}.", "Name another folder."
        ) from None
    return len(run.files)


def read_export(path: Path) -> Export:
    """Read an export. Raise Tampered for any change that shows without a key."""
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
    if isinstance(version, int) and version > VERSION and not _parse({**document, "version": 1}):
        raise BadInput(
            "export_too_new",
            f"{path} has format {version}, and this release reads up to {VERSION}.",
            "Upgrade Agent Lab.",
        )
    export = _parse(document)
    if export is None:
        raise changed
    return Export([_unpack(run, export) for run in export.runs], export.captures, export.experiment)


def _parse(document: Json) -> _Export | None:
    """Parse an export. Return None unless it is exactly what `write_export` would make."""
    try:
        export = _Export.model_validate(document, by_name=False)
    except ValidationError:
        return None
    # Validation would take "1" for 1 and fill in a default, and the seal would then hold.
    return export if canonical(export) == canonical(document) and _has_no_extras(export) else None


def _has_no_extras(export: _Export) -> bool:
    """Tell whether an export holds only what its seals cover, which no seal shows."""
    runs = export.runs
    named = {digest for run in runs for digest in _named_files(run)}
    pinned = [run.snapshot.get("capture") for run in runs]
    return (
        bool(runs or export.experiment)
        and len({run.run.id for run in runs}) == len(runs)
        and named == set(export.agent_files)
        and all(sha256(as_bytes(text)) == digest for digest, text in export.agent_files.items())
        and {digest for run in runs for digest in _attached(run)} == set(export.run_files)
        and all(_is_base64_of(text, digest) for digest, text in export.run_files.items())
        and all(_in_order(run.assessments) for run in runs)
        and len({capture.id for capture in export.captures}) == len(export.captures)
        and all(
            {"id": each.id, "pins": each.pins.model_dump()} in pinned for each in export.captures
        )
    )


def _in_order(assessments: list[_Assessment]) -> bool:
    made = [(each.assessment.created_at, each.assessment.id) for each in assessments]
    return made == sorted(set(made))


def _named_files(run: _Run) -> list[str]:
    named = run.agent.get("files")
    return [str(digest) for digest in named.values()] if isinstance(named, dict) else []


def _attached(run: _Run) -> list[str]:
    return [str(each.get("sha256")) for each in run.events if each.get("kind") == "attachment"]


def _is_base64_of(text: str, digest: str) -> bool:
    """Tell whether `text` is the canonical base64 of the file with this hash."""
    try:
        content = base64.b64decode(text)
    except ValueError:
        return False
    return sha256(content) == digest and base64.b64encode(content).decode() == text


def _pack(saved: SavedRun) -> _Run:
    saved.require_exportable()
    record, header = saved.record, saved.header
    assert record.run.result and record.run.seal
    return _Run(
        run=header,
        result=json.loads(record.run.result),
        seal=record.run.seal,
        snapshot=json.loads(record.files[header.snapshot_sha256]),
        agent=json.loads(record.files[header.agent_sha256]),
        events=[json.loads(event.payload) for event in record.events],
        assessments=[
            _Assessment(assessment=each.header, body=json.loads(each.body), seal=each.seal)
            for each in record.assessments
        ],
    )


def _unpack(run: _Run, export: _Export) -> Record:
    contents = [canonical(run.snapshot), canonical(run.agent)]
    contents += [as_bytes(export.agent_files[digest]) for digest in _named_files(run)]
    contents += [base64.b64decode(export.run_files[digest]) for digest in _attached(run)]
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
