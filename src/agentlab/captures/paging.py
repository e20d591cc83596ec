"""Pages of evidence: in recorded order, bounded in bytes, and never cutting a record short."""

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Generic

from agentlab.captures.folder import Capture
from agentlab.captures.index import Entry, Filter, G, Index
from agentlab.contracts.canonical import canonical, compact, sha256
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Json, Model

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
    """One index of a capture under a filter. A cursor is bound to `binding`, which spells both."""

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
    """The positions of the records that no page can hold."""
    return _oversized(capture, index is capture.logs)


@functools.lru_cache(maxsize=8)
def _oversized(capture: Capture, of_logs: bool) -> frozenset[int]:
    index: Index[Any] = capture.logs if of_logs else capture.observations
    long = index.longer_than(_CAPACITY // 6)  # Sending may spell one byte as a six-byte escape.
    records = capture.read(index[position] for position in long)
    return frozenset(at for at, record in zip(long, records, strict=True) if is_oversized(record))


def is_oversized(record: Json) -> bool:
    """Whether no page can hold it, so that no agent can ever receive it."""
    return len(compact(record)) >= _CAPACITY
