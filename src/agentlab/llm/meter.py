"""The interface through which every model call is limited and recorded before it happens."""

from contextlib import AbstractContextManager
from typing import Protocol

from agentlab.core.events import (
    Answered,
    ClaimsRead,
    Exited,
    Extracting,
    Launched,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    Tampering,
)
from agentlab.llm.replay import Tape

FreeEvent = Answered | Noted | Launched | Exited | Tampering | Extracting | ClaimsRead


class Meter(Protocol):
    """Limits and records the model calls of one run or one standalone call."""

    tape: Tape | None

    async def reserve(self, request: ModelRequested) -> int:
        """Save the request and return the output cap to send, which may be lower than asked.

        Raises a LabError when a limit forbids the call; nothing may then be sent.
        """

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        """Save how the reserved attempt at that call ended."""

    async def record(self, note: FreeEvent) -> None:
        """Save an event that costs nothing."""


class TapMeter(Meter, Protocol):
    """A run's meter that can pause the agent's clock."""

    def allow_wait(self, seconds: float) -> None:
        """Stop the clock for as long as a provider has told the agent to wait."""


class ProcessMeter(Meter, Protocol):
    """A run's meter that can save files, and pause the agent's clock for the lab's own work."""

    async def attach(self, name: str, content: bytes) -> None:
        """Save a file with the run."""

    def clock_stopped(self) -> AbstractContextManager[None]:
        """Keep the time spent in this block from counting towards the agent's limit."""
