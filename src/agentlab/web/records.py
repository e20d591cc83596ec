"""One page of a capture's records, searched with the filters that the tools take."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ValidationError

from agentlab.captures.folder import Capture
from agentlab.captures.index import Index
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Json, explain
from agentlab.worlds.recording.queries import LogsQuery, ObservationsQuery

PAGE_SIZE = 50

Kind = Literal["requests", "logs"]

_QUERIES: dict[Kind, type[LogsQuery | ObservationsQuery]] = {
    "requests": ObservationsQuery,
    "logs": LogsQuery,
}
_FILTERS: dict[Kind, tuple[str, ...]] = {
    "requests": ("path", "status", "since", "until"),
    "logs": ("messageContains", "service", "level", "since", "until"),
}


@dataclass(frozen=True)
class Listing:
    """`start` and `later` are positions among all the records of the kind, of which are `total`."""

    show: Kind
    filters: dict[str, str]
    total: int
    start: int
    records: list[Json]
    later: int | None = None
    problem: str | None = None


def listing(
    capture: Capture, show: Kind | None, asked: Mapping[str, str], start: int, record: str
) -> Listing:
    """`record` turns to the list and the page that hold it, unless a search is being read."""
    lists: dict[Kind, Index[Any]] = {"requests": capture.observations, "logs": capture.logs}
    kind: Kind = show or ("requests" if capture.observations else "logs")
    filters = {name: asked[name] for name in _FILTERS[kind] if asked.get(name, "").strip()}
    if record and not filters:
        places = ((name, index.position_of(record)) for name, index in lists.items())
        place = next(((name, at) for name, at in places if at is not None), None)
        if place is None:
            raise BadInput("not_found", "This capture has no such record.")
        kind, start = place[0], place[1] - place[1] % PAGE_SIZE
    index = lists[kind]
    try:
        wanted = _QUERIES[kind].model_validate(filters).filter
    except ValidationError as error:
        return Listing(kind, filters, len(index), start, [], problem=f"{explain(error)}.")
    found = list(itertools.islice(index.select(wanted, start), PAGE_SIZE + 1))
    records = list(capture.read(index[position] for position in found[:PAGE_SIZE]))
    return Listing(kind, filters, len(index), start, records, next(iter(found[PAGE_SIZE:]), None))
