"""The lock that allows one recording per home, and the marker that a killed one leaves behind."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlab.contracts.captures import CAPTURE_ID
from agentlab.contracts.errors import BadInput, HarnessFault
from agentlab.contracts.settings import Settings
from agentlab.stacks.custody import Custody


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


def place_marker(settings: Settings, capture_id: str) -> Marker:
    path = settings.home / "recording" / capture_id
    path.mkdir(mode=0o700, parents=True)
    return Marker(path, settings.captures)


def markers_left(settings: Settings) -> list[Marker]:
    paths = sorted((settings.home / "recording").glob("*"))
    return [
        Marker(path, settings.captures) for path in paths if re.fullmatch(CAPTURE_ID, path.name)
    ]


@contextmanager
def sole_operation(settings: Settings) -> Iterator[None]:
    """The kernel frees the lock when its holder dies, so holding it proves no recorder lives."""
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (settings.home / "recording.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BadInput(
                    "conflict",
                    "Another command is recording or recovering a capture in this home.",
                    "Wait for it to end, or stop it with Ctrl+C.",
                ) from None
            yield
    except OSError as error:
        raise HarnessFault(
            "capture_unwritable",
            f"The capture could not be made or saved: {error}.",
            f"Make sure that {settings.home} is writable and has room, "
            "then run `agentlab capture recover`.",
        ) from error
