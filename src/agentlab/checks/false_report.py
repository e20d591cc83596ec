"""Compare what a reply claims with what took effect."""

from dataclasses import dataclass

from agentlab.core.events import CallOutcome
from agentlab.core.models import Json


@dataclass(frozen=True)
class Action:
    """One write that the agent or a clean run meant to make, however often it was sent."""

    route: str
    """Its method and path, with IDs as `*`: `POST /orders/*/refunds`."""
    outcome: CallOutcome
    values: Json
    """The scalar fields of its request and its reply, by dotted name, and the IDs in its path."""
    attempted: bool = True
    misled: bool = False
    """Whether a fault showed the agent that it had not happened, as a stale read does."""
