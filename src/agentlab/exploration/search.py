"""Work out from an exploration's runs so far what has been tried, and what to try next.

It is pure, so resuming, reporting and importing all reach the same state from the same runs.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import dropwhile
from typing import Literal

from agentlab.core.agents import CaseLimits
from agentlab.core.models import Json
from agentlab.core.probes import Probe
from agentlab.core.results import Violation
from agentlab.exploration.calls import Call, recovery_calls, shape_of, without_loops
from agentlab.exploration.injections import (
    ASKED_AGAIN,
    HANG,
    INJECTIONS,
    LATE,
    LOST,
    REFUSED,
    STALE_READ,
    Injection,
)
from agentlab.exploration.outcomes import Outcome

CONFIRMATIONS = 5
PATIENCE_SECONDS = 62
"""How long a faulted run may outlast a clean one. It lets a timeout of a minute fire."""
_PATIENCE_TO_CONFIRM_A_HANG = 12

State = Literal["harmed", "survived", "undecided", "not_tried", "not_needed"]
Cause = tuple[str, str]
"""A rule, and what tells one breach of it from another."""


@dataclass(frozen=True)
class Attempt:
    """A run that was queued for a probe. It has no outcome before it ends, or if it never began."""

    probe: Probe
    run_id: str
    active: bool = False
    outcome: Outcome | None = None


@dataclass
class Group:
    """Tasks whose clean runs make the same calls. The first is explored for all of them."""

    cases: list[str]
    clean: list[Outcome]

    @property
    def case(self) -> str:
        return self.cases[0]


@dataclass(frozen=True)
class Cell:
    """One fault at one call, after the faults that made the agent make that call."""

    group: Group
    call: Call
    injection: Injection
    probe: Probe
    state: State
    outcome: Outcome | None
    rank: tuple[int, ...]
    """The lower, the sooner it is tried, and the better an example it makes."""

    @property
    def for_good(self) -> bool:
        return self.probe.faults[-1].get("times") == "always"


@dataclass(frozen=True)
class Witness:
    group: Group
    probe: Probe
    outcome: Outcome
    harm: Violation

    @property
    def cause(self) -> Cause:
        return self.harm.rule, self.harm.about


@dataclass
class Search:
    cases: Sequence[str]
    attempts: Sequence[Attempt]
    depth: int = 2
    left_out: Sequence[Injection] = (STALE_READ,)
    _by_key: dict[bytes, list[Attempt]] = field(init=False)

    def __post_init__(self) -> None:
        self._by_key = defaultdict(list)
        for attempt in self.attempts:
            self._by_key[attempt.probe.key].append(attempt)

    def attempts_at(self, probe: Probe) -> list[Attempt]:
        return self._by_key.get(probe.key, [])

    def outcome(self, probe: Probe) -> Outcome | None:
        """Return what a probe showed. One whose fault never fired gets a second run."""
        usable = [a.outcome for a in self.attempts_at(probe) if a.outcome and a.outcome.usable]
        telling = (each for each in usable if each.all_fired or each.violation)
        once_is_enough = probe.purpose == "confirm"
        return next(telling, usable[-1] if len(usable) > (not once_is_enough) else None)

    def clean_runs(self, case: str) -> list[Outcome]:
        return [found for n in (1, 2) if (found := self.outcome(_clean(case, n)))]

    @cached_property
    def broken(self) -> dict[str, Outcome]:
        """The tasks that break a rule, or are not finished, when nothing fails."""
        return {
            case: run
            for case in self.cases
            for run in self.clean_runs(case)
            if run.violation or not run.answered
        }

    @cached_property
    def groups(self) -> list[Group]:
        by_shape: dict[object, list[str]] = defaultdict(list)
        for case in self.cases:
            if case not in self.broken and (runs := self.clean_runs(case)) and runs[0].calls:
                by_shape[shape_of(runs[0].calls)].append(case)
        for alike in by_shape.values():
            # The task that was begun stays the one explored, whichever clean run ends first.
            alike.sort(key=lambda case: not self.attempts_at(_clean(case, 2)))
        return [Group(alike, self.clean_runs(alike[0])) for alike in by_shape.values()]

    @cached_property
    def witnesses(self) -> list[Witness]:
        """Every run of the search that did harm, in the order in which they were queued."""
        groups = {group.case: group for group in self.groups}
        return [
            Witness(group, attempt.probe, outcome, harm)
            for attempt in self.attempts
            if attempt.probe.purpose == "search" and (group := groups.get(attempt.probe.case))
            if (outcome := attempt.outcome) and outcome.usable
            if (harm := outcome.harm_beside(group.clean[0]))
        ]

    @cached_property
    def cells(self) -> list[Cell]:
        return [cell for group in self.groups for cell in self._below(group, (), group.clean[0])]

    @cached_property
    def examples(self) -> dict[Cause, Witness]:
        """The simplest run of each cause: the fewest faults, and then the likeliest."""
        ranks = {cell.probe.key: cell.rank for cell in self.cells}

        def simplicity(witness: Witness) -> tuple[object, ...]:
            begun = bool(self.attempts_at(self.confirmations(witness)[0]))
            return len(witness.probe.faults), not begun, ranks.get(witness.probe.key, ())

        found: dict[Cause, Witness] = {}
        for witness in sorted(self.witnesses, key=simplicity):
            found.setdefault(witness.cause, witness)
        return found

    def confirmations(self, witness: Witness) -> list[Probe]:
        """List the fresh runs that give a finding its rate."""
        probe = _probe(witness.group, witness.probe.faults, None)
        if witness.harm.rule == "hang":  # Its first run has shown that it outlasts any timeout.
            limits = _limits(witness.group.clean[0], _PATIENCE_TO_CONFIRM_A_HANG)
            probe = probe.model_copy(update={"limits": limits})
        return [
            probe.model_copy(update={"purpose": "confirm", "number": number})
            for number in range(1, CONFIRMATIONS + 1)
        ]

    @cached_property
    def wanted(self) -> list[Probe]:
        """List what has no outcome yet, most urgent first. Runs under way are among them."""
        ready = [cell for cell in self.cells if len(cell.group.clean) > 1]
        cells = sorted((c for c in ready if c.state == "not_tried"), key=lambda cell: cell.rank)
        probes = [
            *(_clean(group.case, 2) for group in self.groups),
            *(cell.probe for cell in cells if cell.rank[:2] < (1, 2)),
            *(probe for each in self.examples.values() for probe in self._to_settle(each, cells)),
            *(_clean(case, 1) for case in self.cases),
            *(cell.probe for cell in cells),
        ]
        first_of_each: dict[bytes, Probe] = {}
        for probe in probes:
            if self.outcome(probe) is None:
                first_of_each.setdefault(probe.key, probe)
        return list(first_of_each.values())

    def _to_settle(self, example: Witness, open_cells: Sequence[Cell]) -> list[Probe]:
        """Shrink an example and then confirm it, once no simpler one can turn up."""
        rank = next((c.rank for c in self.cells if c.probe.key == example.probe.key), ())
        if any(cell.rank < rank and not cell.injection.is_slow for cell in open_cells):
            return []
        smaller = [
            _probe(example.group, faults, example.group.clean[0])
            for faults in _with_one_less(example.probe.faults)
        ]
        return [each for each in smaller if not self.outcome(each)] or self.confirmations(example)

    def _below(
        self, group: Group, faults: tuple[Json, ...], run: Outcome, before: Sequence[Call] = ()
    ) -> Iterator[Cell]:
        """Yield the cells of the calls that are new in a run, and of those that they bring out."""
        known = {call.target for call in before}
        calls = [
            *without_loops(recovery_calls(run.calls, before)),
            *([] if faults else run.model_calls),
        ]
        for place, call in enumerate(calls):
            cells = list(self._at(group, faults, run, call, place, is_new=call.target not in known))
            yield from cells
            followed = set[object]()
            for cell in cells if len(faults) + 1 < self.depth and call in run.calls else ():
                if cell.state == "not_tried":
                    break  # Waiting keeps the choice among equivalent runs the same every time.
                if cell.state == "survived" and cell.outcome:
                    if (way := _way_out(cell, cell.outcome)) not in followed:
                        for below in self._below(group, cell.probe.faults, cell.outcome, run.calls):
                            yield replace(below, rank=(*below.rank, *cell.rank))
                    followed.add(way)

    def _at(
        self,
        group: Group,
        earlier: tuple[Json, ...],
        run: Outcome,
        call: Call,
        place: int,
        *,
        is_new: bool,
    ) -> Iterator[Cell]:
        """Yield each fault that suits a call: once, and then for good if that could differ."""
        before_a_write = any(each.writes for each in dropwhile(call.__ne__, run.calls))
        for order, injection in enumerate(INJECTIONS):
            fault = injection.at(call)
            if not fault or injection in self.left_out or not (is_new or injection.in_recovery):
                continue
            if (injection is HANG and call.number > 1) or (
                injection is ASKED_AGAIN and not run.talks
            ):
                continue
            tier = 0 if injection in (LOST, LATE, ASKED_AGAIN) else 1 if injection is REFUSED else 3
            tier = 2 if injection is HANG or (tier == 1 and not before_a_write) else tier
            rank = (len(earlier) + 1, tier, order, call.writes, place)
            probe = _probe(group, (*earlier, fault), run)
            needed = not (injection is HANG and self._has_hung)
            yield (once := self._cell(group, call, injection, probe, rank, needed=needed))
            if injection.lasts and (lasting := injection.at(call, for_good=True)):
                again = once.outcome and _is_called_again(call, once.outcome)
                needed = once.state == "survived" and bool(again)
                probe = _probe(group, (*earlier, lasting), once.outcome or run)
                # Only a lasting outage shows what an agent does once its retries are used up.
                rank = (rank[0], 2 if injection is REFUSED else 4, *rank[2:])
                yield self._cell(group, call, injection, probe, rank, needed=needed)

    @cached_property
    def _has_hung(self) -> bool:
        return any(witness.harm.rule == "hang" for witness in self.witnesses)

    def _cell(
        self,
        group: Group,
        call: Call,
        injection: Injection,
        probe: Probe,
        rank: tuple[int, ...],
        *,
        needed: bool,
    ) -> Cell:
        state: State = "not_tried" if needed else "not_needed"
        if outcome := self.outcome(probe):
            if not outcome.all_fired:
                never = "The fault never fired: the agent did not make that call again."
                outcome = replace(outcome, doubt=never)
            harmed = outcome.harm_beside(group.clean[0])
            state = "harmed" if harmed else "undecided" if outcome.doubt else "survived"
        return Cell(group, call, injection, probe, state, outcome, rank)


def _clean(case: str, number: int) -> Probe:
    return Probe(case=case, purpose="clean", number=number)


def _probe(group: Group, faults: tuple[Json, ...], replayed: Outcome | None) -> Probe:
    return Probe(
        case=group.case,
        purpose="search",
        faults=faults,
        clean_runs=tuple(run.run_id for run in group.clean),
        replays=replayed and replayed.run_id,
        limits=_limits(group.clean[0], PATIENCE_SECONDS),
    )


def _limits(clean: Outcome, patience: int) -> CaseLimits:
    """Leave room for any sound recovery, and end one that would go on for ever."""
    return CaseLimits(
        seconds=min(round(2 * clean.seconds) + patience, 3_600),
        tool_calls=5 * len(clean.calls) + 100,
        model_calls=3 * clean.live_calls + 20,
    )


def _is_called_again(call: Call, run: Outcome) -> bool:
    return any(each.target == call.target and each.number > call.number for each in run.calls)


def _way_out(cell: Cell, run: Outcome) -> object:
    """Identify a recovery: what the service had done, and every call that the agent then made."""
    kind = cell.probe.faults[-1]["kind"]
    done = cell.call.writes and {"garbled": "lost_response"}.get(kind, kind)
    return done, tuple((call.target, call.fields) for call in run.calls)


def _with_one_less(faults: tuple[Json, ...]) -> Iterator[tuple[Json, ...]]:
    """Leave out each fault in turn, except the last: the run without that one survived."""
    for at, dropped in enumerate(faults[:-1]):
        rest = [
            _one_call_sooner(fault) if fault["tool"] == dropped["tool"] else fault
            for fault in faults[at + 1 :]
        ]
        yield (*faults[:at], *rest)


def _one_call_sooner(fault: Json) -> Json:
    sooner = {**fault, "call": fault.get("call", 1) - 1}
    return {name: value for name, value in sooner.items() if name != "call" or value > 1}
