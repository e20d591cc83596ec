"""What differs between two states of a world."""

from collections.abc import Iterator
from typing import Any, Literal

from agentlab.contracts.canonical import canonical
from agentlab.contracts.models import Json, Model


class Change(Model):
    """`path` names keys, and the items of a list by their `id`, or else their position."""

    path: tuple[str, ...]
    kind: Literal["added", "removed", "changed"]
    before: Any = None
    after: Any = None


def changes_between(before: Any, after: Any, path: tuple[str, ...] = ()) -> Iterator[Change]:
    # By their spelling, since Python holds `true` equal to 1.
    if canonical(before) == canonical(after):
        return
    old, new = _parts(before), _parts(after)
    inside = list(_inside(old, new, path)) if type(before) is type(after) and (old or new) else []
    yield from inside or [Change(path=path, kind="changed", before=before, after=after)]


def _inside(old: Json, new: Json, path: tuple[str, ...]) -> Iterator[Change]:
    for key in old | new:
        if key not in new:
            yield Change(path=(*path, key), kind="removed", before=old[key])
        elif key not in old:
            yield Change(path=(*path, key), kind="added", after=new[key])
        else:
            yield from changes_between(old[key], new[key], (*path, key))


def _parts(value: Any) -> Json:
    if not isinstance(value, list | tuple):
        return value if isinstance(value, dict) else {}
    named = {item.get("id"): item for item in value if _has_id(item)}
    return named if len(named) == len(value) else {str(at): item for at, item in enumerate(value)}


def _has_id(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("id"), str)
