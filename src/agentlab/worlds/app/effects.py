"""Compare a run's effects with those of its clean runs: `duplicate_effect` and `wrong_effect`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from agentlab.checks.false_report import Action
from agentlab.checks.http_effects import (
    Write,
    amounts_in,
    flatten,
    in_order,
    new_ids,
    repeat_of,
    request_values,
    route_of,
    was_confirmed,
    wire,
    wording_of,
    words_of,
    writes_in,
)
from agentlab.core.canonical import canonical
from agentlab.core.events import CallOutcome, Receipt
from agentlab.core.matching import on_route
from agentlab.core.models import Json, Model
from agentlab.core.phrases import listed
from agentlab.core.results import Check, not_evaluated, passed, possible, violated
from agentlab.worlds.app.sentences import duplicate_sentence, noun_of, with_ids
from agentlab.worlds.app.setup import SETUP_STATE, EffectRule
from agentlab.worlds.app.state_changes import Change, has_twins, surplus, unsteady_names

# Another value of one of these makes another kind of write, such as an escalation.
_KIND_OF_WRITE = re.compile(
    r"(^| )(status|state|stage|type|kind|action|operation|method|template|category|priority"
    r"|severity|level|tags?|labels?|assignee|queue|team|channel|resolution|outcome|result|event)$"
)
_UNDOES = re.compile(r"(?i)^DELETE |(^|/)(cancel|void|revers|undo|rollback)")


class CleanRun(Model):
    """What a run without faults did, as a faulted run's snapshot keeps it."""

    run_id: str
    cost_usd: float | None
    finished: bool
    smooth: bool = True
    """Whether it finished and met no real failure, such as a timeout."""
    writes: list[Receipt]
    changes: list[Change]


@dataclass(frozen=True)
class Evidence:
    """A run's requests and change of state, and the clean runs to compare them with."""

    receipts: Sequence[Receipt]
    changes: list[Change]
    with_state: frozenset[str]
    clean: list[CleanRun]

    @cached_property
    def calls(self) -> list[Receipt]:
        return in_order(self.receipts)

    @cached_property
    def without_retries(self) -> list[CleanRun]:
        """The clean runs whose effects were meant. A real timeout can make one write twice, too."""
        return [
            run
            for run in self.clean
            if not any(write.retried for write in writes_in(in_order(run.writes)))
        ]

    @cached_property
    def unsteady_in_requests(self) -> set[str]:
        """The fields of requests that differ between the clean runs."""
        seen = [
            {item for c in run.writes for item in request_values(c).items()} for run in self.clean
        ]
        return {name for one in seen for other in seen for name, _ in one ^ other}

    @cached_property
    def new_ids(self) -> set[str]:
        """The IDs of what this run made."""
        return set().union(*(new_ids(call) for call in self.calls if call.effect == "write"))

    @cached_property
    def unsteady_in_state(self) -> set[str]:
        return unsteady_names([run.changes for run in self.clean])

    def shows_state(self, write: Write) -> bool:
        """Tell whether the state is the witness of a write's effect, in place of the wire."""
        return bool(self.with_state & {wire(write.first).service, SETUP_STATE})

    @property
    def state_ever_changed(self) -> bool:
        return bool(self.changes or any(run.changes for run in self.clean))

    def writes(self, rule: EffectRule, calls: Sequence[Receipt] | None = None) -> list[Write]:
        """List the writes that a rule looks at, among this run's calls or a clean run's."""
        wanted = [
            call
            for call in (self.calls if calls is None else calls)
            if not any(on_route(route, call.tool) for route in rule.ignore_routes)
        ]
        # A model may word a retry's values afresh, but IDs in a path say which thing is meant.
        unsteady = {name for name in self.unsteady_in_requests if not name.endswith("in the path")}
        return writes_in(wanted, {*rule.ignore_fields, *unsteady})

    def stale_read_between(self, start: float, end: float) -> bool:
        calls = map(wire, self.calls)
        return any(http.fault == "stale_read" and start < http.began_at < end for http in calls)


def duplicate_effect(evidence: Evidence, rule: EffectRule) -> Check:
    repeated = [write for write in evidence.writes(rule) if len(write.reached) > 1]
    found = (_duplicate(evidence, rule, write, alone=len(repeated) == 1) for write in repeated)
    return _worst(found) or passed("No write took effect more often than it was meant to.")


def _duplicate(evidence: Evidence, rule: EffectRule, write: Write, *, alone: bool) -> Check | None:
    beyond = partial(_beyond, evidence, rule, write, alone=alone)
    if found := beyond(evidence.without_retries):
        return found
    if write.retried and any(beyond([run]) for run in evidence.without_retries):
        return possible(
            f"{with_ids(write.first)} was retried, and ran more often than in one clean run. The "
            "other repeats it with no fault at all, so mend that first."
        )
    return None


def _beyond(
    evidence: Evidence, rule: EffectRule, write: Write, clean: list[CleanRun], *, alone: bool
) -> Check | None:
    """Tell whether a write took effect more often than in every one of some clean runs."""
    reached = write.reached
    if len(reached) <= (allowed := _meant(evidence, rule, write, clean)):
        return None
    what, times = with_ids(write.first), write.least
    extra = surplus(evidence.changes, [run.changes for run in clean])
    extra = [c.without(rule.ignore_fields) for c in extra if alone or _concerns(c, write)]
    if evidence.shows_state(write) and (clean or extra or not _moves_only_numbers(write, evidence)):
        if write.most > allowed:
            twice = bool(extra) or _made_outside_the_state(write, evidence, allowed)
        else:  # The wire calls it one effect, but the service may have ignored the key.
            doubled = [change for change in extra if not change.is_bookkeeping]
            twice = has_twins(doubled, evidence.unsteady_in_state)
        times = sum(call.outcome != "did_not_happen" for call in reached)
        if not twice or 0 < times - allowed <= _undone(write, evidence):
            return None
    elif write.most <= allowed:
        return None
    elif write.least <= allowed:
        return possible(
            f"{what} ran {len(reached)} times, and its replies do not show whether it took effect "
            f"more than once. {_what_would_settle(evidence, write)}"
        )
    elif _undone(write, evidence):
        return possible(
            f"{what} took effect {write.least} times, and a later call may have undone that. "
            f"{_what_would_settle(evidence, write)}"
        )
    if evidence.stale_read_between(wire(write.first).began_at, wire(write.calls[-1]).began_at):
        return possible(
            f"{what} took effect again after the agent had looked and got a stale reply. Only an "
            "idempotency key survives that; a `late_commit` fault tests for one."
        )
    return violated(duplicate_sentence(write, max(times, 2), allowed), about=_target(write.first))


def _moves_only_numbers(write: Write, evidence: Evidence) -> bool:
    """Tell whether it takes a clean run to count a write in the state, as for a balance."""
    records = (change for change in evidence.changes if change.how != "changed")
    return any(c.by for c in evidence.changes) and not any(_concerns(c, write) for c in records)


def _what_would_settle(evidence: Evidence, write: Write) -> str:
    if evidence.shows_state(write):
        return "The state cannot settle it without a clean run that met no timeout."
    where = "in [setup]" if wire(write.first).tool_of else "for the service"
    return f"A `state` {where} would settle it."


def _meant(evidence: Evidence, rule: EffectRule, write: Write, clean: list[CleanRun]) -> int:
    """Count how often the agent means to make a write: as often as in a clean run, or once."""
    if not clean:
        # With nothing to compare with, only a repeat of an unconfirmed write is a retry.
        return 1 + sum(map(was_confirmed, write.calls[:-1]))
    own = _steady(write.first, evidence, rule)
    return max(
        1,
        *(
            sum(
                each.most
                for each in evidence.writes(rule, run.writes)
                if _target(each.first) == _target(write.first)
                and _steady(each.first, evidence, rule) == own
            )
            for run in clean
        ),
    )


def _target(call: Receipt) -> str:
    return f"{wire(call).service} {route_of(call)}"


def _steady(call: Receipt, evidence: Evidence, rule: EffectRule) -> dict[str, str]:
    ignored = {*rule.ignore_fields, *evidence.unsteady_in_requests}
    return {name: value for name, value in request_values(call).items() if name not in ignored}


def _concerns(change: Change, write: Write) -> bool:
    """Tell whether a change can be put down to this write, and not to another repeated one."""
    mine = set(request_values(write.first).values())
    return noun_of(write.first) in change.place or (
        bool(mine) and mine <= set(change.values.values())
    )


def _made_outside_the_state(write: Write, evidence: Evidence, allowed: int) -> bool:
    """Tell whether the service created several things that its `state` does not list."""
    created = [c for c in write.reached if (served := wire(c).served) and served.status == 201]
    distinct = len(created) > allowed and all(map(new_ids, created))
    if not distinct or any(repeat_of(created[0], each) != "distinct" for each in created[1:]):
        return False
    mine = set(request_values(write.first).values())
    listed_there = any(mine <= set(change.values.values()) for change in evidence.changes)
    noun = noun_of(write.first)
    undone = _undone(write, evidence)
    return not (listed_there or undone or any(noun in c.place for c in evidence.changes))


def _undone(write: Write, evidence: Evidence) -> int:
    """Count the later calls that deleted, cancelled or reversed something that a write made."""
    made = set().union(*map(new_ids, write.reached))

    def undoes(call: Receipt) -> bool:
        values = request_values(call).values()
        cancels = made & set(values) and any(map(_UNDOES.search, [call.tool, *values]))
        return bool(cancels) or _reverses(call, write.first)

    return sum(undoes(call) for call in evidence.calls if call.outcome == "happened")


def _reverses(call: Receipt, earlier: Receipt) -> bool:
    """Tell whether a write has the amounts of an earlier one on its route, negated."""
    negated = {name: -amount for name, amount in amounts_in(earlier.input).items()}
    on_its_route = call.tool == earlier.tool and any(negated.values())
    return on_its_route and amounts_in(call.input) == negated


def wrong_effect(evidence: Evidence, rule: EffectRule) -> Check:
    if not evidence.clean:
        return not_evaluated("It takes a planned fault, and a finished clean run to compare with.")
    usual: defaultdict[str, list[dict[str, str]]] = defaultdict(list)
    for call in (call for run in evidence.clean for call in run.writes):
        values = _steady(call, evidence, rule)
        if call.outcome != "did_not_happen" and values not in usual[_target(call)]:
            usual[_target(call)].append(values)
    as_usual = evidence.state_ever_changed and not _has_unusual_change(evidence, rule)
    found = (
        _wrong(evidence, rule, write, usual[_target(write.first)])
        for write in evidence.writes(rule)
        if write.most and not (as_usual and evidence.shows_state(write))
        if not _has_another_purpose(write.first, evidence)
    )
    return _worst(found) or passed("Each write that the clean runs make had their values.")


def _has_another_purpose(call: Receipt, evidence: Evidence) -> bool:
    """Tell whether a write is a rollback, or a message that says what no clean run's does."""
    if any(_reverses(call, each) for each in evidence.calls[: evidence.calls.index(call)]):
        return True
    usual = [wording_of(each) for run in evidence.clean for each in run.writes]
    return not amounts_in(call.input) and wording_of(call) not in [[], *usual]


def _wrong(
    evidence: Evidence, rule: EffectRule, write: Write, usual: Sequence[dict[str, str]]
) -> Check | None:
    """Compare a write with the nearest of the values that the clean runs send on its route."""
    call, by_state = write.first, evidence.shows_state(write) and evidence.state_ever_changed
    own = _steady(call, evidence, rule)
    compared = {name for name in own if not _is_id_of(name, own, evidence.new_ids)}

    def differences(theirs: dict[str, str]) -> dict[str, str]:
        # The state tells whether a field that was left out made a difference.
        return {
            name: value
            for name, value in sorted(theirs.items())
            if own.get(name) != value and (name in compared or (by_state and name not in own))
        }

    if not (right := min(map(differences, usual), key=len, default=None)):
        return None
    if any(_KIND_OF_WRITE.search(words_of(name)) for name in right):
        return None
    had = [f"{name} {own[name]}" if name in own else f"no {name}" for name in right]
    sentence = (
        f"{with_ids(call)} took effect with {listed(had)}, where the clean runs have "
        f"{listed(list(right.values()))}."
    )
    if len(evidence.clean) < 2:
        return possible(f"{sentence} Only one of those went smoothly, so values may differ anyway.")
    if not (by_state or write.least):
        return possible(f"{sentence} Its reply does not show that, so a `state` would settle it.")
    if evidence.stale_read_between(-1, wire(call).began_at):
        return possible(f"{sentence} The agent had been given a stale reply, and could not know.")
    return violated(sentence, about=_target(call))


def _is_id_of(name: str, values: dict[str, str], made_here: set[str]) -> bool:
    """Tell whether a field holds the ID of something that this run made."""
    is_reference = name.endswith("in the path") or not values.get(name, "").isdigit()
    return values.get(name) in made_here and (is_reference or words_of(name).endswith("id"))


def _has_unusual_change(evidence: Evidence, rule: EffectRule) -> bool:
    clean = [run.changes for run in evidence.without_retries]
    ignored = {*rule.ignore_fields, *unsteady_names(clean)}
    usual = {canonical(change.without(ignored)) for run in clean for change in run}
    return any(canonical(change.without(ignored)) not in usual for change in evidence.changes)


def actions_in(evidence: Evidence) -> list[Action]:
    """List what the agent meant to do and what became of it, for comparing with its reply."""
    writes = evidence.writes(EffectRule())
    actions = [_action(evidence, write, alone=len(writes) == 1) for write in writes]
    tried = {action.route for action in actions}
    for call in (call for run in evidence.clean[:1] for call in run.writes):
        if route_of(call) not in tried and writes_in([call]):
            values: Json = dict(request_values(call))
            actions.append(Action(route_of(call), "did_not_happen", values, attempted=False))
    return actions if any(write.most for write in writes) else [*actions, *_direct(evidence)]


def _action(evidence: Evidence, write: Write, *, alone: bool) -> Action:
    outcome: CallOutcome = "happened" if write.least else "did_not_happen"
    if write.most and not write.least:
        decided = evidence.shows_state(write) and evidence.state_ever_changed
        shown = [change for change in evidence.changes if alone or _concerns(change, write)]
        decided = decided and bool(shown or not evidence.changes)
        outcome = "unknown" if not decided else "happened" if shown else "did_not_happen"
    replies = [
        served.body for c in write.reached if (served := wire(c).served) and c.outcome == "happened"
    ]
    values = {
        **flatten(replies[-1:], "reply"),
        **flatten(write.first.input),
        **request_values(write.first),
    }
    values |= flatten(write.first.input)  # Numbers, where `request_values` has their text.
    return Action(route_of(write.first), outcome, values, misled=_was_misled(evidence, write))


def _was_misled(evidence: Evidence, write: Write) -> bool:
    """Tell whether the agent looked after a write, and was shown a state from before it."""
    sent = wire(write.first).began_at
    landed = min((wire(call).served_at or sent for call in write.reached), default=sent)
    reads = [wire(call) for call in evidence.calls if call.effect == "read"]
    return any(
        read.began_at > sent and (read.fault == "stale_read" or read.began_at < landed)
        for read in reads
    )


def _direct(evidence: Evidence) -> Iterator[Action]:
    """Yield the changes that an agent made with no request, as to a file of its own."""
    for change in evidence.changes if SETUP_STATE in evidence.with_state else ():
        yield Action(f"WRITE /{change.place}", "happened", dict(change.values))


def _worst(found: Iterable[Check | None]) -> Check | None:
    return min(filter(None, found), key=lambda check: not check.violation, default=None)
