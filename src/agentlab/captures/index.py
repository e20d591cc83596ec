"""Index where each record lies in its file, so that searches stay quick among millions.

Records are kept in groups that filters take or leave whole, such as one service's errors. A group's
text lies in blocks that are searched at the speed of memory, and skipped by their span of time.
"""

import hashlib
import heapq
from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar, overload

G = TypeVar("G", bound=Hashable)

UNTIMED = -(1 << 63)
_LATEST = (1 << 63) - 1
_BLOCK = 512
_BUCKETS = 1024
_BETWEEN = b"\xff"
"""The separator of records. No UTF-8 holds this byte, so no match spans two records."""


class Entry(NamedTuple):
    id: str
    offset: int
    length: int
    line_hash: int


@dataclass(frozen=True)
class Filter(Generic[G]):
    """A test of records. `since` and `until` are inclusive nanoseconds, and exclude the untimed."""

    groups: Callable[[G], bool] = lambda _: True
    text: bytes = b""
    since: int | None = None
    until: int | None = None
    fits: Callable[[bytes], bool] | None = None
    """A slower test of a record's text, for what a search for `text` cannot settle."""

    def admits(self, group: G, text: bytes, at: int | None) -> bool:
        """Return whether one record passes, as `Index.select` decides for many."""
        moment = UNTIMED if at is None else _in_range(at)
        low, high = self.period
        fitting = self.text in text and (self.fits is None or self.fits(text))
        return self.groups(group) and low <= moment <= high and fitting

    @property
    def period(self) -> tuple[int, int]:
        timed = self.since is not None or self.until is not None
        low = UNTIMED + timed if self.since is None else _in_range(self.since)
        return low, _LATEST if self.until is None else _in_range(self.until)


@dataclass(slots=True)
class _Block:
    positions: "array[int]" = field(default_factory=lambda: array("I"))
    text: bytearray = field(default_factory=bytearray)
    earliest: int = _LATEST
    latest: int = UNTIMED

    def holding(self, text: bytes, fits: Callable[[bytes], bool] | None) -> Sequence[int]:
        """Return the positions that match, splitting only the text from first match to last."""
        begin = self.text.rfind(_BETWEEN, 0, self.text.find(text)) + 1
        end = self.text.find(_BETWEEN, self.text.rfind(text, 0, -1))
        lines = bytes(self.text[begin:end]).split(_BETWEEN)
        among = zip(self.positions[self.text.count(_BETWEEN, 0, begin) :], lines, strict=False)
        return [at for at, line in among if text in line and (fits is None or fits(line))]


class Index(Sequence[Entry], Generic[G]):
    """The records of one kind. A record's position is its place in recorded order."""

    def __init__(self) -> None:
        self.times = array("q")
        self._offsets, self._lengths, self._hashes = array("q"), array("I"), array("q")
        self._ids, self._id_ends = bytearray(), array("q", [0])
        self._by_id = [(array("q"), array("I")) for _ in range(_BUCKETS)]
        self._blocks: dict[G, list[_Block]] = {}

    def add(
        self, name: str, offset: int, line: bytes, at: int | None, group: G, text: bytes
    ) -> None:
        position, moment = len(self.times), UNTIMED if at is None else _in_range(at)
        self.times.append(moment)
        self._offsets.append(offset)
        self._lengths.append(len(line))
        self._hashes.append(short_hash(line))
        self._ids += (encoded := name.encode())
        self._id_ends.append(len(self._ids))
        hashes, positions = self._by_id[(key := short_hash(encoded)) % _BUCKETS]
        hashes.append(key)
        positions.append(position)
        blocks = self._blocks.get(group) or self._blocks.setdefault(group, [_Block()])
        if len((block := blocks[-1]).positions) == _BLOCK:
            block.text = bytearray(block.text)  # Without the room that it kept for growing.
            blocks.append(block := _Block())
        block.positions.append(position)
        block.text += text + _BETWEEN
        if moment < block.earliest:
            block.earliest = moment
        if moment > block.latest:
            block.latest = moment

    def __len__(self) -> int:
        return len(self.times)

    @overload
    def __getitem__(self, at: int) -> Entry: ...
    @overload
    def __getitem__(self, at: slice) -> list[Entry]: ...
    def __getitem__(self, at: int | slice) -> Entry | list[Entry]:
        chosen = range(len(self.times))[at]
        if isinstance(chosen, range):
            return [self[position] for position in chosen]
        name = self._ids[self._id_ends[chosen] : self._id_ends[chosen + 1]].decode()
        return Entry(name, self._offsets[chosen], self._lengths[chosen], self._hashes[chosen])

    def position_of(self, record_id: str) -> int | None:
        key = short_hash(record_id.encode(errors="replace"))
        hashes, positions = self._by_id[key % _BUCKETS]
        if key not in hashes:
            return None
        position = positions[hashes.index(key)]
        return position if self[position].id == record_id else None

    def positions_of(self, record_ids: Iterable[str]) -> dict[str, int]:
        """Map each known ID to its position. An ID that follows the last needs no search."""
        found, ids, ends, following = {}, self._ids, self._id_ends, 0
        for name in record_ids:
            encoded = name.encode(errors="surrogatepass")
            follows = (
                following < len(ends) - 1 and ids[ends[following] : ends[following + 1]] == encoded
            )
            if (position := following if follows else self.position_of(name)) is not None:
                found[name], following = position, position + 1
        return found

    def repeats_an_id(self, other: "Index[Any]") -> bool:
        """Return whether two records here or in `other` share an ID, or its 64-bit hash."""
        pairs = zip(self._by_id, other._by_id, strict=True)
        return any(
            len({*ours, *theirs}) < len(ours) + len(theirs) for (ours, _), (theirs, _) in pairs
        )

    def sizes(self) -> dict[G, int]:
        return {
            group: sum(len(block.positions) for block in blocks)
            for group, blocks in self._blocks.items()
        }

    def longer_than(self, size: int) -> list[int]:
        return [position for position, length in enumerate(self._lengths) if length > size]

    def texts(self) -> Iterator[bytes]:
        for blocks in self._blocks.values():
            for block in blocks:
                yield from bytes(block.text).split(_BETWEEN)[:-1]

    def grouped_texts(self) -> Iterator[tuple[int, G, bytes]]:
        """Yield each record's position, group and text, in no particular order."""
        for group, blocks in self._blocks.items():
            for block in blocks:
                texts = bytes(block.text).split(_BETWEEN)[:-1]
                for position, text in zip(block.positions, texts, strict=True):
                    yield position, group, text

    def span(self) -> tuple[int, int] | None:
        """Return the earliest time and the latest, or None if no record has one."""
        first = min(filter(UNTIMED.__ne__, self.times), default=None)
        return None if first is None else (first, max(self.times))

    def select(self, wanted: Filter[G], start: int = 0) -> Iterator[int]:
        """Yield in order the positions from `start` on that pass the filter."""
        chosen = [blocks for group, blocks in self._blocks.items() if wanted.groups(group)]
        return heapq.merge(*(self._matches(blocks, wanted, start) for blocks in chosen))

    def _matches(self, blocks: list[_Block], wanted: Filter[G], start: int) -> Iterator[int]:
        low, high = wanted.period
        times, text, fits = self.times, wanted.text, wanted.fits
        for block in blocks[bisect_left(blocks, start, key=lambda each: each.positions[-1]) :]:
            if block.latest < low or block.earliest > high or text not in block.text:
                continue
            found = block.holding(text, fits) if text or fits else block.positions
            if block.earliest < low or block.latest > high:
                found = [position for position in found if low <= times[position] <= high]
            yield from found[bisect_left(found, start) :]


def short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def _in_range(moment: int) -> int:
    """Clamp a time to what 64 bits can hold, which is the years 1678 to 2262."""
    return moment if UNTIMED < moment <= _LATEST else _LATEST if moment > 0 else UNTIMED + 1
