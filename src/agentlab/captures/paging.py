"""Pages of evidence: in recorded order, bounded in bytes, and never cutting a record short."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from agentlab.captures.folder import Capture, Entry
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
class _Selection:
    """One tool's view of a capture under one set of filters, to which a cursor is bound."""

    capture: Capture
    entries: Sequence[Entry]
    wanted: Callable[[Entry], bool]
    binding: tuple[str | None, ...]

    def positions(self, start: int) -> Iterator[int]:
        return (at for at in range(start, len(self.entries)) if self.wanted(self.entries[at]))

    def cursor(self, position: int) -> str:
        bound = canonical([self.capture.id, self.capture.pins.evidence, self.binding, position])
        return f"{position}-{sha256(bound)[:12]}"

    def position(self, cursor: str) -> int:
        match = re.fullmatch(r"([0-9]{1,12})-[0-9a-f]{12}", cursor)
        if match is None or self.cursor(int(match[1])) != cursor:
            raise BadInput(
                "invalid_cursor",
                "That cursor does not belong to this recording, tool and filters. Send the "
                "nextCursor of the last page with the same filters, or none for the first page.",
            )
        return int(match[1])


def is_oversized(record: Json) -> bool:
    """Whether no page can hold it, so that no agent can ever receive it."""
    return len(compact(record)) >= _CAPACITY


def page_logs(
    capture: Capture, *, service: str | None, contains: str | None, cursor: str | None, limit: int
) -> Page:
    needle = (contains or "").casefold()

    def wanted(entry: Entry) -> bool:
        return service in (None, entry.group) and needle in entry.folded_message

    selection = _Selection(capture, capture.logs, wanted, ("logs", service, contains))
    return _page(selection, cursor, limit)


def page_observations(
    capture: Capture, *, path: str | None, cursor: str | None, limit: int
) -> Page:
    def wanted(entry: Entry) -> bool:
        return path in (None, entry.group)

    return _page(_Selection(capture, capture.observations, wanted, ("http", path)), cursor, limit)


def _page(selection: _Selection, cursor: str | None, limit: int) -> Page:
    start = 0 if cursor is None else selection.position(cursor)
    positions = list(itertools.islice(selection.positions(start), limit + 1))
    candidates = selection.capture.read(selection.entries[at] for at in positions[:limit])
    records: list[Json] = []
    oversized: list[Oversized] = []
    room = _CAPACITY
    for record in candidates:
        size = len(compact(record))
        stub = Oversized(id=record["id"], bytes=size) if size >= _CAPACITY else None
        room -= (len(compact(stub)) if stub else size) + len(",")
        if room < 0:
            break
        if stub:
            oversized.append(stub)
        else:
            records.append(record)
    left = positions[len(records) + len(oversized) :]
    return Page(records, oversized, selection.cursor(left[0]) if left else None)
