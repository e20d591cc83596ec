"""An agent's time limit, which does not run while the lab or a failing provider makes it wait."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from agentlab.gateway.grants import LIFETIME


class AgentClock:
    def __init__(self, seconds: float) -> None:
        self.over = False
        """Whether the agent has ended."""
        self._seconds = seconds
        self._timeout: asyncio.Timeout | None = None
        self._deadline = self._grant_expires = self._excused_until = self._stopped_at = 0.0
        self._stops, self._expired = 0, False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raise TimeoutError once the agent has used its time, or its grant has expired."""
        self._stopped_at = started = loop_time()
        self._deadline = started + self._seconds
        self._grant_expires = started + LIFETIME.total_seconds()
        async with asyncio.timeout(None) as self._timeout:
            try:
                self._reschedule()
                yield
            finally:
                self._expired, self._timeout, self.over = self.ran_out, None, True

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Stop the clock while the lab makes the agent wait. Waits that overlap count once."""
        if not self._stops:
            self._stopped_at = loop_time()
        self._stops += 1
        self._reschedule()
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self._deadline += loop_time() - self._stopped_at
            self._reschedule()

    def excuse(self, start: float, end: float) -> None:
        """Give back the time that a failing provider took, unless it was given back already."""
        if (seconds := end - max(start, self._excused_until)) > 0:
            self._excused_until = end
            self._deadline += seconds
            self._reschedule()

    @property
    def ran_out(self) -> bool:
        """Whether the time limit has struck, from the moment that the agent is being ended."""
        return self._expired or bool(self._timeout and self._timeout.expired())

    @property
    def was_excused(self) -> bool:
        return self._excused_until > 0

    @property
    def outlasted_the_grant(self) -> bool:
        """Whether the agent had time left when its grant expired, beyond the lab's usual waits."""
        deadline = self._deadline + (loop_time() - self._stopped_at if self._stops else 0)
        return deadline > self._grant_expires + (0 if self.was_excused else self._seconds / 100)

    def _reschedule(self) -> None:
        if self._timeout and not self._timeout.expired():
            # A stop that begins after the deadline does not save the agent.
            paused = self._stops and self._stopped_at < self._deadline
            deadline = self._grant_expires if paused else self._deadline
            self._timeout.reschedule(min(deadline, self._grant_expires))


def loop_time() -> float:
    return asyncio.get_running_loop().time()
