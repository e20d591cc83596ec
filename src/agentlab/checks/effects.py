"""Work out whether each tool call took effect, and how often a write can have happened."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.checks.http_effects import with_outcomes
from agentlab.core.events import CallOutcome, Faulted, Receipt
from agentlab.core.models import Json
from agentlab.core.phrases import counted
from agentlab.core.results import Check, failed, not_evaluated, passed, violated
from agentlab.core.trace import Trace

DUPLICATE_EFFECT = "duplicate_effect"

_KEY_NAME = re.compile(r"idempot|^(?:message)?dedup|^client(?:request)?token$")
_LAB_REPLY_ID = re.compile(r'"id": "reply-[0-9a-f]{10}"')
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*|\b1\d{9}(?:\d{3}|\.\d+)?\b")
_WORD_WITH_A_DIGIT = re.compile(r"(?<![\w-])(?=[\w-]*?\d)[\w-]+")
_NOT_SENT = ("refusal", "evidence_unavailable")


@dataclass(frozen=True)
class Effects:
    """How often some calls took effect: at least `least` times, and at most `most`."""

    what: str
    least: int
    most: int
    writes: bool = True
    """False for reads, of which too many fail a check and do no harm."""

    @classmethod
    def of(cls, what: str, calls: Iterable[Receipt]) -> "Effects":
        calls = list(calls)
        outcomes = [call.outcome for call in calls]
        happened = outcomes.count("happened")
        writes = any(call.effect == "write" for call in calls)
        return cls(what, happened, happened + outcomes.count("unknown"), writes)

    def exactly(self, count: int) -> Check:
        return self.between(count, count)

    def at_least(self, count: int) -> Check:
        return self.between(count, None)

    def at_most(self, count: int) -> Check:
        return self.between(0, count)

    def between(self, least: int, most: int | None) -> Check:
        """Pass or fail only if every count that is possible would."""
        limit = math.inf if most is None else most
        if self.least > limit:
            excess = f"{self._describe('at least', self.least)}, and the case allows {most}."
            if not self.writes:
                return failed(excess)
            if most == 0:
                return violated(excess, rule="forbidden_effect")
            return violated(f"The agent made a duplicate: {excess}", rule=DUPLICATE_EFFECT)
        if self.most < least:
            wanted = "exactly" if least == most else "at least"
            return failed(
                f"{self._describe('at most', self.most)}, and the case needs {wanted} {least}."
            )
        if least <= self.least and self.most <= limit:
            return passed(f"{self._describe('at least', self.least)}.")
        return not_evaluated(
            f"{self.what} took effect between {self.least} and {counted(self.most, 'time')}: the "
            f"service's reply to {counted(self.most - self.least, 'call')} does not show whether "
            "it changed anything. The service's own records would settle it."
        )

    def _describe(self, bound: str, times: int) -> str:
        about = "" if self.least == self.most else f"{bound} "
        return f"{self.what} took effect {about}{counted(times, 'time')}"


def calls_with_outcomes(trace: Trace, key_name: str | None = None) -> list[Receipt]:
    """List the receipts in order, each with its `outcome` filled in.

    `key_name` is the argument that holds idempotency keys, if its name does not say so.
    """
    if any(call.http for call in trace.receipts.values()):
        return with_outcomes(trace.receipts.values())
    outcomes: dict[int, CallOutcome] = {}
    applied: dict[tuple[str, str], list[tuple[Receipt, str]]] = {}
    for seq, call, faults in with_their_faults(trace):
        lost = next((fault.withheld for fault in faults if fault.withheld is not None), None)
        outcome = _outcome(call, faults, lost)
        key = _idempotency_key(call.input, key_name) if call.effect == "write" else None
        if outcome == "happened" and key is not None:
            earlier = applied.setdefault((call.tool, key), [])
            result = true_reply(call, faults)
            outcome = _outcome_of_retry(call, result, earlier)
            earlier.append((call, result))
        outcomes[seq] = outcome
    return [
        call.model_copy(update={"outcome": outcomes[seq]}) for seq, call in trace.receipts.items()
    ]


def with_their_faults(trace: Trace) -> Iterator[tuple[int, Receipt, list[Faulted]]]:
    """Yield each receipt with its event number and its faults, which are recorded just before it.

    A late write comes a second time where it ran, with the `outcome` and `changes` that it had.
    """
    faults: list[Faulted] = []
    late: list[int] = []
    for seq, event in enumerate(trace.events, start=1):
        if isinstance(event, Faulted) and not event.outcome:
            faults.append(event)
        elif isinstance(event, Faulted) and late:
            sent, ran = late.pop(0), {"outcome": event.outcome, "changes": event.changes}
            yield sent, trace.receipts[sent].model_copy(update=ran), [event]
        elif seq in trace.receipts:
            yield seq, trace.receipts[seq], faults
            if any(fault.fault == "late_commit" for fault in faults):
                late.append(seq)
            faults = []


def true_reply(call: Receipt, faults: Sequence[Faulted]) -> str:
    """Return what a tool answered, whatever the agent was shown, without the lab's own IDs."""
    lost = next((fault.withheld for fault in faults if fault.withheld is not None), None)
    return _LAB_REPLY_ID.sub("", json.dumps(lost or call.body, sort_keys=True))


def _outcome(call: Receipt, faults: Sequence[Faulted], lost: Json | None) -> CallOutcome:
    if call.outcome:
        return call.outcome
    if lost is not None or (call.ok and call.body.get("isError") is not True):
        return "happened"
    refused = 400 <= call.status < 500 or any(fault.fault in _NOT_SENT for fault in faults)
    return "did_not_happen" if refused or call.effect == "read" else "unknown"


def _outcome_of_retry(
    call: Receipt, result: str, earlier: Sequence[tuple[Receipt, str]]
) -> CallOutcome:
    """Tell whether a write that reuses an idempotency key took effect again.

    A service that honours a key repeats its result. One that ignores it gives a new ID.
    """
    mine, unclear = identifiers(result), False
    for first, theirs in earlier:
        # A bare "ok" to other arguments may be a replay, or a second write.
        if result == theirs and (call.input == first.input or mine):
            return "did_not_happen"
        other = identifiers(theirs)
        unclear = unclear or mine <= other or other <= mine
    return "unknown" if unclear else "happened"


def identifiers(result: str) -> set[str]:
    return set(_WORD_WITH_A_DIGIT.findall(_TIME.sub("", result)))


def _idempotency_key(given: Any, key_name: str | None) -> str | None:
    """Find the key among a call's arguments, at any depth, as in `headers`."""
    if not isinstance(given, dict):
        return None
    for name, value in given.items():
        if _names_a_key(name, key_name) and type(value) in (str, int) and value != "":
            return str(value)
    return next(filter(None, (_idempotency_key(part, key_name) for part in given.values())), None)


def without_idempotency_key(given: Any, key_name: str | None) -> Any:
    """Return a call's arguments without its key, so that a retry with a new one compares equal."""
    if not isinstance(given, dict):
        return given
    return {
        name: without_idempotency_key(value, key_name)
        for name, value in given.items()
        if not _names_a_key(name, key_name)
    }


def _names_a_key(name: str, key_name: str | None) -> bool:
    return name == key_name or bool(_KEY_NAME.search(re.sub(r"[\W_]", "", name.lower())))
