"""Records on their way from a file to a capture, before they have IDs."""

from dataclasses import dataclass

from agentlab.contracts.captures import HttpError
from agentlab.contracts.levels import Level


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
    """The message after its time and header. None if it is whole, and so joins nothing."""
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
