"""Write and read an export: one JSON file with no credential, handled a run at a time."""

import base64
import hashlib
import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, ValidationError

from agentlab.captures.transfer import PackedCapture
from agentlab.core.canonical import MAX_DEPTH, canonical, sha256
from agentlab.core.errors import BadInput, Tampered
from agentlab.core.files import as_bytes, as_text, read_in_chunks, write_output
from agentlab.core.json_stream import JsonStream
from agentlab.core.models import Json, Model
from agentlab.core.spool import Spool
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
    is_intact,
)
from agentlab.store.saved_run import SavedRun

FORMAT = "agentlab-export"
VERSION = 1
MAX_PART_BYTES = 512 << 20

M = TypeVar("M", bound=Model)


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


class _Beside(Model):
    """All that an export file holds beside its `runs` and its `checksum`.

    The checksum is unsigned. It shows damage; the seals do the rest.
    """

    format: Literal["agentlab-export"]
    version: Literal[1]
    agent_files: dict[str, str]
    run_files: dict[str, str] = Field(default_factory=dict, exclude_if=operator.not_)
    """The files that the runs made, in base64, by hash."""
    captures: list[PackedCapture]
    experiment: Json | None


@dataclass(frozen=True)
class Export:
    """An export that has been read. Going through it gives its records, any number of times."""

    _runs: Spool[bytes]
    _beside: _Beside

    @property
    def captures(self) -> list[PackedCapture]:
        return self._beside.captures

    @property
    def experiment(self) -> Json | None:
        return self._beside.experiment

    def __len__(self) -> int:
        return len(self._runs)

    def __iter__(self) -> Iterator[Record]:
        return (_unpack(_Run.model_validate(json.loads(run)), self._beside) for run in self._runs)


def write_export(
    runs: Iterable[SavedRun],
    path: Path,
    *,
    captures: Sequence[PackedCapture] = (),
    experiment: Json | None = None,
) -> None:
    packed, agent_files, run_files = Spool[bytes](), dict[str, str](), dict[str, str]()
    for run in runs:
        packed.append(canonical(_pack(run)))
        files, attached = run.record.files, attached_digests(run.record.events)
        agent_files |= {d: as_text(files[d]) for d in agent_file_digests(run.header, files)}
        run_files |= {d: base64.b64encode(files[d]).decode() for d in attached}
    beside = _Beside(
        format="agentlab-export",
        version=1,
        agent_files=agent_files,
        run_files=run_files,
        captures=list(captures),
        experiment=experiment,
    )
    document = {"format": FORMAT, "version": VERSION, "runs": packed, **beside.model_dump()}
    pieces = _pieces([*document.items(), ("checksum", _checksum(document))], between=b"\n")
    if len(packed) == 1:  # A single run is indented for reading. More take a line each.
        pieces = iter([json.dumps(json.loads(b"".join(pieces)), indent=1).encode()])
    write_output(path, chain(pieces, [b"\n"]))


def _checksum(document: Json) -> str:
    """Hash a document's canonical form, which is never held whole."""
    digest = hashlib.sha256()
    for piece in _pieces(sorted(document.items())):
        digest.update(piece)
    return digest.hexdigest()


def _pieces(members: Iterable[tuple[str, object]], between: bytes = b"") -> Iterator[bytes]:
    yield b"{"
    for position, (name, value) in enumerate(members):
        yield (b"," + between if position else b"") + canonical(name) + b":"
        if isinstance(value, Spool):
            yield b"["
            yield from ((b"," if n else b"") + between + run for n, run in enumerate(value))
            yield b"]"
        else:
            yield canonical(value)
    yield b"}"


def read_export(path: Path) -> Export:
    """Read an export. Raise Tampered for any change that shows without a key."""
    document = _read_document(path)
    if not (document.get("format") == FORMAT or "checksum" in document):
        raise BadInput(
            "invalid_export", f"{path} is not an export.", "Make one with `agentlab export`."
        )
    whole = document.pop("checksum", None) == _checksum(document)
    runs, version = document.pop("runs", None), document.get("version")
    # A new format has another shape. Today's shape under a new number is a changed value.
    newer = whole and isinstance(version, int) and version > VERSION
    if newer and _checked(runs, {**document, "version": VERSION}) is None:
        raise BadInput(
            "export_too_new",
            f"{path} has format {version}, and this release reads up to {VERSION}.",
            "Upgrade Agent Lab.",
        )
    if whole and (export := _checked(runs, document)) is not None:
        return export
    where = _first_damaged(runs, document)
    raise Tampered("seal_mismatch", f"The file was changed after it was exported{where}.")


def _read_document(path: Path) -> Json:
    """Parse a file, with its runs in a spool, each in canonical form."""
    stream = JsonStream(read_in_chunks(path), max_depth=2 * MAX_DEPTH, longest_value=MAX_PART_BYTES)
    document, runs = dict[str, Any](), Spool[bytes]()
    try:
        if stream.peek() == "{":
            for name in stream.keys():  # noqa: SIM118
                if name == "runs" and stream.peek() == "[":
                    for run in stream.items():
                        runs.append(canonical(run))
                    document[name] = runs
                else:
                    document[name] = stream.value()
        else:
            stream.value()
        stream.end()
    except ValueError as error:
        reason = "bytes that are not text come" if isinstance(error, UnicodeError) else error
        after = f", after run {len(runs):,}" if runs else ""
        raise BadInput(
            "invalid_export",
            f"{path} is not JSON: {reason} near {stream.place}{after}.",
            "Copy the whole file again.",
        ) from None
    return document


def _exactly(model: type[M], document: object) -> M | None:
    """Parse a part. Return None unless it is exactly what `write_export` would make."""
    with suppress(ValidationError):
        parsed = model.model_validate(document, by_name=False)
        # Validation would take "1" for 1 and fill in a default, and the seal would then hold.
        return parsed if canonical(parsed) == canonical(document) else None
    return None


def _checked(runs: object, rest: Json) -> Export | None:
    """Return the export if it holds only what its seals cover, which no seal shows."""
    if not (isinstance(runs, Spool) and (beside := _exactly(_Beside, rest))):
        return None
    ids, named, attached, pinned = set[str](), set[str](), set[str](), set[bytes]()
    for packed in runs:
        if not ((run := _exactly(_Run, json.loads(packed))) and _in_order(run.assessments)):
            return None
        ids.add(run.run.id)
        named.update(_named_files(run))
        attached.update(_attached(run))
        pinned.add(canonical(run.snapshot.get("capture")))
    sound = (
        bool(runs or beside.experiment)
        and len(ids) == len(runs)
        and named == set(beside.agent_files)
        and all(sha256(as_bytes(text)) == digest for digest, text in beside.agent_files.items())
        and attached == set(beside.run_files)
        and all(_is_base64_of(text, digest) for digest, text in beside.run_files.items())
        and len({capture.id for capture in beside.captures}) == len(beside.captures)
        and all(canonical({"id": each.id, "pins": each.pins}) in pinned for each in beside.captures)
    )
    return Export(runs, beside) if sound else None


def _first_damaged(runs: object, rest: Json) -> str:
    if not (isinstance(runs, Spool) and (beside := _exactly(_Beside, rest))):
        return ""
    for number, packed in enumerate(runs, start=1):
        with suppress(KeyError, ValueError):
            if (run := _exactly(_Run, json.loads(packed))) and is_intact(_unpack(run, beside)):
                continue
        return f", at run {number:,} of {len(runs):,}"
    return ""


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


def _unpack(run: _Run, beside: _Beside) -> Record:
    contents = [canonical(run.snapshot), canonical(run.agent)]
    contents += [as_bytes(beside.agent_files[digest]) for digest in _named_files(run)]
    contents += [base64.b64decode(beside.run_files[digest]) for digest in _attached(run)]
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
