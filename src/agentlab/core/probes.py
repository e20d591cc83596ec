"""What one run of an exploration tries. It is sealed with the run."""

from typing import Literal

from pydantic import Field

from agentlab.core.agents import CaseLimits
from agentlab.core.canonical import canonical
from agentlab.core.models import Json, Model


class Probe(Model):
    case: str
    purpose: Literal["clean", "search", "confirm"]
    faults: tuple[Json, ...] = ()
    """As a case's file writes them."""
    number: int = 1
    """Tells apart the runs that are otherwise alike, such as those that confirm one finding."""
    clean_runs: tuple[str, ...] = ()
    """The IDs of the runs without faults that it is compared with."""
    replays: str | None = None
    """The ID of the run whose model replies it may be given."""
    limits: CaseLimits = Field(default_factory=CaseLimits)

    @property
    def key(self) -> bytes:
        """Identify what it tries, whichever runs it draws on."""
        return canonical([self.case, self.purpose, self.faults, self.number])
