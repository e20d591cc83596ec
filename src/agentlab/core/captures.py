"""A capture's evidence records, their log levels, and which requests show availability."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from agentlab.core.instants import Instant, nanoseconds
from agentlab.core.models import Json, Model
from agentlab.core.phrases import listed

EVERY_PATH = "*"


def path_fits(pattern: str, path: str) -> bool:
    """Return whether a path fits a pattern. A pattern with no query fits any query."""
    if "?" not in pattern:
        path = path.partition("?")[0]
    if "*" not in pattern:
        return path == pattern
    first, *middle, last = pattern.split("*")
    at = len(first)
    for part in middle:
        if (found := path.find(part, at)) < 0:
            return False
        at = found + len(part)
    return path.startswith(first) and path.endswith(last) and len(path) - len(last) >= at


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
        """The time when the request ended, which is never before it began."""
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
    """The rule for a good response. With nothing set, it accepts any whole 2xx response."""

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
        """Return whether a response is good. A body that an import cut short is no fault."""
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
        """The watched paths, worded to follow "requests on"."""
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


Level = Literal["debug", "info", "warn", "error", "fatal"]

LEVELS: tuple[Level, ...] = get_args(Level)

_OTHER_NAMES: dict[Level, str] = {
    "debug": "trace verbose fine finer finest dbg dbug trc trce vrb silly d",
    "info": "information informational notice note log inf i",
    "warn": "warning wrn w",
    "error": "err severe eror erro e",
    "fatal": "critical crit panic alert emerg emergency ftl dpanic f",
}
LEVEL_NAMES: dict[str, Level] = {
    name: level for level, others in _OTHER_NAMES.items() for name in (level, *others.split())
}


def level_named(name: str | None) -> Level | None:
    return LEVEL_NAMES.get(name.lower()) if name else None


_SYSLOG: tuple[Level, ...] = ("fatal", "fatal", "fatal", "error", "warn", "info", "info", "debug")
_PLAIN = "debug|info|warning|warn|error|critical|fatal"
_ANY = "|".join(name for name in LEVEL_NAMES if len(name) > 1)
_IN_CAPITALS = {name.upper(): LEVEL_NAMES[name] for name in _PLAIN.split("|")}
_HEADER = r"(?:\[[^\]]*+\]\s*+|(?:(?=\S*\d)\S++|[-|:,]++|PHP|UTC|\S++(?= [-|] ))\s++)"
# Only the first few words can be the level. Later ones are what the line is about. A word that
# prose also uses, such as "log" or "fine", counts only in capitals or brackets.
_LEVEL = re.compile(
    rf"\s*+{_HEADER}{{0,8}}?(?:"
    rf"[\[<(|]?({_ANY.upper()}|(?i:{_PLAIN})|panic(?=:))[1-5]?(?![\w.=/-])"
    r"|(trace(?![ _-]?(?i:id))|Notice(?=:)|(?:fail|crit|dbug|trce)(?=: \S+\[))(?![\w.=/-])"
    rf"|({_PLAIN.upper()})/\w"
    rf"|[\[<](?:\w*:| )?((?i:{_ANY})|[DIWEF]) *[\]>]"
    rf"|\w+\.({_ANY.upper()}):"
    r"|([DIWEF])(?:\d{4}(?:\d{4})? \d\d:|, \[))"
    rf"|(?:\S*+(?<!:)\s++){{1,4}}?\[?({_PLAIN.upper()}|(?:LOG|NOTICE|PANIC)(?=:))(?![\w.=/-])"
    rf"|[^\s\"]*?[:|;,]({_PLAIN.upper()}|LOG)[:|;,]"
    r"|(?:\S++ ){1,7}?(LOG|NOTICE|WARNING|ERROR|FATAL|PANIC):  "
    rf"|.*?(?<![\w-])(?:level|lvl|severity)(?:=|\": ?)\"?((?i:{_ANY}))\b"
)


def level_numbered(number: int) -> Level | None:
    """Return the level of a number. Syslog counts down from 7, and Bunyan and Pino up in tens."""
    if number < len(_SYSLOG):
        return _SYSLOG[number]
    return LEVELS[max(0, number // 10 - 2)] if 10 <= number <= 60 else None


def level_in(message: str) -> Level | None:
    """Return the level that a log line states near its start, if any."""
    if level := _IN_CAPITALS.get(message[:16].lstrip(" -[").partition(" ")[0].rstrip("]:")):
        return level
    match = _LEVEL.match(message, 0, 200)
    # Of .NET's words, this one is too common elsewhere to be a level's name.
    word = match[match.lastindex or 0].lower() if match else ""
    return "error" if word == "fail" else LEVEL_NAMES.get(word)
