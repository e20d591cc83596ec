"""Read a capture's evidence as an overview, or in pages that never cut a record."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Generic

from pydantic import Field

from agentlab.captures.filters import NONE, path_in
from agentlab.captures.folder import Capture
from agentlab.captures.index import UNTIMED, Entry, Filter, G, Index
from agentlab.core.canonical import canonical, compact, sha256
from agentlab.core.errors import BadInput
from agentlab.core.instants import stamp
from agentlab.core.models import Json, Model
from agentlab.core.tools import NOT_A_BOOLEAN

PageSize = Annotated[int, Field(ge=1, le=200), NOT_A_BOOLEAN]

MAX_PAGE_BYTES = 64 * 1024
_ENVELOPE_BYTES = 256
"""Room for a page's own keys, capture ID, hash and cursor."""
_CAPACITY = MAX_PAGE_BYTES - _ENVELOPE_BYTES


class Oversized(Model):
    id: str
    bytes: int


@dataclass(frozen=True)
class Page:
    records: list[Json]
    oversized: list[Oversized]
    next_cursor: str | None


@dataclass(frozen=True)
class Selection(Generic[G]):
    """One index of a capture under a filter. `binding` ties a cursor to that index and filter."""

    capture: Capture
    index: Index[G]
    wanted: Filter[G]
    binding: Json

    def page(self, cursor: str | None, limit: int) -> Page:
        start = 0 if cursor is None else self._position(cursor)
        positions = list(itertools.islice(self.index.select(self.wanted, start), limit + 1))
        records, oversized = self._as_many_as_fit([self.index[at] for at in positions[:limit]])
        left = positions[len(records) + len(oversized) :]
        return Page(records, oversized, self._cursor(left[0]) if left else None)

    def _as_many_as_fit(self, entries: list[Entry]) -> tuple[list[Json], list[Oversized]]:
        found: Iterable[Json] = self.capture.read(entries)
        # Most pages fit whole, and measuring them in one piece is five times as fast.
        likely = sum(entry.length for entry in entries) < _CAPACITY
        if likely:
            found = whole = list(found)
            if len(compact(whole)) <= _CAPACITY:
                return whole, []
        records: list[Json] = []
        oversized: list[Oversized] = []
        room = _CAPACITY
        for record in found:
            size = len(compact(record))
            stub = Oversized(id=record["id"], bytes=size) if size >= _CAPACITY else None
            room -= (len(compact(stub)) if stub else size) + len(",")
            if room < 0:
                break
            if stub:
                oversized.append(stub)
            else:
                records.append(record)
        return records, oversized

    def _cursor(self, position: int) -> str:
        bound = canonical([self.capture.id, self.capture.pins.evidence, self.binding, position])
        return f"{position}-{sha256(bound)[:12]}"

    def _position(self, cursor: str) -> int:
        match = re.fullmatch(r"([0-9]{1,12})-[0-9a-f]{12}", cursor)
        if match is None or self._cursor(int(match[1])) != cursor:
            raise BadInput(
                "invalid_cursor",
                "That cursor does not belong to this recording, tool and filters. Send the "
                "nextCursor of the last page with the same filters, or none for the first page.",
            )
        return int(match[1])


def oversized_in(capture: Capture, index: Index[Any]) -> frozenset[int]:
    """Return the positions of the records that no page can hold."""
    return _oversized(capture, index is capture.logs)


@functools.lru_cache(maxsize=8)
def _oversized(capture: Capture, of_logs: bool) -> frozenset[int]:
    index: Index[Any] = capture.logs if of_logs else capture.observations
    long = index.longer_than(_CAPACITY // 6)  # One byte may be sent as a six-byte escape.
    records = capture.read(index[position] for position in long)
    return frozenset(at for at, record in zip(long, records, strict=True) if is_oversized(record))


def is_oversized(record: Json) -> bool:
    """Return whether a record is too large for any page, so that no agent can receive it."""
    return len(compact(record)) >= _CAPACITY


MOST_LISTED = 50
_LONGEST_NAME = 200


class ServiceCount(Model):
    service: str
    logs: int
    by_level: dict[str, int]


class PathCount(Model):
    path: str
    observations: int


class Overview(Model):
    """A capture's totals, with its most frequent services and paths. The rest are counted."""

    started_at: str | None
    ended_at: str | None
    log_count: int
    untimed_log_count: int
    by_level: dict[str, int]
    services: list[ServiceCount]
    unlisted_services: int
    observation_count: int
    by_status: dict[str, int]
    paths: list[PathCount]
    unlisted_paths: int


@functools.lru_cache(maxsize=4)
def overview_of(capture: Capture) -> Overview:
    levels: Counter[str] = Counter()
    services: dict[str, Counter[str]] = {}
    for group, size in capture.logs.sizes().items():
        levels[group.level or NONE] += size
        services.setdefault(group.service, Counter())[group.level or NONE] += size
    statuses: Counter[str] = Counter()
    for requests, size in capture.observations.sizes().items():
        statuses[str(requests.status or NONE)] += size
    paths = Counter(map(path_in, capture.observations.texts()))
    busiest = _listed(Counter({name: counts.total() for name, counts in services.items()}))
    commonest = _listed(paths)
    span = capture.span
    return Overview(
        started_at=stamp(span[0]) if span else None,
        ended_at=stamp(span[1]) if span else None,
        log_count=len(capture.logs),
        untimed_log_count=capture.logs.times.count(UNTIMED),
        by_level=levels,
        services=[ServiceCount(service=s, logs=n, by_level=services[s]) for s, n in busiest],
        unlisted_services=len(services) - len(busiest),
        observation_count=len(capture.observations),
        by_status=dict(sorted(statuses.items())),
        paths=[PathCount(path=path, observations=count) for path, count in commonest],
        unlisted_paths=len(paths) - len(commonest),
    )


def _listed(counts: Counter[str]) -> list[tuple[str, int]]:
    return [each for each in counts.most_common(MOST_LISTED) if len(each[0]) <= _LONGEST_NAME]
