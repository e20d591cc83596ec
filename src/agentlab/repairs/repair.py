"""The entries of a repair's history, and the state that they add up to."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter

from agentlab.core.errors import BadInput, Refused, Tampered
from agentlab.core.instants import Instant, now
from agentlab.core.models import Model
from agentlab.core.phrases import listed
from agentlab.core.results import Integrity, Usage
from agentlab.repairs.findings import Approval, Evaluation, Manifest, Receipt, Ruling

State = Literal[
    "captured", "triaged", "validating", "accepted", "promoted", "rejected", "superseded", "stale"
]
Severity = Literal["P0", "P1", "P2", "P3"]

_UNDER_WAY: tuple[State, ...] = ("captured", "triaged", "validating", "accepted")
_OPEN: tuple[State, ...] = (*_UNDER_WAY, "promoted", "rejected")

MOVES: dict[str, tuple[tuple[State, ...], State | None]] = {
    "captured": (("captured",), None),
    "recurred": (_OPEN, None),
    "triaged": (("captured",), "triaged"),
    # A request that was paid for is recorded even if the repair was closed meanwhile.
    "consulted": ((*_OPEN, "superseded", "stale"), None),
    "proposed": (("triaged", "validating"), None),
    "frozen": (("triaged", "validating"), "validating"),
    "evaluated": (("validating",), None),
    "accepted": (("validating",), "accepted"),
    "swapping": (("accepted", "promoted"), None),
    "unswapped": (("accepted", "promoted"), None),
    "promoted": (("accepted",), "promoted"),
    "rolled_back": (("promoted",), "stale"),
    "rejected": (_UNDER_WAY, "rejected"),
    "superseded": (_UNDER_WAY, "superseded"),
    "stale": (_UNDER_WAY[1:], "stale"),
    "reopened": (("rejected",), "captured"),
}
"""By kind of entry: the states that it may follow, and the one that it leads to if not the same.

PostgreSQL holds the same table as a constraint. This one is for saying why a move is refused.
"""


class _Entry(Model):
    at: Instant = Field(default_factory=now)


class Captured(_Entry):
    """The entry that opens a repair.

    `agent_file` is canonical, and `target` is the file's name as the agent's version has it.
    """

    kind: Literal["captured"] = "captured"
    agent: str
    agent_file: str
    target: str
    folder: str | None = Field(default=None, exclude_if=lambda folder: folder is None)
    signal: str
    key: str
    severity: Severity
    summary: str
    expected: str
    observed: str
    fixed_when: str
    run_id: str | None


class Recurred(_Entry):
    kind: Literal["recurred"] = "recurred"
    summary: str
    run_id: str | None


class Moved(_Entry):
    kind: Literal["triaged", "rejected", "superseded", "stale", "reopened"]
    note: str = ""
    severity: Severity | None = None
    successor_id: str | None = None


class Consulted(_Entry):
    """One request to a repair model. Its cost is the repair's, and no part of the agent's."""

    kind: Literal["consulted"] = "consulted"
    model: str
    run_ids: list[str]
    input_sha256: str
    usage: Usage
    error: str | None


class Proposed(_Entry):
    """A candidate. Its content is stored under `sha256`, unless it holds a secret."""

    kind: Literal["proposed"] = "proposed"
    sha256: str
    replaces_sha256: str
    name: str
    origin: Literal["person", "model"]
    model: str | None = None
    rationale: str = ""
    refused: str | None = None


class Frozen(_Entry):
    kind: Literal["frozen"] = "frozen"
    manifest: Manifest
    secret: str = Field(repr=False)
    cases_folder: str
    validation_id: str
    holdout_id: str


class Evaluated(_Entry):
    kind: Literal["evaluated"] = "evaluated"
    evaluation: Evaluation


class Accepted(_Entry):
    kind: Literal["accepted"] = "accepted"
    approval: Approval


class Swapping(_Entry):
    """The start of a swap, committed before the file is touched. A rollback has no `receipt`.

    `host` and `folder_inode` tell that file from a copy at the same path on another machine.
    """

    kind: Literal["swapping"] = "swapping"
    from_sha256: str
    to_sha256: str
    host: str
    folder_inode: int
    receipt: Receipt | None


class Swapped(_Entry):
    """The end of a swap. `sha256` is of the file as read back, or None if it could not be."""

    kind: Literal["promoted", "rolled_back", "unswapped"]
    sha256: str | None


Entry = (
    Captured
    | Recurred
    | Moved
    | Consulted
    | Proposed
    | Frozen
    | Evaluated
    | Accepted
    | Swapping
    | Swapped
)


def parse_entry(payload: Any) -> Entry:
    return _adapter().validate_python(payload)


@functools.cache
def _adapter() -> TypeAdapter[Entry]:
    return TypeAdapter(Annotated[Entry, Field(discriminator="kind")])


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
    """One validation. `evaluation` is None while it runs, and stays None if it was killed."""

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
        """Return each candidate's latest ruling. Reopening a repair voids what was held before."""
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
        """Return the try by which this candidate is held for review, if it still is."""
        ruling = self.rulings.get(sha256)
        if ruling is None or ruling.verdict == "rejected":
            return None
        holds = (t for t in reversed(self.tries) if t.evaluation and t.evaluation.held == sha256)
        return next(holds, None)

    @property
    def held(self) -> list[str]:
        """List the candidates that are held for review, most recent first."""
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
        """Return the swap that was announced and is not yet settled, if any."""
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
        """Raise unless the history is verified. Call it before acting on anything in it."""
        if self.integrity.broken:
            raise Tampered("seal_mismatch", self.integrity.reason)
        if self.integrity.status != "verified":
            raise Refused(
                "unknown_signer",
                self.integrity.reason,
                "If you know that key, run `agentlab key trust` on it.",
            )

    def state_after(self, kind: str) -> State:
        """Return the state that an entry of this kind leads to, or raise if the move is illegal."""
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
