"""Find the writes to a user's own tools that took effect again after their reply was lost."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.checks.effects import (
    DUPLICATE_EFFECT,
    identifiers,
    true_reply,
    with_their_faults,
    without_idempotency_key,
)
from agentlab.checks.extra import Run, check
from agentlab.checks.http_effects import flatten, is_meaningful
from agentlab.core.diffs import Change
from agentlab.core.events import Receipt
from agentlab.core.models import Json
from agentlab.core.results import Check, passed, possible, violated
from agentlab.core.trace import Trace

_SAFE_TO_REPEAT = re.compile(r"(?i)(set|put|update|upsert|delete|remove|close|cancel|mark|assign)")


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


@check(version=1)
def duplicate_effect(run: Run) -> Check:
    """Object to a retry that did a write again, where the case says nothing of how often it may."""
    key_name = run.case.idempotency_key
    for retry in retries_in(run.trace, key_name):
        if retry.repeats_every_change:
            return _twice(retry.first)
    unclear = None
    # Only a `SimpleWorld` shows its changes. An MCP server's replies have to tell.
    for first, again in _accepted_twice(run) if run.case.world == "mcp" else ():
        made = [
            identifiers(reply) - identifiers(json.dumps(first[0].input))
            for _, reply in (first, again)
        ]
        if made[0] != made[1]:
            return _twice(first[0])
        if not (made[0] or _SAFE_TO_REPEAT.match(first[0].tool)):
            unclear = possible(
                f"{first[0].tool} was accepted twice, and its replies do not show whether it took "
                "effect twice. A `count` in `expect.calls` would settle it."
            )
    return unclear or passed("No retry did a write a second time.")


def _twice(first: Receipt) -> Check:
    reason = f"{first.tool} took effect twice: it was sent again after its reply had been lost."
    return violated(reason, rule=DUPLICATE_EFFECT, about=first.tool)


def _accepted_twice(run: Run) -> Iterator[tuple[tuple[Receipt, str], ...]]:
    """Yield each pair of like writes that a server accepted, with its true replies to them."""
    outcomes = dict(zip(run.trace.receipts, (call.outcome for call in run.calls), strict=True))
    accepted: dict[str, list[tuple[Receipt, str]]] = {}
    for seq, call, faults in with_their_faults(run.trace):
        if call.effect == "write" and call.outcome == outcomes[seq] == "happened":
            given = flatten(without_idempotency_key(call.input, run.case.idempotency_key))
            values = sorted((n, str(v)) for n, v in given.items() if is_meaningful(n, v))
            alike = accepted.setdefault(f"{call.tool} {values}", [])
            alike.append((call, true_reply(call, faults)))
            if len(alike) > 1 and not all(each.ok for each, _ in alike[-2:]):
                yield tuple(alike[-2:])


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
