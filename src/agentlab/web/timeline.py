"""The timeline: a recording's requests along time, and how much of them an agent saw.

Records are counted into a fixed grid, so the picture is the same size for a hundred or a million.
"""

import functools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from agentlab.captures.folder import Capture
from agentlab.contracts.captures import RequestResult
from agentlab.contracts.instants import SECOND, nanoseconds

COLUMNS = 72
_LEAST_SHARE = 0.25
"""Of a mark's height, for each state in it: one cited record among thousands must still show."""

Lane = RequestResult | Literal["logs"]
Seen = Literal["cited", "received", "unseen", "recorded"]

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
    """`left` is a fraction of the width; `bottom` and `height` are fractions of the lane."""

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
    """`recovery` and `stopped_at` are fractions of the width; no later request was received."""

    path: str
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
    """`recovered` has the time of each ready response after the last failure, by ID."""

    start: int
    span: int
    recovered: dict[str, int]
    untimed: int
    cells: dict[tuple[Lane, int], list[str]] = field(default_factory=dict)

    def column(self, moment: int) -> int:
        return max(0, min(COLUMNS - 1, (moment - self.start) * COLUMNS // self.span))


def timeline(
    capture: Capture, received: Collection[str] | None = None, cited: Collection[str] = ()
) -> Timeline | None:
    """With no `received`, the recording alone. None if nothing in it has a time."""
    grid = _grid(capture)
    if grid is None:
        return None
    rows = []
    for lane, label in _LANES.items():
        cells = {column: ids for (where, column), ids in grid.cells.items() if where == lane}
        most = max(map(len, cells.values()), default=0)
        marks = [
            mark
            for column, ids in sorted(cells.items())
            for mark in _stack(grid, column, _by_state(ids, received, cited), most)
        ]
        if marks or lane in _WATCHED[:3]:
            rows.append(Row(lane, label, marks))
    watched = [mark for row in rows if row.lane in _WATCHED for mark in row.marks]
    read = [mark for mark in watched if mark.seen in ("cited", "received")]
    last_read = max((mark.left for mark in read), default=None)
    stopped = last_read is not None and any(mark.left > last_read for mark in watched)
    recovery = min(grid.recovered.values(), default=None)
    return Timeline(
        path=capture.manifest.settings.watch.path,
        seconds=grid.span / SECOND,
        rows=rows,
        ticks=_ticks(grid.span / SECOND),
        recovery=None if recovery is None else grid.column(recovery) / COLUMNS,
        stopped_at=(last_read or 0) + 1 / COLUMNS if stopped else None,
        watched=sum(mark.count for mark in watched),
        watched_received=sum(mark.count for mark in read),
        missed_recovery=bool(grid.recovered) and grid.recovered.keys().isdisjoint(received or ()),
        untimed=grid.untimed,
    )


@functools.lru_cache(maxsize=4)
def _grid(capture: Capture) -> _Grid | None:
    entries = (*capture.observations, *capture.logs)
    placed: list[tuple[int, str, Lane]] = [
        (each.at, each.id, each.result or "logs") for each in entries if each.at is not None
    ]
    if not placed:
        return None
    placed.sort(key=lambda place: place[0])
    recovered = {}
    if ends := [nanoseconds(each.failed_until) for each in entries if each.failed_until]:
        after = max(ends)
        recovered = {name: at for at, name, lane in placed if lane == "ready" and at > after}
    start, end = placed[0][0], placed[-1][0]
    untimed = len(capture.observations) + len(capture.logs) - len(placed)
    grid = _Grid(start, max(end - start, SECOND // 10), recovered, untimed)
    for moment, record_id, lane in placed:
        grid.cells.setdefault((lane, grid.column(moment)), []).append(record_id)
    return grid


def _by_state(
    ids: list[str], received: Collection[str] | None, cited: Collection[str]
) -> dict[Seen, list[str]]:
    if received is None:
        return {"recorded": ids}
    states: dict[Seen, list[str]] = {"unseen": [], "received": [], "cited": []}
    for each in ids:
        state: Seen = "unseen" if each not in received else "cited" if each in cited else "received"
        states[state].append(each)
    return {state: found for state, found in states.items() if found}


def _stack(grid: _Grid, column: int, states: dict[Seen, list[str]], most: int) -> list[Mark]:
    """One cell's marks, from the bottom up. The cell's height shows how many records it holds."""
    total = sum(map(len, states.values()))
    full = max(math.sqrt(total / most), _LEAST_SHARE * len(states))
    shares = [max(len(ids) / total, _LEAST_SHARE) for ids in states.values()]
    marks, bottom, left = [], 0.0, column / COLUMNS
    for (state, ids), share in zip(states.items(), shares, strict=True):
        height = full * share / sum(shares)
        marks.append(Mark(left, bottom, height, state, len(ids), ids[0], left * grid.span / SECOND))
        bottom += height
    return marks


def _ticks(seconds: float) -> list[tuple[float, str]]:
    """At most five, on round numbers of the largest unit that fits."""
    units = ((86_400, "d"), (3_600, "h"), (60, "min"), (1, "s"))
    size, unit = next((each for each in units if seconds >= 3 * each[0]), units[-1])
    length = seconds / size
    power = 10.0 ** math.floor(math.log10(length / 4))
    step = next(power * times for times in (1, 2, 3, 5, 10) if length / (power * times) < 5)
    return [
        (n * step / length, f"{n * step:g} {unit}") for n in range(int(length * 0.92 / step) + 1)
    ]
