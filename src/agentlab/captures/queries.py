"""Query a capture's logs and requests, a page at a time."""

import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from agentlab.captures.filters import NONE, LogGroup, RequestGroup, lines_with, requests_with
from agentlab.captures.folder import Capture
from agentlab.captures.index import Filter, Index
from agentlab.captures.paging import Oversized, Page, PageSize, Selection
from agentlab.core.captures import LEVELS, level_named
from agentlab.core.instants import from_datetime, nanoseconds
from agentlab.core.models import Json, Model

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
        """The filters that a cursor is bound to."""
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
    limit: PageSize = 50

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
    limit: PageSize = 20

    @property
    def filter(self) -> Filter[RequestGroup]:
        return requests_with(path=self.path, statuses=_each(self.status), **self._period)


@functools.lru_cache(maxsize=16)
def page_of(capture: Capture, query: LogsQuery | ObservationsQuery) -> Page:
    """Return the page that a query asks for. It is cached, since runs repeat the same queries."""
    index: Index[Any] = capture.logs if isinstance(query, LogsQuery) else capture.observations
    return Selection[Any](capture, index, query.filter, query.binding).page(
        query.cursor, query.limit
    )


class ReadBack(Model):
    capture_id: str
    logs: list[Json]
    observations: list[Json]
    oversized: list[Oversized]


def read_back(capture: Capture) -> ReadBack:
    """Read a whole capture page by page, to show exactly what an agent could get."""
    logs, requests = list(_pages(capture, LogsQuery)), list(_pages(capture, ObservationsQuery))
    return ReadBack(
        capture_id=capture.id,
        logs=[record for page in logs for record in page.records],
        observations=[record for page in requests for record in page.records],
        oversized=[entry for page in (*logs, *requests) for entry in page.oversized],
    )


def _pages(capture: Capture, query: type[LogsQuery | ObservationsQuery]) -> Iterator[Page]:
    yield (page := page_of(capture, query()))
    while page.next_cursor is not None:
        yield (page := page_of(capture, query(cursor=page.next_cursor)))
