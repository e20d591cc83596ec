"""A capture's evidence records, and the description of which requests show availability."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from agentlab.contracts.instants import Instant, nanoseconds
from agentlab.contracts.models import Json, Model
from agentlab.contracts.paths import EVERY_PATH, path_fits
from agentlab.contracts.phrases import listed

CAPTURE_ID = r"[0-9]{8}T[0-9]{6}Z-[0-9a-f]{6}"

RequestResult = Literal["ready", "server-error", "no-response", "inconclusive", "other"]
RecordId = Annotated[str, Field(pattern=r"^[!-~]{1,200}$")]


class HttpResponse(Model):
    status: int = Field(ge=100, le=999)
    headers: dict[str, str] | None = None
    body_format: Literal["json", "text"] | None = None
    body: Any = None
    body_bytes: int | None = None
    body_truncated: bool | None = None


class HttpError(Model):
    name: str
    code: str | None = None
    message: str


class HttpObservation(Model):
    """One request as an outside observer saw it. What the source does not tell is None."""

    kind: Literal["http"] = "http"
    id: RecordId
    method: str
    path: str
    authenticated: bool | None
    started_at: Instant
    ended_at: Instant | None
    elapsed_ms: int | float | None
    deadline_ms: int | float | None
    outcome: Literal["response", "timeout", "network_error"]
    response: HttpResponse | None = None
    error: HttpError | None = None

    @property
    def over_at(self) -> str:
        """When it ended, and never before it began, whatever a source's clock did."""
        return max(self.started_at, self.ended_at or self.started_at, key=nanoseconds)

    @model_validator(mode="after")
    def _status_is_never_invented(self) -> Self:
        if (self.outcome == "response") != (self.response is not None):
            raise ValueError("`response` must be present exactly when `outcome` is response")
        return self


class LogLine(Model):
    kind: Literal["log"] = "log"
    id: RecordId
    service: str
    stream: str | None
    timestamp: Instant | None
    level: str | None = None
    message: str


EvidenceRecord = Annotated[HttpObservation | LogLine, Field(discriminator="kind")]


class Ready(Model):
    """What a good response is. With nothing set, any whole 2xx response."""

    status: int | tuple[int, ...] | None = None
    fields: Json = Field(default_factory=dict)
    lists: tuple[str, ...] = ()

    @property
    def statuses(self) -> Sequence[int]:
        return (self.status,) if isinstance(self.status, int) else self.status or range(200, 300)

    @property
    def of_body(self) -> bool:
        return bool(self.fields or self.lists)

    def accepts(self, response: HttpResponse | None, *, imported: bool = False) -> bool:
        """An import cuts bodies to save room, which says nothing against the response."""
        if response is None or (response.body_truncated and (self.of_body or not imported)):
            return False
        body = response.body if isinstance(response.body, dict) else {}
        return (
            response.status in self.statuses
            and all(name in body and body[name] == value for name, value in self.fields.items())
            and all(isinstance(body.get(name), list) for name in self.lists)
        )


class Watch(Model):
    """The requests on which an application's availability is judged. Agents are told this."""

    path: str | tuple[str, ...]
    """One pattern or several, as `path_fits` reads them."""
    authenticated: bool | None = None
    ready: Ready = Field(default_factory=Ready)

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path,) if isinstance(self.path, str) else self.path

    @property
    def where(self) -> str:
        """As it reads after "requests on"."""
        return "any path" if EVERY_PATH in self.paths else listed(self.paths)

    def covers(self, seen: HttpObservation) -> bool:
        return self.authenticated in (None, seen.authenticated) and any(
            path_fits(pattern, seen.path) for pattern in self.paths
        )

    def result_of(self, seen: HttpObservation) -> RequestResult:
        if not self.covers(seen):
            return "other"
        if seen.response is None:
            return "no-response"
        if seen.response.status // 100 == 5:
            return "server-error"
        # Only the lab's own probes have a deadline.
        ready = self.ready.accepts(seen.response, imported=seen.deadline_ms is None)
        return "ready" if ready else "inconclusive"


class Pins(Model):
    """The SHA-256 of each of a capture's files."""

    manifest: str
    evidence: str
    controller: str
