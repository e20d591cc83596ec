"""An `app` run as its page draws it: the calls in order, and what changed in each service."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from agentlab.core.cases import Case
from agentlab.core.trace import Trace
from agentlab.reports.http_calls import Call, Folded, calls_in, fold

_MOST_LANES = 3
_MOST_CHANGES = 40
_LONGEST_VALUE = 400


@dataclass(frozen=True)
class Row:
    """One row of the diagram. A `landing` is the moment at which a late commit was carried out."""

    kind: Literal["call", "landing", "folded"]
    item: Call | Folded
    at: float


@dataclass(frozen=True)
class Diagram:
    services: list[str]
    rows: list[Row]
    calls: int

    @property
    def lanes(self) -> list[str]:
        """The services that get a line each. Too many share one."""
        return self.services if 0 < len(self.services) <= _MOST_LANES else ["Services"]

    @cached_property
    def explained(self) -> set[int]:
        """The calls whose fault is spelt out: the first of each kind on each route."""
        first: dict[object, int] = {}
        for call in (row.item for row in self.rows if isinstance(row.item, Call)):
            first.setdefault((call.route, call.http.fault, call.receipt.status), call.seq)
        return set(first.values())

    def lane_of(self, call: Call) -> int:
        return self.lanes.index(call.http.service) + 1 if call.http.service in self.lanes else 1


@dataclass(frozen=True)
class Change:
    """One difference in a service's state. A value that is None was not there."""

    place: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class StateChange:
    service: str
    changes: list[Change]
    left_out: int


def sequence_of(case: Case, trace: Trace) -> Diagram:
    calls = calls_in(trace.events)
    rows = []
    for item in fold(calls):
        if isinstance(item, Folded):
            rows.append(Row("folded", item, item.calls[0].http.began_at))
            continue
        rows.append(Row("call", item, item.http.began_at))
        if item.landed_late:
            rows.append(Row("landing", item, item.http.served_at or 0))
    named = [*case.setup.get("services", ()), *(call.http.service for call in calls)]
    return Diagram(list(dict.fromkeys(named)), sorted(rows, key=lambda row: row.at), len(calls))


def state_changes(trace: Trace) -> list[StateChange]:
    """Compare each service's state before and after the run, where both were read."""
    before, after = ((trace.observed or {}).get(moment) or {} for moment in ("before", "after"))
    found = []
    for service in (name for name in before if name in after):
        changes = list(_changes("", before[service], after[service]))
        left_out = max(0, len(changes) - _MOST_CHANGES)
        found.append(StateChange(service, changes[:_MOST_CHANGES], left_out))
    return found


def excerpt(value: Any) -> str:
    """Spell a value on one line, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 1]}…"


def _changes(place: str, before: Any, after: Any) -> Iterator[Change]:
    if before == after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            inner = f"{place}.{name}" if place else name
            if name in before and name in after:
                yield from _changes(inner, before[name], after[name])
            elif name in before:
                yield Change(inner, excerpt(before[name]), None)
            else:
                yield Change(inner, None, excerpt(after[name]))
    elif isinstance(before, list) and isinstance(after, list):
        yield from _list_changes(place, before, after)
    else:
        yield Change(place, excerpt(before), excerpt(after))


def _list_changes(place: str, before: list[Any], after: list[Any]) -> Iterator[Change]:
    """Compare two lists, whatever their order. Items with the same `id` are one that changed."""
    removed, added = _without(before, after), _without(after, before)
    earlier = {_id_of(item): position for position, item in enumerate(removed) if _id_of(item)}
    paired = set()
    for item in added:
        if (position := earlier.pop(_id_of(item), None)) is None:
            yield Change(place, None, excerpt(item))
        else:
            paired.add(position)
            yield from _changes(f"{place}[{_id_of(item)}]", removed[position], item)
    for position, item in enumerate(removed):
        if position not in paired:
            yield Change(place, excerpt(item), None)


def _without(items: list[Any], others: list[Any]) -> list[Any]:
    """Remove one item for each of the others, so that a duplicate still shows."""
    unmatched = Counter(json.dumps(other, sort_keys=True) for other in others)
    left = []
    for item in items:
        unmatched[text := json.dumps(item, sort_keys=True)] -= 1
        if unmatched[text] < 0:
            left.append(item)
    return left


def _id_of(item: Any) -> str:
    return str(item.get("id", "")) if isinstance(item, dict) else ""
