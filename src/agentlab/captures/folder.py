"""A capture's folder, verified once and indexed, so that a page costs only the records on it."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST, VERSION, Artifact, Manifest
from agentlab.captures.scan import scan_controller, scan_evidence
from agentlab.contracts.canonical import parse_json, sha256
from agentlab.contracts.captures import HttpObservation, LogLine, Pins, RequestResult
from agentlab.contracts.causes import Cause
from agentlab.contracts.errors import BadInput
from agentlab.contracts.instants import nanoseconds
from agentlab.contracts.models import Json, explain

_MAX_MANIFEST_BYTES = 4 << 20
_RECORD_AGAIN = "Restore the folder from a copy, or record again with `agentlab capture record`."

Stamp = tuple[tuple[int, ...], ...]


class Entry(NamedTuple):
    """Where a record is, and its line's `hash`. `group` is a log's service or a request's path."""

    id: str
    offset: int
    length: int
    line_hash: int
    group: str
    at: int | None
    folded_message: str = ""
    result: RequestResult | None = None
    failed_until: str | None = None


@dataclass(frozen=True, eq=False)
class Capture:
    folder: Path
    manifest: Manifest
    pins: Pins
    stamp: Stamp
    logs: list[Entry]
    observations: list[Entry]
    cause: Cause | None
    """What the controller did to the application, if it says. No agent may learn it."""

    @property
    def id(self) -> str:
        return self.manifest.capture_id

    def read(self, entries: Iterable[Entry]) -> Iterator[Json]:
        """The records as they were verified, even where a file's times are too coarse to tell."""
        with _open(self.folder, EVIDENCE) as file:
            for entry in entries:
                line = os.pread(file.fileno(), entry.length, entry.offset)
                if hash(line) != entry.line_hash:
                    raise changed(self.id)
                yield parse_json(line)


def verify_folder(folder: Path) -> Capture:
    """Check every hash, count, record and ID. A cancelled or interrupted capture can pass."""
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
    logs: list[Entry] = []
    observations: list[Entry] = []
    causes: list[Cause] = []

    def index(record: HttpObservation | LogLine, offset: int, line: bytes) -> None:
        place = record.id, offset, len(line), hash(line)
        if isinstance(record, LogLine):
            at = nanoseconds(record.timestamp) if record.timestamp else None
            logs.append(Entry(*place, record.service, at, record.message.casefold()))
        else:
            at, result = nanoseconds(record.started_at), manifest.settings.watch.result_of(record)
            until = record.over_at if result in ("server-error", "no-response") else None
            observations.append(Entry(*place, record.path, at, "", result, until))

    with _open(folder, EVIDENCE) as file:
        evidence = _as_declared(manifest, EVIDENCE, scan_evidence(file, index))
    with _open(folder, CONTROLLER) as file:
        controller = _as_declared(manifest, CONTROLLER, scan_controller(file, causes.append))
    if len({entry.id for entry in logs + observations}) < len(logs) + len(observations):
        raise _invalid(folder.name, f"{EVIDENCE} uses one ID for two records")
    if stamp_of(folder) != before:
        raise changed(folder.name)
    pins = Pins(
        manifest=sha256(manifest_bytes), evidence=evidence.sha256, controller=controller.sha256
    )
    return Capture(
        folder, manifest, pins, before, logs, observations, causes[-1] if causes else None
    )


def stamp_of(folder: Path) -> Stamp:
    """Changes whenever a file does: unlike mtime, ctime cannot be set back."""
    try:
        if not stat.S_ISDIR(folder.lstat().st_mode):
            raise _invalid(folder.name, "it is a link or a file, not a folder")
    except (FileNotFoundError, NotADirectoryError):
        raise missing(folder.name) from None
    stamps = []
    for name in (MANIFEST, EVIDENCE, CONTROLLER):
        with _open(folder, name) as file:
            stamps.append(_identity(os.fstat(file.fileno())))
    return tuple(stamps)


def hash_files(folder: Path) -> Pins:
    def digest(name: str) -> str:
        with _open(folder, name) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return Pins(manifest=digest(MANIFEST), evidence=digest(EVIDENCE), controller=digest(CONTROLLER))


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
    try:
        handle = os.open(folder / name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise BadInput(
            "capture_missing", f"Capture {folder.name} has no {name}.", _RECORD_AGAIN
        ) from None
    except OSError:
        raise _invalid(folder.name, f"{name} is a link or cannot be read") from None
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        os.close(handle)
        raise _invalid(folder.name, f"{name} is not a plain file")
    with os.fdopen(handle, "rb") as file:
        yield file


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
