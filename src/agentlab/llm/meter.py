"""The interface through which every model call is limited and recorded before it happens."""

from contextlib import AbstractContextManager
from typing import Protocol

from agentlab.core.events import (
    Answered,
    Exited,
    Extracting,
    Launched,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    Noted,
    Tampering,
)

Remark = Answered | Noted | Launched | Exited | Tampering | Extracting


class Meter(Protocol):
    async def reserve(self, request: ModelRequested) -> int:
        """Save the request and return the output cap to send, which may be lower than asked.

        Raises a LabError when a limit forbids the call; nothing may then be sent.
        """

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        """Save how the reserved attempt at that call ended."""

    async def record(self, note: Remark) -> None:
        """Save a remark that costs nothing."""


class TimingMeter(Meter, Protocol):
    """The meter of a run, which also keeps the agent's clock."""

    def allow_wait(self, seconds: float) -> None:
        """Stop the clock for as long as a provider has told the agent to wait."""


class FilingMeter(Meter, Protocol):
    """The meter of a run, which can also keep files."""

    async def attach(self, name: str, content: bytes) -> None:
        """Save a file with the run."""

    def clock_stopped(self) -> AbstractContextManager[None]:
        """For time that the lab takes, which does not count towards the agent's limit."""
