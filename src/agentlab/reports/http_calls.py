"""Word the requests to an application's own services, and fold a long series of like ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http.client import responses
from itertools import groupby
from urllib.parse import urlencode

from agentlab.checks.http_effects import route_of, with_outcomes
from agentlab.core.events import Event, HttpCall, Receipt
from agentlab.core.phrases import counted, listed

_MOST_UNFOLDED = 20
_EXAMPLES = 3
_MOST_SHOWN = 60
_SHORTEST_FOLD = 3
_NO_REPLY = {
    "reset": "no reply: the connection was reset",
    "gave_up": "no reply: it gave up after {:.1f} s",
    "waiting": "no reply: it was still waiting after {:.1f} s",
    "replied": "no reply",
}
_EFFECTS = {
    "happened": "took effect",
    "did_not_happen": "no effect",
    "unknown": "effect unknown",
}


@dataclass(frozen=True)
class Call:
    """One request to a service, with the number of its event."""

    seq: int
    receipt: Receipt
    http: HttpCall

    @classmethod
    def of(cls, event: Event, seq: int = 0) -> "Call | None":
        return cls(seq, event, event.http) if isinstance(event, Receipt) and event.http else None

    @property
    def request(self) -> str:
        if self.http.tool_of:
            return self.receipt.tool[:160]
        query = urlencode(self.http.query, doseq=True, errors="replace")
        line = f"{self.http.method} {self.http.path}{'?' if query else ''}{query}"
        return line if len(line) <= 160 else f"{line[:159]}…"

    @property
    def told(self) -> str:
        """What the agent got back."""
        http, waited = self.http, self.http.ended_at - self.http.began_at
        if not self.receipt.status:
            return _NO_REPLY[http.ended].format(waited)
        line = _status_line(self.receipt.status)
        if http.tool_of and (self.receipt.ok or not http.fault):
            line = "a result" if self.receipt.ok else "an error"
        if http.fault == "delay":
            return f"{line} after {waited:.1f} s"
        if http.fault in ("garbled", "stale_read"):
            return f"{line}, {'garbled' if http.fault == 'garbled' else 'an earlier reply'}"
        if http.ended != "replied":
            return f"{line}, cut short"
        return line if http.retry_after is None else f"{line}, retry after {http.retry_after:g} s"

    @property
    def reached_the_service(self) -> bool:
        """A function always runs, whatever its model is then shown."""
        return self.http.tool_of == "function" or self.http.fault not in ("refusal", "stale_read")

    @property
    def landed_late(self) -> bool:
        return self.http.fault == "late_commit" and self.http.served_at is not None

    @property
    def answered(self) -> str:
        """What the service itself replied."""
        served = self.http.served
        if served and self.http.tool_of:
            return "a result" if served.status == 200 else "an error"
        return _status_line(served.status) if served else "no reply"

    @property
    def effect(self) -> str:
        """Whether a write took effect, in words. It is empty for a read."""
        outcome = self.receipt.outcome
        return _EFFECTS[outcome] if outcome and self.receipt.effect == "write" else ""

    @property
    def happened(self) -> str:
        """What the service did, whatever the agent was told."""
        http = self.http
        if not self.reached_the_service:
            return f"{http.service} was not called"
        did = f"answered {self.answered}" if http.served else "gave no reply"
        if self.landed_late and http.served_at is not None:
            did = f"got it {max(0, http.served_at - http.began_at):.2f} s late, and {did}"
        who = "The function ran, and" if http.tool_of == "function" else http.service
        return f"{who} {did}{f' ({self.effect})' if self.effect else ''}"

    @property
    def route(self) -> str:
        return route_of(self.receipt)


@dataclass(frozen=True)
class Folded:
    """Consecutive calls that are summed up in one line."""

    calls: Sequence[Call]

    @property
    def title(self) -> str:
        seconds = max(call.http.ended_at for call in self.calls) - self.calls[0].http.began_at
        return f"{counted(len(self.calls), 'more call')} in {seconds:.1f} s"

    @property
    def summary(self) -> str:
        kinds = Counter(
            f"{call.route} -> {call.receipt.status or 'no reply'}"
            + (f" ({call.effect})" if call.effect else "")
            for call in self.calls
        )
        return listed([f"{count:,} of {kind}" for kind, count in kinds.most_common()])


def calls_in(events: Sequence[Event]) -> list[Call]:
    """List the requests in the order sent. A write that only repeats an effect has none itself."""
    saved = [call for seq, event in enumerate(events, start=1) if (call := Call.of(event, seq))]
    # A receipt is saved when its call ends, which for a late commit is after later calls.
    saved.sort(key=lambda call: call.http.began_at)
    settled = with_outcomes(call.receipt for call in saved)
    return [replace(call, receipt=receipt) for call, receipt in zip(saved, settled, strict=True)]


def fold(calls: Sequence[Call]) -> list[Call | Folded]:
    """Keep the first few calls of each kind and the last call, and fold the stretches between."""
    if len(calls) <= _MOST_UNFOLDED:
        return list(calls)
    seen: Counter[object] = Counter()
    faults: Counter[str | None] = Counter()
    kept = {calls[-1].seq}
    for call in calls:
        http, receipt = call.http, call.receipt
        kind = (http.service, call.route, http.fault, receipt.status, receipt.outcome)
        seen[kind] += 1
        faults[http.fault] += 1
        if faults[http.fault] <= _EXAMPLES or (seen[kind] <= _EXAMPLES and len(kept) < _MOST_SHOWN):
            kept.add(call.seq)
    rows: list[Call | Folded] = []
    for is_kept, group in groupby(calls, key=lambda call: call.seq in kept):
        stretch = list(group)
        rows += stretch if is_kept or len(stretch) < _SHORTEST_FOLD else [Folded(stretch)]
    return rows


def _status_line(status: int) -> str:
    return f"{status} {responses.get(status, '')}".strip()
