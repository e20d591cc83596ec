"""Everything that can happen to a repair, and the states in which each can."""

import functools
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from agentlab.contracts.instants import Instant, now
from agentlab.contracts.models import Model
from agentlab.contracts.results import Usage
from agentlab.repairs.findings import Approval, Evaluation, Manifest, Receipt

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
    """`agent_file` is canonical, and `target` is the file's name as the agent's version has it."""

    kind: Literal["captured"] = "captured"
    agent: str
    agent_file: str
    target: str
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
    """The content is stored under `sha256`, unless it is refused for holding a secret."""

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
    """Committed before the file is touched. Only a promotion has a `receipt`.

    `host` and `folder_inode` tell that file from a copy at the same path on another machine.
    """

    kind: Literal["swapping"] = "swapping"
    from_sha256: str
    to_sha256: str
    host: str
    folder_inode: int
    receipt: Receipt | None


class Swapped(_Entry):
    """`sha256` is of the file as it was read back, and None if it could not be."""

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
