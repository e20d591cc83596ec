"""Find captures by ID, never by path, and cache those that are already verified."""

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import lock_descriptor

from agentlab.captures.folder import (
    Capture,
    Stamp,
    changed,
    hash_files,
    manifest_if_intact,
    missing,
    stamp_of,
    verify_folder,
)
from agentlab.captures.manifest import EVIDENCE, CaptureStatus, Manifest
from agentlab.core.captures import CAPTURE_ID, Pins
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.settings import bundled

Location = Literal["home", "bundled"]


class CaptureSummary(Model):
    """The public facts of a capture, with no paths, hashes or controller records."""

    capture_id: str
    bundled: bool
    available: bool
    reason: str | None = None
    app: str | None = None
    status: CaptureStatus | None = None
    started_at: str | None = None
    ended_at: str | None = None
    logs: int | None = None
    observations: int | None = None


@dataclass(frozen=True)
class Library:
    """The user's own captures and the bundled ones."""

    home: Path

    def location_of(self, capture_id: str) -> Location:
        if not re.fullmatch(CAPTURE_ID, capture_id):
            raise BadInput(
                "capture_missing",
                f"{capture_id[:60]!r} is not a capture ID such as 20260102T030405Z-a1b2c3.",
                "`agentlab capture list` shows the ones that exist.",
            )
        for shelf, root in self._roots.items():
            if (root / capture_id).is_symlink() or (root / capture_id).exists():
                return shelf
        raise missing(capture_id)

    def verify(self, capture_id: str, shelf: Location | None = None) -> Capture:
        folder, indexes = _places(self, shelf or self.location_of(capture_id), capture_id)
        return _verified(folder, stamp_of(folder), indexes)

    def open(self, capture_id: str, shelf: Location | None = None) -> Capture:
        """Return a capture that agents may read: verified, completed and whole."""
        return _whole(self.verify(capture_id, shelf))

    def open_pinned(self, capture_id: str, shelf: Location, pins: Pins) -> Capture:
        try:
            capture = self.verify(capture_id, shelf)
        except BadInput:
            # Changed bytes usually fail verification too, and the change is the truer cause.
            folder = self._roots[shelf] / capture_id
            stamp_of(folder)
            if hash_files(folder) != pins:
                raise changed(capture_id) from None
            raise
        if capture.pins != pins:
            raise changed(capture_id)
        return _whole(capture)

    def summaries(self) -> list[CaptureSummary]:
        """List the user's own captures, newest first, and then the bundled ones."""
        names = dict.fromkeys(
            folder.name
            for root in self._roots.values()
            for folder in sorted(root.glob("*"), reverse=True)
            if re.fullmatch(CAPTURE_ID, folder.name)
        )
        return [self.summary(name) for name in names]

    def summary(self, capture_id: str) -> CaptureSummary:
        shelf = self.location_of(capture_id)
        folder = self._roots[shelf] / capture_id
        try:
            return _summary(folder, stamp_of(folder), shelf, self.indexes)
        except BadInput as error:
            return CaptureSummary(
                capture_id=capture_id,
                bundled=shelf == "bundled",
                available=False,
                reason=error.message,
            )

    @property
    def indexes(self) -> Path:
        """The folder of saved indexes. A deleted one is built again when it is needed."""
        return self.home / ".indexes"

    @property
    def _roots(self) -> dict[Location, Path]:
        return {"home": self.home, "bundled": bundled("fixtures") / "captures"}


@functools.lru_cache(maxsize=16)
def _places(library: Library, shelf: Location, capture_id: str) -> tuple[Path, Path]:
    """Return a capture's folder and the indexes' folder, which every tool call needs."""
    return library._roots[shelf] / capture_id, library.indexes


@functools.lru_cache(maxsize=16)
def _verified(folder: Path, _stamp: Stamp, indexes: Path) -> Capture:
    return verify_folder(folder, indexes)


@functools.lru_cache(maxsize=4096)
def _summary(folder: Path, stamp: Stamp, shelf: Location, indexes: Path) -> CaptureSummary:
    if manifest := manifest_if_intact(folder):
        logs = manifest.logs or 0
    else:
        capture = _verified(folder, stamp, indexes)
        manifest, logs = capture.manifest, len(capture.logs)
    return CaptureSummary(
        capture_id=manifest.capture_id,
        bundled=shelf == "bundled",
        available=manifest.whole,
        reason=None if manifest.whole else _rejection(manifest).message,
        app=manifest.app,
        status=manifest.status,
        started_at=manifest.window.started_at,
        ended_at=manifest.window.ended_at,
        logs=logs,
        observations=manifest.artifacts[EVIDENCE].records - logs,
    )


def _whole(capture: Capture) -> Capture:
    if not capture.manifest.whole:
        raise _rejection(capture.manifest)
    return capture


def _rejection(manifest: Manifest) -> BadInput:
    why = {
        "completed": "its evidence is incomplete",
        "failed": "its recording failed",
    }.get(manifest.status, f"its recording was {manifest.status}")
    return BadInput(
        "capture_rejected",
        f"Capture {manifest.capture_id} cannot be investigated: {why}.",
        "Record another with `agentlab capture record`.",
    )


_PREFIX = ".import-"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Make a temporary folder in `parent`, locked for as long as this process uses it."""
    parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(parent)
    with ExitStack() as in_use:
        # The parent's lock keeps a new folder from being removed before it has its own lock.
        with _locked(parent):
            name = in_use.enter_context(tempfile.TemporaryDirectory(dir=parent, prefix=_PREFIX))
            in_use.enter_context(_locked(Path(name)))
        yield Path(name)


def remove_abandoned(parent: Path) -> int:
    """Delete the staging folders that no live process has locked, and count them."""
    removed = 0
    for folder in parent.glob(f"{_PREFIX}{'?' * 8}"):
        with suppress(OSError):  # It is in use, is gone already, or is not ours to delete.
            with _locked(parent), _locked(folder, wait=False):
                pass
            shutil.rmtree(folder)
            removed += 1
    return removed


@contextmanager
def _locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not lock_descriptor(handle, blocking=wait):
            raise BlockingIOError
        yield
    finally:
        os.close(handle)
