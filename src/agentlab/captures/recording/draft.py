"""Write a capture while it is recorded. Every record is redacted, then appended at once."""

import json
import os
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST, Artifact, Manifest, Window
from agentlab.captures.scan import scan_controller, scan_evidence
from agentlab.core.canonical import compact
from agentlab.core.captures import HttpObservation, LogLine, level_in
from agentlab.core.files import replace_file
from agentlab.core.instants import now
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.stacks.runtime import Line


def artifacts_of(folder: Path) -> dict[str, Artifact]:
    """Hash both files, after forcing them to disk: a manifest never describes bytes it may lose."""
    artifacts = {}
    for name, scan in ((EVIDENCE, scan_evidence), (CONTROLLER, scan_controller)):
        with (folder / name).open("rb") as file:
            os.fsync(file.fileno())
            artifacts[name] = scan(file)
    return artifacts


def save_manifest(folder: Path, manifest: Manifest) -> None:
    replace_file(folder / MANIFEST, json.dumps(manifest.model_dump(), indent=2).encode() + b"\n")


class Draft:
    """A capture that is being recorded.

    The output of `evidence_services` is evidence while the window is open, and all other output
    goes to the controller's file. Logs arrive on the runtime's thread, so writing takes a lock.
    """

    def __init__(
        self, folder: Path, manifest: Manifest, redactor: Redactor, evidence_services: set[str]
    ) -> None:
        self.manifest = manifest
        self.redactor = redactor
        self._folder = folder
        self._evidence_services = evidence_services
        self.window_open = False
        self._serials: Counter[str] = Counter()
        self._lock = threading.RLock()

    @classmethod
    def begin(
        cls,
        staging: Path,
        folder: Path,
        first: Manifest,
        redactor: Redactor,
        evidence_services: set[str],
    ) -> "Draft":
        """Create the capture's folder, which appears with its three files or not at all."""
        staging.mkdir(parents=True)
        (staging / EVIDENCE).touch()
        (staging / CONTROLLER).touch()
        save_manifest(staging, Manifest.model_validate(redactor.json(first.model_dump())))
        staging.rename(folder)
        return cls(folder, first, redactor, evidence_services)

    @property
    def observations(self) -> int:
        return self._serials["http"]

    @property
    def logs(self) -> int:
        return self._serials.total() - self.observations

    def next_id(self, series: str) -> str:
        return f"{series}-{self._serials[series] + 1:04d}"

    def open_window(self) -> None:
        with self._lock:
            self.window_open = True
            self.update(window=Window(started_at=now(), ended_at=None))

    def close_window(self) -> None:
        with self._lock:
            self.window_open = False
            self.update(window=Window(started_at=self.manifest.window.started_at, ended_at=now()))

    def observed(self, seen: HttpObservation) -> None:
        if self.window_open:
            self._evidence("http", seen)
        else:
            self.note("request", request=seen.model_dump())

    def logged(self, line: Line) -> None:
        with self._lock:
            message = line.redacted(self.redactor)
            if self.window_open and line.service in self._evidence_services:
                series = f"log-{line.service}"
                record = LogLine(
                    id=self.next_id(series),
                    service=line.service,
                    stream=line.stream,
                    timestamp=line.timestamp,
                    level=level_in(message),
                    message=message,
                )
                self._evidence(series, record)
            else:
                where = {"service": line.service, "stream": line.stream}
                self.note("log", at=line.timestamp, **where, message=message)

    def note(self, kind: str, **facts: Any) -> None:
        """Add to the controller's file, which agents never read."""
        self._append(CONTROLLER, {"kind": kind, "at": now(), **facts})

    def update(self, **changes: Any) -> None:
        """Save the manifest as it stands, so that a kill loses little of it."""
        with self._lock:
            fields = self.redactor.json(self.manifest.model_copy(update=changes).model_dump())
            fields["redactions"] = dict(self.redactor.counts)
            self.manifest = Manifest.model_validate(fields)
            save_manifest(self._folder, self.manifest)

    def artifacts(self) -> dict[str, Artifact]:
        with self._lock:
            return artifacts_of(self._folder)

    def _evidence(self, series: str, record: HttpObservation | LogLine) -> None:
        absent = {name for name in ("response", "error", "level") if not getattr(record, name, 1)}
        with self._lock:
            self._serials[series] += 1
            self._append(EVIDENCE, record.model_dump(exclude=absent))

    def _append(self, name: str, record: Json) -> None:
        with self._lock, (self._folder / name).open("ab") as file:
            file.write(compact(self.redactor.json(record)) + b"\n")
