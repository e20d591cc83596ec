"""The `setup` and `expect` of a postmortem case."""

from typing import Literal

from pydantic import Field

from agentlab.core.cases import Case
from agentlab.core.models import Table

MAX_CAUSES = 6

Kind = Literal[
    "unhandled_input",
    "bad_data",
    "resource_leak",
    "leftover_state",
    "stale_connection",
    "lock_contention",
    "overload",
    "slow_code",
    "clock_skew",
    "stalled_process",
    "outside_outage",
    "disk_full",
]

MEANINGS: dict[Kind, str] = {
    "unhandled_input": "code cannot handle some requests, or another service's reply",
    "bad_data": "something wrong was stored, cached or sent",
    "resource_leak": "something is taken and not given back",
    "leftover_state": "one request leaves state that breaks a later one",
    "stale_connection": "a connection is used after its other end has closed it",
    "lock_contention": "requests wait for a lock",
    "overload": "more work arrives than a service can do",
    "slow_code": "a service's own work takes too long",
    "clock_skew": "clocks disagree",
    "stalled_process": "a process stops running for a while",
    "outside_outage": "another company's service is slow or down",
    "disk_full": "there is no room to write",
}


class Setup(Table):
    incident: str = Field(pattern=r"^[a-z-]+$")
    sha256: str
    names: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each service, the other names that a seed may give it."""
    lead_in_seconds: float = 0
    """How much of the start a seed may leave out."""
    noise: tuple[str, ...] = ()
    """Searches for lines that tell nothing, of which a seed leaves out a share."""


class Trouble(Table):
    """A cause. A line shows it if it fits a search in `shown_by`, where `by=` is who logged it."""

    kinds: tuple[Kind, ...] = Field(min_length=1)
    services: tuple[str, ...] = Field(min_length=1)
    """With each replica that had the fault."""
    revision: str = Field(pattern=r"^([0-9a-f]{8}|none|unknown)$")
    shown_by: tuple[str, ...] = Field(min_length=1)


class Expect(Table):
    causes: tuple[Trouble, ...] = Field(min_length=1, max_length=MAX_CAUSES)


class Expectation(Expect):
    """What one seed expects."""

    spans: dict[str, tuple[str, str]]
    """From when until when each guilty revision ran."""


class PostmortemCase(Table):
    setup: Setup
    expect: Expect


def parse(case: Case) -> PostmortemCase:
    return PostmortemCase.model_validate({"setup": case.setup, "expect": case.expect})
