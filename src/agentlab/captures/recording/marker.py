"""The lock that allows one recording per home, and the marker that a killed one leaves behind."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlab.contracts.captures import CAPTURE_ID
from agentlab.contracts.errors import HarnessFault
from agentlab.contracts.settings import Settings
from agentlab.stacks.custody import Custody
from agentlab.stacks.lock import alone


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
    def custody(self) -> Custody:
        return Custody(self.path / "stack")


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
def sole_operation(settings: Settings) -> Iterator[None]:
    """While this is held, any marker is one that a dead recorder left."""
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with alone(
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
