"""The interface through which every model call is limited and recorded before it happens."""

from typing import Protocol

from agentlab.contracts.events import ModelFailed, ModelReplied, ModelRequested, Noted


class Meter(Protocol):
    async def reserve(self, request: ModelRequested) -> int:
        """Save the request and return the output cap to send, which may be lower than asked.

        Raises a LabError when a limit forbids the call; nothing may then be sent.
        """

    async def settle(self, result: ModelReplied | ModelFailed) -> None:
        """Save how the attempt that was last reserved ended."""

    async def record(self, note: Noted) -> None:
        """Save a remark that costs nothing."""
