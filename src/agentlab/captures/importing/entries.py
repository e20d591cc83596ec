"""An import's options, limits and summary, and its records before they have IDs."""

from dataclasses import dataclass
from typing import Literal

from agentlab.core.captures import HttpError, Level
from agentlab.core.errors import BadInput
from agentlab.core.models import Model


@dataclass(slots=True)
class Entry:
    """A log line, which later stages complete in place."""

    format: str
    message: str
    timestamp: str | None = None
    level: Level | None = None
    service: str | None = None
    stream: str | None = None
    body: str | None = None
    """The message after its time and header, or None if no other line may be joined to it."""
    dated: bool = False
    """Whether the application wrote the time, as it does once for each record."""


@dataclass(slots=True)
class Exchange:
    """A request and how it ended. It has a status or an error."""

    format: str
    timestamp: str
    method: str
    path: str
    authenticated: bool | None = None
    elapsed_ms: float | None = None
    status: int | None = None
    error: HttpError | None = None
    headers: dict[str, str] | None = None
    body: str | None = None
    body_bytes: int | None = None
    timed_at_end: bool = False
    """Whether the source wrote its time once the request was over, so that it ended no later."""


Found = Entry | Exchange


MAX_UNPACKED_BYTES = 2 << 30
MAX_DOCUMENT_BYTES = 200 << 20
MAX_RECORD_BYTES = 1 << 20
MAX_HELD_CHARACTERS = 8 << 20
"""How much of a line is read for its time and level, before the record is cut to size."""


class Unreadable(BadInput):
    """A file that cannot be imported. The importer puts the file's name before `message`."""


def too_large() -> BadInput:
    return BadInput(
        "too_large",
        "The input is over the limit of 2 GB unpacked.",
        "Import only the hours around the incident.",
    )


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


DateOrder = Literal["dmy", "mdy", "ymd"]


class Options(Model):
    name: str | None = None
    service: str | None = None
    timezone: str | None = None
    year: int | None = None
    date_order: DateOrder | None = None
    redact: tuple[str, ...] = ()


class FileSummary(Model):
    """What one file held. `formats` counts its records by format, and `format` is the commonest."""

    name: str
    format: str
    formats: dict[str, int]
    logs: int
    observations: int
    untimed: int
    started_at: str | None
    ended_at: str | None


class Imported(Model):
    capture_id: str
    app: str
    status: Literal["completed"] = "completed"
    logs: int
    observations: int
    untimed: int
    warnings: list[str]
    files: list[FileSummary]
    redactions: dict[str, int]
