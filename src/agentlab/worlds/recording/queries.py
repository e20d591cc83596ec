"""What an agent may ask of a capture, taken in the spellings that people and models use."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from agentlab.captures.filters import NONE, LogGroup, RequestGroup, lines_with, requests_with
from agentlab.captures.index import Filter
from agentlab.core.captures import LEVELS, level_named
from agentlab.core.instants import from_datetime, nanoseconds
from agentlab.core.models import Model

_STATUS = re.compile(rf"[1-9]([0-9][0-9]|xx)|{NONE}")
# A `+` that was not escaped in a query arrives as a space.
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$")


def _instant(text: str) -> str:
    text = _LOST_PLUS.sub(r"\1+\2", text.strip().upper())
    try:
        nanoseconds(text)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
            return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
        except (ValueError, OverflowError):
            raise ValueError("must be a time such as 2026-01-02T03:04:05Z") from None
    return text


def _levels(text: str) -> str:
    names = [name if name == NONE else level_named(name) for name in _each(text)]
    if not all(names):
        raise ValueError(f"must be some of {', '.join(LEVELS)} and {NONE}, with commas between")
    return ",".join(sorted(set(filter(None, names))))


def _statuses(text: str) -> str:
    if not all(map(_STATUS.fullmatch, _each(text))):
        raise ValueError(f"must be statuses such as 503, 5xx or {NONE}, with commas between")
    return ",".join(sorted(set(_each(text))))


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int) else value


def _each(text: str | None) -> list[str]:
    return (text or "").lower().replace(",", " ").split()


Time = Annotated[str, AfterValidator(_instant)]
Levels = Annotated[str, AfterValidator(_levels)]
Statuses = Annotated[str, BeforeValidator(_as_text), AfterValidator(_statuses)]


class _Query(Model):
    since: Time | None = Field(
        default=None, description="Only records from this time on, such as 2026-01-02T03:04:05Z."
    )
    until: Time | None = Field(default=None, description="Only records up to and at this time.")
    cursor: str | None = Field(
        default=None, description="The last page's nextCursor. Keep the same filters."
    )

    @property
    def binding(self) -> dict[str, Any]:
        """What a cursor is bound to."""
        return self.model_dump(exclude={"cursor", "limit"})

    @property
    def _period(self) -> dict[str, Any]:
        given = {"since": self.since, "until": self.until}
        return {name: nanoseconds(instant) for name, instant in given.items() if instant}


class LogsQuery(_Query):
    service: str | None = Field(default=None, description="Only this service's lines.")
    message_contains: str | None = Field(
        default=None, description="Only lines that hold this text, in any letter case."
    )
    level: Levels | None = Field(
        default=None,
        description=f"Only lines of exactly these levels, such as error,fatal. "
        f"There are {', '.join(LEVELS)} and {NONE}.",
    )
    limit: int = Field(default=50, ge=1, le=100)

    @property
    def filter(self) -> Filter[LogGroup]:
        text, levels = self.message_contains, _each(self.level)
        return lines_with(service=self.service, contains=text, levels=levels, **self._period)


class ObservationsQuery(_Query):
    path: str | None = Field(
        default=None,
        description="Only requests for this path, with any query. * stands for any text.",
    )
    status: Statuses | None = Field(
        default=None, description=f"Only these statuses, such as 404,5xx. No response is {NONE}."
    )
    limit: int = Field(default=20, ge=1, le=50)

    @property
    def filter(self) -> Filter[RequestGroup]:
        return requests_with(path=self.path, statuses=_each(self.status), **self._period)
