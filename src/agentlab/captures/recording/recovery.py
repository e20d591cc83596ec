"""Allow one recording at a time, and clean up after a recorder that was killed."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST, Manifest, Outcome, Window
from agentlab.captures.recording.draft import artifacts_of, save_manifest
from agentlab.core.canonical import compact, parse_json
from agentlab.core.captures import CAPTURE_ID
from agentlab.core.errors import HarnessFault
from agentlab.core.instants import nanoseconds, now, stamp
from agentlab.core.settings import Settings
from agentlab.stacks.owned_resources import OwnedResources, lock_or_refuse


@dataclass(frozen=True)
class Marker:
    """A folder named for a capture, which exists for as long as there is something to clean up."""

    path: Path
    captures: Path

    @property
    def capture_id(self) -> str:
        return self.path.name

    @property
    def capture(self) -> Path:
        return self.captures / self.capture_id

    @property
    def staging(self) -> Path:
        return self.captures / f".{self.capture_id}"

    @property
    def owned(self) -> OwnedResources:
        return OwnedResources(self.path / "stack")


def marker_of(settings: Settings, capture_id: str) -> Marker:
    return Marker(settings.home / "recording" / capture_id, settings.captures)


def place_marker(settings: Settings, capture_id: str) -> Marker:
    marker = marker_of(settings, capture_id)
    marker.path.mkdir(mode=0o700, parents=True)
    return marker


def markers_left(settings: Settings) -> list[Marker]:
    paths = sorted((settings.home / "recording").glob("*"))
    return [
        Marker(path, settings.captures) for path in paths if re.fullmatch(CAPTURE_ID, path.name)
    ]


@contextmanager
def recording_lock(settings: Settings) -> Iterator[None]:
    """Hold the home's recording lock. While it is held, any marker is a dead recorder's."""
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with lock_or_refuse(
            settings.home / "recording.lock", "recording or recovering a capture in this home"
        ):
            yield
    except OSError as error:
        raise HarnessFault(
            "capture_unwritable",
            f"The capture could not be made or saved: {error}.",
            f"Make sure that {settings.home} is writable and has room, "
            "then run `agentlab capture recover`.",
        ) from error


def recover(settings: Settings, progress: Callable[[str], None]) -> list[str]:
    """Clean up after killed recorders, and return the IDs of the captures marked interrupted.

    A step that fails keeps its marker.
    """
    interrupted = []
    with recording_lock(settings):
        for marker in markers_left(settings):
            ended = marker.owned.release(lambda what: progress(f"removed {what}"))
            for service, pids in ended.items():
                progress(f"ended {service} (process {', '.join(map(str, pids))})")
            if marker.staging.exists():
                shutil.rmtree(marker.staging)
            manifest = _manifest(marker)
            if manifest and manifest.status == "recording":
                _interrupt(marker.capture, manifest, ended)
                interrupted.append(marker.capture_id)
                progress(f"marked {marker.capture_id} interrupted")
            else:
                state = f"already {manifest.status}" if manifest else "not on disk"
                progress(f"cleared the marker of {marker.capture_id}, which is {state}")
            shutil.rmtree(marker.path)
    return interrupted


def _manifest(marker: Marker) -> Manifest | None:
    if not marker.capture.exists():
        return None
    try:
        for name in (EVIDENCE, CONTROLLER):
            (marker.capture / name).stat()
        return Manifest.model_validate(parse_json((marker.capture / MANIFEST).read_bytes()))
    except (FileNotFoundError, ValueError):
        raise HarnessFault(
            "capture_invalid",
            f"Recovery ended the stack, but the files of capture {marker.capture_id} are damaged.",
            f"Move {marker.capture} away, then run `agentlab capture recover` again.",
        ) from None


def _interrupt(folder: Path, manifest: Manifest, ended: dict[str, list[int]]) -> None:
    """Mark a capture interrupted. Its evidence is unchanged, and a torn line counts as invalid."""
    for abandoned in folder.glob(f".{MANIFEST}.*"):
        abandoned.unlink()
    with (folder / CONTROLLER).open("a+b") as controller:
        last = os.pread(controller.fileno(), 1, max(controller.tell() - 1, 0))
        controller.write(b"" if last in (b"", b"\n") else b"\n")
        controller.write(compact({"kind": "recovered", "at": now(), "ended": ended}) + b"\n")

    started = manifest.window.started_at
    last_write = stamp(max((folder / EVIDENCE).stat().st_mtime_ns, nanoseconds(started)))
    killed = "The recorder was killed, so the evidence may stop short."
    changes = {
        "status": "interrupted",
        "window": Window(started_at=started, ended_at=manifest.window.ended_at or last_write),
        "outcomes": manifest.outcomes | {"evidenceComplete": Outcome(passed=False, detail=killed)},
        "cleanup": {"restored": manifest.outcomes["serviceRestored"].passed, "stackRemoved": True},
        "artifacts": artifacts_of(folder),
        "warnings": [killed],
    }
    save_manifest(folder, manifest.model_copy(update=changes))
