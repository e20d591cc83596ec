"""What the database keeps of a live trial: which stack is its own, and what the agent did to it."""

from typing import Literal

from agentlab.core.models import Model
from agentlab.worlds.live.settings import Service


class Action(Model):
    """A write that took effect, whether or not its reply arrived."""

    id: str
    kind: Literal["restart", "configure", "roll_back", "end_connections"]
    message: str
    services: list[Service]
    """Those that it changed, restarted or took a connection from."""
    setting: tuple[str, str] | None = None


class State(Model):
    stack: str
    used: bool = False
    actions: tuple[Action, ...] = ()
