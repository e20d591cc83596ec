"""A repair as its history tells it. Nothing else about a repair is stored."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from agentlab.contracts.errors import BadInput, Refused, Tampered
from agentlab.contracts.phrases import listed
from agentlab.contracts.results import Integrity
from agentlab.repairs.entries import (
    MOVES,
    Accepted,
    Captured,
    Entry,
    Evaluated,
    Frozen,
    Moved,
    Proposed,
    Recurred,
    Severity,
    State,
    Swapped,
    Swapping,
)
from agentlab.repairs.findings import Approval, Evaluation, Receipt, Ruling

E = TypeVar("E", bound=Entry)

_CLOSED = ("rejected", "superseded", "stale")
_NEXT = {
    "captured": "triage",
    "triaged": "propose",
    "validating": "show",
    "accepted": "promote",
    "promoted": "show",
    "rejected": "reopen",
}


@dataclass(frozen=True)
class Try:
    """`evaluation` is None while it runs, and for good if it was killed."""

    frozen: Frozen
    evaluation: Evaluation | None


@dataclass(frozen=True)
class Repair:
    id: str
    state: State
    entries: Sequence[Entry]
    """Those that can be read. Only a broken history has others."""
    integrity: Integrity

    def every(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    @property
    def captured(self) -> Captured:
        for entry in self.every(Captured):
            return entry
        raise Tampered("seal_mismatch", f"Repair {self.id[:8]} can no longer be read.")

    @property
    def occurrences(self) -> int:
        return 1 + len(self.every(Recurred))

    @property
    def run_ids(self) -> list[str]:
        sightings: list[Captured | Recurred] = [*self.every(Captured), *self.every(Recurred)]
        return list(dict.fromkeys(each.run_id for each in sightings if each.run_id))

    @property
    def severity(self) -> Severity:
        given = (entry.severity for entry in reversed(self.every(Moved)) if entry.severity)
        return next(given, self.captured.severity)

    @property
    def candidates(self) -> dict[str, Proposed]:
        return {entry.sha256: entry for entry in self.every(Proposed)}

    @property
    def tries(self) -> list[Try]:
        found = {each.evaluation.manifest_sha256: each.evaluation for each in self.every(Evaluated)}
        return [Try(each, found.get(each.manifest.digest)) for each in self.every(Frozen)]

    @property
    def rulings(self) -> dict[str, Ruling]:
        """The latest for each candidate. Reopening a repair voids what was held before."""
        found: dict[str, Ruling] = {}
        for entry in self.entries:
            if isinstance(entry, Proposed) and entry.refused:
                refusal = Ruling(sha256=entry.sha256, verdict="rejected", reasons=[entry.refused])
                found[entry.sha256] = refusal
            elif isinstance(entry, Evaluated):
                found |= {ruling.sha256: ruling for ruling in entry.evaluation.rulings}
            elif entry.kind == "reopened":
                found = {name: each for name, each in found.items() if each.verdict == "rejected"}
        return found

    def holding(self, sha256: str) -> Try | None:
        """The try by which this candidate is held for review, if it still is."""
        ruling = self.rulings.get(sha256)
        if ruling is None or ruling.verdict == "rejected":
            return None
        holds = (t for t in reversed(self.tries) if t.evaluation and t.evaluation.held == sha256)
        return next(holds, None)

    @property
    def held(self) -> list[str]:
        """The most recently held comes first."""
        order = (each.evaluation.held for each in reversed(self.tries) if each.evaluation)
        return list(dict.fromkeys(name for name in order if name and self.holding(name)))

    @property
    def approval(self) -> Approval | None:
        for entry in reversed(self.entries):
            if isinstance(entry, Accepted):
                return entry.approval
            if entry.kind == "reopened":
                break
        return None

    @property
    def swapping(self) -> Swapping | None:
        """A swap that was announced and is not yet settled."""
        swaps = (each for each in reversed(self.entries) if isinstance(each, Swapping | Swapped))
        last = next(swaps, None)
        return last if isinstance(last, Swapping) else None

    @property
    def receipt(self) -> Receipt | None:
        announced = None
        for entry in self.entries:
            if isinstance(entry, Swapping):
                announced = entry.receipt
            elif entry.kind == "promoted":
                return announced
        return None

    def require_trusted(self) -> None:
        """Before a path, an origin or a ruling in its history is acted on."""
        if self.integrity.broken:
            raise Tampered("seal_mismatch", self.integrity.reason)
        if self.integrity.status != "verified":
            raise Refused(
                "unknown_signer",
                self.integrity.reason,
                "If you know that key, run `agentlab key trust` on it.",
            )

    def state_after(self, kind: str) -> State:
        """Raises if the move is illegal."""
        sources, destination = MOVES[kind]
        if self.state not in sources:
            closing = self.state == "promoted" and destination in _CLOSED
            step = "rollback" if closing else _NEXT.get(self.state)
            raise BadInput(
                "conflict",
                f"Repair {self.id[:8]} is {self.state}, and that needs one that is "
                f"{listed(sources, most=8).replace(' and ', ' or ')}.",
                f"Try `agentlab repair {step} {self.id[:8]}`." if step else "Capture a new one.",
            )
        return destination or self.state
