"""What the proxies and the tap of one app's run share: its plan, its clock and its calls."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from agentlab.core.errors import LabError
from agentlab.core.events import Event, Faulted
from agentlab.core.faults import Fault
from agentlab.core.redaction import Redactor
from agentlab.core.worlds import ServiceAddress


@dataclass
class ProxiedRun:
    services: Sequence[ServiceAddress]
    plan: Sequence[Fault]
    call_limit: int
    key_name: str | None
    has_own_state: bool
    """Whether `[setup] state` shows what the agent does with no service."""
    redactor: Redactor
    save: Callable[[Event], Awaitable[None]]
    fail: Callable[[LabError], None]
    """Ends the run, for a reason that nothing the agent does next can change."""
    check_services: Callable[[], None]
    """Raises a harness fault if a service has died. It may wait a moment, so it gets a thread."""
    out_of_time: Callable[[], bool]
    service_calls: list[tuple[str, str, bool]] = field(default_factory=list)
    """Each call that a service was sent: its tool, its text, and whether it was over MCP."""
    fired: list[Fault] = field(default_factory=list)
    calls_made: int = 0
    _began: float = field(default_factory=time.monotonic)

    def now(self) -> float:
        return round(time.monotonic() - self._began, 4)

    async def record(self, event: Event) -> None:
        if isinstance(event, Faulted) and event.number:
            self.fired.append(self.plan[event.number - 1])
        await self.save(event)
