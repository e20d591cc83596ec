"""Verify a capture's folder once and index it, so that a page reads only its own records."""

import contextlib
import functools
import hashlib
import json
import os
import pickle
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedReader, FileIO
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError

from agentlab.captures.filters import LogGroup, RequestGroup, message_text, path_text
from agentlab.captures.index import Entry, Index, short_hash
from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST, VERSION, Artifact, Manifest
from agentlab.captures.scan import Logged, scan_controller, scan_evidence
from agentlab.core.canonical import parse_json, sha256
from agentlab.core.captures import HttpObservation, Pins, Watch, level_named
from agentlab.core.causes import Cause
from agentlab.core.errors import BadInput
from agentlab.core.instants import nanoseconds
from agentlab.core.models import Json, explain

MIN_BYTES_TO_SAVE_INDEX = 4 << 20
FORMAT = 3
"""The version of saved indexes. Raise it when they change, so that older ones are not read."""

_PLAIN_DATA = {
    ("array", "array"),
    ("array", "_array_reconstructor"),
    (Index.__module__, "Index"),
    (Index.__module__, "_Block"),
    (LogGroup.__module__, "LogGroup"),
    (LogGroup.__module__, "RequestGroup"),
    (__name__, "EvidenceIndex"),
}


@dataclass
class EvidenceIndex:
    """The indexes of a capture's logs and requests."""

    logs: Index[LogGroup] = field(default_factory=Index)
    observations: Index[RequestGroup] = field(default_factory=Index)
    failed_until: int | None = None
    """When the last failure ended, among the requests that the manifest watches."""


def index_evidence(file: IO[bytes], watch: Watch) -> tuple[EvidenceIndex, Artifact]:
    indexed = EvidenceIndex()

    def add(record: HttpObservation | Logged, offset: int, line: bytes) -> None:
        if isinstance(record, Logged):
            source = _log_group(record.service, record.level)
            indexed.logs.add(
                record.id, offset, line, record.at, source, message_text(record.message)
            )
            return
        result, at = watch.result_of(record), nanoseconds(record.started_at)
        group = RequestGroup(record.response.status if record.response else None, result)
        indexed.observations.add(record.id, offset, line, at, group, path_text(record.path))
        if result in ("server-error", "no-response"):
            over = nanoseconds(record.over_at)
            indexed.failed_until = max(over, indexed.failed_until or over)

    return indexed, scan_evidence(file, add)


@functools.lru_cache(maxsize=1024)
def _log_group(service: str, level: str | None) -> LogGroup:
    return LogGroup(service, level_named(level))


def save_index(indexed: EvidenceIndex, path: Path) -> None:
    """Save an index if the disk allows. It only saves time, so a failure is no error."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            with Path(staging, "index").open("wb") as file:
                pickle.dump(indexed, file, protocol=5)
            Path(file.name).replace(path)


def load_index(path: Path) -> EvidenceIndex | None:
    """Load a saved index, or return None if it is missing or damaged."""
    with contextlib.suppress(Exception), path.open("rb") as file:
        found = _OnlyPlainData(file).load()
        return found if isinstance(found, EvidenceIndex) else None
    return None


class _OnlyPlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PLAIN_DATA:
            raise pickle.UnpicklingError(f"an index holds no {module}.{name}")
        return super().find_class(module, name)


_MAX_MANIFEST_BYTES = 4 << 20
_RECORD_AGAIN = "Restore the folder from a copy, or record again with `agentlab capture record`."

Stamp = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Capture:
    """A verified capture and its indexes."""

    folder: Path
    manifest: Manifest
    pins: Pins
    stamp: Stamp
    logs: Index[LogGroup]
    observations: Index[RequestGroup]
    failed_until: int | None
    cause: Cause | None
    """What the controller did to the application, if it says. No agent may learn it."""

    @property
    def id(self) -> str:
        return self.manifest.capture_id

    @cached_property
    def span(self) -> tuple[int, int] | None:
        """The earliest time of any record and the latest, in nanoseconds."""
        ends = [*(self.logs.span() or ()), *(self.observations.span() or ())]
        return (min(ends), max(ends)) if ends else None

    def record(self, record_id: str) -> Json | None:
        for index in (self.observations, self.logs):
            if (position := index.position_of(record_id)) is not None:
                return next(self.read([index[position]]))
        return None

    def read(self, entries: Iterable[Entry]) -> Iterator[Json]:
        """Yield records, checking each against its hash: file times are too coarse to trust."""
        with _handle(self.folder, EVIDENCE) as (handle, _):
            for entry in entries:
                line = os.pread(handle, entry.length, entry.offset)
                if short_hash(line) != entry.line_hash:
                    raise changed(self.id)
                yield json.loads(line)


def verify_folder(folder: Path, indexes: Path | None = None) -> Capture:
    """Check every hash, count, record and ID. A cancelled or interrupted capture can pass.

    Large evidence that has passed before, and has its index in `indexes`, is only hashed again.
    """
    before = stamp_of(folder)
    with _open(folder, MANIFEST) as file:
        manifest_bytes = file.read(_MAX_MANIFEST_BYTES)
    manifest = _parse_manifest(folder.name, manifest_bytes)
    if manifest.status == "recording":
        raise BadInput(
            "capture_rejected",
            f"Capture {folder.name} is still being recorded, or its recorder was killed.",
            "Wait for it, or run `agentlab capture recover`.",
        )
    manifest_sha256, causes = sha256(manifest_bytes), list[Cause]()
    where = indexes and indexes / f"{folder.name}.{manifest_sha256[:32]}.{FORMAT}"
    indexed = _load_or_build_index(folder, manifest, where)
    with _open(folder, CONTROLLER) as file:
        controller = _as_declared(manifest, CONTROLLER, scan_controller(file, causes.append))
    if stamp_of(folder) != before:
        raise changed(folder.name)
    evidence = manifest.artifacts[EVIDENCE]
    pins = Pins(manifest=manifest_sha256, evidence=evidence.sha256, controller=controller.sha256)
    parts = indexed.logs, indexed.observations, indexed.failed_until
    return Capture(folder, manifest, pins, before, *parts, causes[-1] if causes else None)


def manifest_if_intact(folder: Path) -> Manifest | None:
    """Return a large capture's manifest if it has the counts and the files match its hashes."""
    with _open(folder, MANIFEST) as file:
        manifest = _parse_manifest(folder.name, file.read(_MAX_MANIFEST_BYTES))
    declared = manifest.artifacts
    if manifest.logs is None or set(declared) != {EVIDENCE, CONTROLLER} or not manifest.whole:
        return None
    large = declared[EVIDENCE].bytes >= MIN_BYTES_TO_SAVE_INDEX
    intact = large and all(_digest(folder, name) == each.sha256 for name, each in declared.items())
    return manifest if intact else None


def _load_or_build_index(
    folder: Path, manifest: Manifest, index_file: Path | None
) -> EvidenceIndex:
    """Load or build the index of the evidence, and check the evidence against its manifest."""
    declared = manifest.artifacts.get(EVIDENCE)
    indexed = load_index(index_file) if index_file else None
    if indexed and declared and _digest(folder, EVIDENCE) == declared.sha256:
        return indexed
    with _open(folder, EVIDENCE) as file:
        indexed, found = index_evidence(file, manifest.settings.watch)
    _as_declared(manifest, EVIDENCE, found)
    if manifest.logs not in (None, len(indexed.logs)):
        raise _invalid(folder.name, f"{EVIDENCE} does not match its counts in {MANIFEST}")
    if indexed.logs.repeats_an_id(indexed.observations):
        raise _invalid(folder.name, f"{EVIDENCE} uses one ID for two records")
    if index_file and found.bytes >= MIN_BYTES_TO_SAVE_INDEX:
        save_index(indexed, index_file)
    return indexed


def stamp_of(folder: Path) -> Stamp:
    """Return a value that changes whenever a file does. Unlike mtime, ctime cannot be set back."""
    try:
        if not stat.S_ISDIR(folder.lstat().st_mode):
            raise _invalid(folder.name, "it is a link or a file, not a folder")
    except (FileNotFoundError, NotADirectoryError):
        raise missing(folder.name) from None
    return tuple(_identity(_status(folder, name)) for name in (MANIFEST, EVIDENCE, CONTROLLER))


def _status(folder: Path, name: str) -> os.stat_result:
    with suppress(OSError):
        if stat.S_ISREG((status := os.lstat(f"{folder}/{name}")).st_mode):
            return status
    with _handle(folder, name) as (_, status):  # This raises the error that names the cause.
        return status


def hash_files(folder: Path) -> Pins:
    manifest, evidence, controller = (_digest(folder, n) for n in (MANIFEST, EVIDENCE, CONTROLLER))
    return Pins(manifest=manifest, evidence=evidence, controller=controller)


def _digest(folder: Path, name: str) -> str:
    with _open(folder, name) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def missing(capture_id: str) -> BadInput:
    return BadInput(
        "capture_missing",
        f"There is no capture {capture_id}.",
        "`agentlab capture list` shows the ones that exist.",
    )


def changed(capture_id: str) -> BadInput:
    return BadInput(
        "capture_changed",
        f"The files of capture {capture_id} are no longer the ones that were pinned.",
        _RECORD_AGAIN,
    )


def _invalid(capture_id: str, reason: str) -> BadInput:
    return BadInput("capture_invalid", f"Capture {capture_id} is invalid: {reason}.", _RECORD_AGAIN)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def _open(folder: Path, name: str) -> Iterator[BufferedReader]:
    with _handle(folder, name) as (handle, _):
        yield BufferedReader(FileIO(handle, closefd=False))


@contextmanager
def _handle(folder: Path, name: str) -> Iterator[tuple[int, os.stat_result]]:
    try:
        handle = os.open(f"{folder}/{name}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise BadInput(
            "capture_missing", f"Capture {folder.name} has no {name}.", _RECORD_AGAIN
        ) from None
    except OSError:
        raise _invalid(folder.name, f"{name} is a link or cannot be read") from None
    try:
        if not stat.S_ISREG((status := os.fstat(handle)).st_mode):
            raise _invalid(folder.name, f"{name} is not a plain file")
        yield handle, status
    finally:
        os.close(handle)


def _parse_manifest(capture_id: str, content: bytes) -> Manifest:
    try:
        document = parse_json(content)
    except ValueError:
        raise _invalid(capture_id, f"{MANIFEST} is not JSON") from None
    version = document.get("version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > VERSION:
        raise BadInput(
            "capture_rejected",
            f"Capture {capture_id} has format {version}, and this release reads {VERSION}.",
            "Upgrade Agent Lab.",
        )
    try:
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        raise _invalid(capture_id, f"in {MANIFEST}, {explain(error, most=2)}") from None
    if manifest.capture_id != capture_id:
        raise _invalid(capture_id, f"{MANIFEST} belongs to capture {manifest.capture_id}")
    return manifest


def _as_declared(manifest: Manifest, name: str, found: Artifact) -> Artifact:
    declared = manifest.artifacts.get(name)
    if declared != found:
        what = "counts" if declared and declared.sha256 == found.sha256 else "hash"
        raise _invalid(manifest.capture_id, f"{name} does not match its {what} in {MANIFEST}")
    return found
