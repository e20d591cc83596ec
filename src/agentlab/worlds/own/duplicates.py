"""Find the writes in a `SimpleWorld` that changed its state again after their reply was lost."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.checks.effects import with_their_faults, without_idempotency_key
from agentlab.core.diffs import Change
from agentlab.core.events import Receipt
from agentlab.core.models import Json
from agentlab.core.trace import Trace


@dataclass(frozen=True)
class Retry:
    """A write that was sent again after its reply was lost. Both calls changed the state."""

    first: Receipt
    again: Receipt
    blind: bool
    """Whether the agent read nothing between the two."""

    @property
    def repeats_every_change(self) -> bool:
        """Whether it did all that the first call did. A replay may still add to a log."""
        changed = {change.path for change in self.again.changes}
        grown = {change.path[:-1] for change in self.again.changes if change.kind == "added"}
        return all(
            change.path in changed or (change.kind == "added" and change.path[:-1] in grown)
            for change in self.first.changes
        )


def retries_in(trace: Trace, key_name: str | None) -> list[Retry]:
    retries: list[Retry] = []
    lost: list[tuple[Receipt, object, int]] = []
    made: list[tuple[Receipt, object, int]] = []
    reads, reads_before = 0, dict[int, int]()
    for seq, call, faults in with_their_faults(trace):
        reads += call.effect == "read"
        sent = reads_before.setdefault(seq, reads)
        if not call.changes:
            continue
        write = call.tool, without_idempotency_key(call.input, key_name)
        same = [Retry(first, call, sent == then) for first, its, then in lost if its == write]
        # A late write that its own retry overtook is the one that changes the state again.
        same += [
            Retry(c, call, reads_before[n] == sent) for c, w, n in made if w == write and n > seq
        ]
        retries += same[-1:]
        made.append((call, write, seq))
        if not call.ok or any(fault.withheld is not None for fault in faults):
            lost.append((call, write, sent))
    return retries


def state_without(retries: Sequence[Retry], final: Json) -> Json | None:
    """Take the retries' changes out of a final state. Return None if later ones rest on them."""
    state = copy.deepcopy(final)
    try:
        for change in reversed([each for retry in retries for each in retry.again.changes]):
            _undo(change, state)
    except (LookupError, TypeError, ValueError):
        return None
    return state


def _undo(change: Change, state: Json) -> None:
    def key_in(parent: Any, step: str) -> Any:
        return int(step) if isinstance(parent, list) else step

    parent: Any = state
    for step in change.path[:-1]:
        parent = parent[key_in(parent, step)]
    key = key_in(parent, change.path[-1])
    if change.kind == "removed":
        if isinstance(parent, list):
            parent.insert(key, change.before)
        else:
            parent[key] = change.before
    elif parent[key] != change.after:
        parent[key] -= change.after - change.before  # A total that later writes have added to.
    elif change.kind == "added":
        del parent[key]
    else:
        parent[key] = change.before
