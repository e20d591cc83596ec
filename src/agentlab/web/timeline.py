"""The timeline: a recording's requests along time, and how much of them an agent saw.

Records are counted into a fixed grid, so the picture is the same size for a hundred or a million.
"""

import functools
import math
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from agentlab.captures.folder import Capture
from agentlab.captures.index import UNTIMED, Filter, Index
from agentlab.captures.watching import WatchResults, watched
from agentlab.core.captures import RequestResult, Watch
from agentlab.core.instants import SECOND

COLUMNS = 72
_LEAST_SHARE = 0.25
"""Of a mark's height, for each state in it: one cited record among thousands must still show."""

Lane = RequestResult | Literal["logs"]
Seen = Literal["cited", "received", "unseen", "recorded"]
_ByColumn = defaultdict[int, dict[int, Seen]]
"""Records by their position in an index, under the column that their time falls in."""

_LANES: dict[Lane, str] = {
    "ready": "Ready",
    "server-error": "Server error",
    "no-response": "No response",
    "inconclusive": "Inconclusive",
    "other": "Other requests",
    "logs": "Log lines",
}
_WATCHED: tuple[Lane, ...] = ("ready", "server-error", "no-response", "inconclusive")


@dataclass(frozen=True)
class Mark:
    """One bar.

    `left` is a fraction of the width; `bottom` and `height` are fractions of the lane.
    """

    left: float
    bottom: float
    height: float
    seen: Seen
    count: int
    record_id: str
    offset_seconds: float


@dataclass(frozen=True)
class Row:
    lane: Lane
    label: str
    marks: list[Mark]


@dataclass(frozen=True)
class Timeline:
    """A capture's timeline, ready to draw.

    `recovery` and `stopped_at` are fractions of the width; no later request was received.
    """

    path: str | None
    """None for a capture of log lines alone."""
    seconds: float
    rows: list[Row]
    ticks: list[tuple[float, str]]
    recovery: float | None
    stopped_at: float | None
    watched: int
    watched_received: int
    missed_recovery: bool
    untimed: int


@dataclass
class _Grid:
    """A capture's records by lane and column.

    A cell holds positions in the lane's index, in order.
    """

    start: int
    span: int
    cells: dict[Lane, dict[int, "array[int]"]] = field(default_factory=dict)
    recovered_at: int | None = None
    """When the first ready request after the last failure began."""

    def column(self, moment: int) -> int:
        column = (moment - self.start) * COLUMNS // self.span
        return column if 0 <= column < COLUMNS else 0 if column < 0 else COLUMNS - 1


def timeline(
    capture: Capture,
    received: Collection[str] | None = None,
    cited: Collection[str] = (),
    watch: Watch | None = None,
) -> Timeline | None:
    """Build a timeline, or None if no record has a time. `received` adds what an agent saw."""
    results = watched(capture, watch)
    grid = _grid(capture, results)
    if grid is None:
        return None
    lines, requests = (
        _read(grid, index, received or (), cited) for index in (capture.logs, capture.observations)
    )
    rest: Seen = "recorded" if received is None else "unseen"
    rows = []
    for lane, label in _LANES.items():
        index, read = (capture.logs, lines) if lane == "logs" else (capture.observations, requests)
        cells, seen = grid.cells[lane], _in_cells(grid, lane, read)
        most = max(map(len, cells.values()), default=0)
        marks = [
            mark
            for column, cell in sorted(cells.items())
            for mark in _stack(grid, column, _shares(index, cell, seen[column], rest), most)
        ]
        if marks or (capture.observations and lane in _WATCHED[:3]):
            rows.append(Row(lane, label, marks))
    counted = [mark for row in rows if row.lane in _WATCHED for mark in row.marks]
    known = [mark for mark in counted if mark.seen in ("cited", "received")]
    last_read = max((mark.left for mark in known), default=None)
    stopped = last_read is not None and any(mark.left > last_read for mark in counted)
    recovery, times = grid.recovered_at, capture.observations.times
    ready = _in_cells(grid, "ready", requests).values()
    return Timeline(
        path=results.watch.where if capture.observations else None,
        seconds=grid.span / SECOND,
        rows=rows,
        ticks=_ticks(grid.span / SECOND),
        recovery=None if recovery is None else grid.column(recovery) / COLUMNS,
        stopped_at=(last_read or 0) + 1 / COLUMNS if stopped else None,
        watched=sum(mark.count for mark in counted),
        watched_received=sum(mark.count for mark in known),
        missed_recovery=recovery is not None
        and all(times[position] < recovery for cell in ready for position in cell),
        untimed=capture.logs.times.count(UNTIMED),
    )


@functools.lru_cache(maxsize=4)
def _grid(capture: Capture, results: WatchResults) -> _Grid | None:
    if capture.span is None:
        return None
    start, end = capture.span
    grid = _Grid(start, max(end - start, SECOND // 10))
    for lane in _LANES:
        times = (capture.logs if lane == "logs" else capture.observations).times
        cells = grid.cells[lane] = {}
        timed = capture.logs.select(Filter(since=start))
        for position in timed if lane == "logs" else results.positions[lane]:
            column = grid.column(times[position])
            (cells.get(column) or cells.setdefault(column, array("I"))).append(position)
    if results.failed_until is not None:
        ready = (capture.observations.times[at] for at in results.positions["ready"])
        grid.recovered_at = min((at for at in ready if at > results.failed_until), default=None)
    return grid


def _read(
    grid: _Grid, index: Index[Any], received: Collection[str], cited: Collection[str]
) -> _ByColumn:
    found: _ByColumn = defaultdict(dict)
    for name, at in index.positions_of(received).items():
        found[grid.column(index.times[at])][at] = "cited" if name in cited else "received"
    return found


def _in_cells(grid: _Grid, lane: Lane, read: _ByColumn) -> _ByColumn:
    """Select the records that were read and lie in this lane, in order."""
    found: _ByColumn = defaultdict(dict)
    for column, cell in grid.cells[lane].items():
        states = read[column]
        # Go through the shorter of the two: either can hold many thousands.
        if len(cell) < 8 * len(states):
            found[column] = {at: states[at] for at in cell if at in states}
        else:
            inside = (at for at in sorted(states) if bisect_left(cell, at) < bisect_right(cell, at))
            found[column] = {at: states[at] for at in inside}
    return found


def _shares(
    index: Index[Any], cell: Sequence[int], read: dict[int, Seen], rest: Seen
) -> dict[Seen, tuple[int, str]]:
    """Count a cell's records in each state, with the first one's ID."""
    shares: dict[Seen, tuple[int, str]] = {}
    if len(cell) > len(read):
        first = next(position for position in cell if position not in read)
        shares[rest] = len(cell) - len(read), index[first].id
    for state in ("received", "cited"):
        if these := [position for position, seen in read.items() if seen == state]:
            shares[state] = len(these), index[these[0]].id
    return shares


def _stack(grid: _Grid, column: int, states: dict[Seen, tuple[int, str]], most: int) -> list[Mark]:
    """Stack one cell's marks from the bottom up. Their height shows how many records it holds."""
    total = sum(count for count, _ in states.values())
    full = max(math.sqrt(total / most), _LEAST_SHARE * len(states))
    shares = [max(count / total, _LEAST_SHARE) for count, _ in states.values()]
    marks, bottom, left = [], 0.0, column / COLUMNS
    for (state, (count, first)), share in zip(states.items(), shares, strict=True):
        height = full * share / sum(shares)
        marks.append(Mark(left, bottom, height, state, count, first, left * grid.span / SECOND))
        bottom += height
    return marks


def _ticks(seconds: float) -> list[tuple[float, str]]:
    """Choose at most five ticks, on round numbers of the largest unit that fits."""
    units = ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"))
    size, unit = next((each for each in units if seconds >= 3 * each[0]), units[-1])
    length = seconds / size
    power = 10.0 ** math.floor(math.log10(length / 4))
    step = next(power * times for times in (1, 2, 3, 5, 10) if length / (power * times) < 5)
    return [
        (n * step / length, f"{n * step:g} {unit}") for n in range(int(length * 0.92 / step) + 1)
    ]
