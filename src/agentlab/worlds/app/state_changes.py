"""What changed between two states of a service, in a form that can be compared between runs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from agentlab.checks.http_effects import flatten, is_meaningful, words_of
from agentlab.core.canonical import canonical
from agentlab.core.matching import as_text
from agentlab.core.models import Json, Model

_OWN_ID = re.compile(r"id|uuid|guid|pk|rowid|seq|sid|ref|reference|number")
# A service that honours a key still logs the second request, and may count it.
_BOOKKEEPING = re.compile(
    r"(^| )(audit|logs?|history|requests?|attempts?|hits|calls|version|revision|etag|seq|sequence"
    r"|keys|idempotency|replays?|next|seen|uptime|metrics|stats)( |$)"
)


class Change(Model):
    """A record that was added or removed, or one value that changed.

    `place` is where, with IDs as `*`. `values` has a record's fields, and the IDs on the way there.
    """

    how: Literal["added", "removed", "changed"]
    place: str
    values: dict[str, str]
    by: float | None = None
    """How much a number changed."""

    @property
    def is_bookkeeping(self) -> bool:
        return any(_BOOKKEEPING.search(words_of(part)) for part in self.place.split("/")[1:])

    def without(self, ignored: Iterable[str]) -> "Change":
        names = set(ignored)
        kept = {name: value for name, value in self.values.items() if name not in names}
        return self.model_copy(update={"values": kept})


def changes_in(before: Json, after: Json) -> list[Change]:
    """List the changes to every service's state. Bookkeeping is left out unless it is all."""
    found = [c for name in after for c in _changes(before.get(name), after[name], name, {})]
    return [change for change in found if not change.is_bookkeeping] or found


def unsteady_names(runs: Sequence[Sequence[Change]]) -> set[str]:
    """Name the fields that differ between clean runs, such as generated IDs."""
    seen = [{(n, v) for change in run for n, v in change.values.items()} for run in runs]
    return {name for one in seen for other in seen for name, _ in one ^ other}


def surplus(changes: Sequence[Change], clean: Sequence[Sequence[Change]]) -> list[Change]:
    """List the changes that happened more often than in any clean run, and more than once."""
    found, counts = [], _counts(changes)
    usual_counts = [_counts(run) for run in clean]
    for change in changes:
        kind = (change.how, change.place)
        if change.how == "changed":
            usual = [c.by for run in clean for c in run if c.by and _same_value(c, change)]
            times = (change.by or 0) / max(usual, key=abs) if usual else 0
            if times > 1 and abs(times - round(times)) < 1e-6:
                found.append(change)
        elif counts[kind] > max([1, *(run[kind] for run in usual_counts)]):
            found.append(change)
    return found


def has_twins(changes: Sequence[Change], unsteady: set[str]) -> bool:
    """Tell whether a number grew by a multiple, or two records differ only in what is generated."""
    alike = Counter(canonical(change.without(unsteady)) for change in changes)
    return any(change.how == "changed" for change in changes) or max(alike.values(), default=0) > 1


def _counts(changes: Sequence[Change]) -> Counter[tuple[str, str]]:
    return Counter((change.how, change.place) for change in changes)


def _same_value(one: Change, other: Change) -> bool:
    return (
        one.place == other.place
        and one.without(["value"]).values == other.without(["value"]).values
    )


def _changes(before: Any, after: Any, place: str, owners: dict[str, str]) -> Iterator[Change]:
    if before == after:
        return
    if isinstance(after, list) and isinstance(before, list | None):
        yield from _in_list(before or [], after, place, owners)
    elif isinstance(after, dict) and isinstance(before, dict | None):
        yield from _in_object(before or {}, after, place, owners)
    elif is_meaningful(place.replace("/", "."), after):
        numbers = type(after) in (int, float) and type(before) in (int, float, type(None))
        by = round(after - (before or 0), 9) if numbers else None
        # A number that starts elsewhere in each run is compared by how much it changed.
        value = as_text(after) if by is None else f"{by:+g}"
        yield Change(how="changed", place=place, values={**owners, "value": value}, by=by)


def _in_object(before: Json, after: Json, place: str, owners: dict[str, str]) -> Iterator[Change]:
    for key in before | after:
        is_id = bool(re.search(r"[\d@]", key)) and not key.startswith("/")
        below = f"{place}/{'*' if is_id else key.strip('/')}"
        owned = {**owners, place.rpartition("/")[2]: key} if is_id else owners
        if key not in after:
            yield _record("removed", before[key], below, owned)
        elif key not in before and is_id and isinstance(after[key], dict):
            yield _record("added", after[key], place, owners)
        else:
            yield from _changes(before.get(key), after[key], below, owned)


def _in_list(
    before: list[Any], after: list[Any], place: str, owners: dict[str, str]
) -> Iterator[Change]:
    old, new = _by_identity(before), _by_identity(after)
    for key in old | new:
        if key not in new:
            yield _record("removed", old[key], place, owners)
        elif key not in old:
            yield _record("added", new[key], place, owners)
        else:
            owned = {**owners, place.rpartition("/")[2]: key[0]}
            yield from _changes(old[key], new[key], f"{place}/*", owned)


def _by_identity(items: list[Any]) -> dict[tuple[str, int], Any]:
    """Key each item by its ID, or its first column, or its content, and by its turn among those."""
    found, turns = {}, Counter[str]()
    for item in items:
        identity = item
        if isinstance(item, dict) and item:
            identity = item.get("id", next(iter(item.values())))
        elif isinstance(item, list) and item:
            identity = item[0]
        turns[name := as_text(identity)] += 1
        found[name, turns[name]] = item
    return found


def _record(
    how: Literal["added", "removed"], item: Any, place: str, owners: dict[str, str]
) -> Change:
    own = f"{words_of(place.replace('/', '.')).removesuffix('s')} id"
    values = {
        name: as_text(value)
        for name, value in flatten(item).items()
        if is_meaningful(name, value)
        if not (_OWN_ID.fullmatch(words_of(name)) or words_of(name) == own)
        # A table's row has no names, and a number in its first column is its ID.
        if not (name == "0" and type(value) is int and len(item) > 1)
    }
    return Change(how=how, place=place, values={**owners, **values})
