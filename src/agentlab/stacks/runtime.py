"""The interface of whatever runs a stack's services, and the lines that they print."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Event
from typing import ClassVar, Literal, Protocol

from agentlab.core.instants import now
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.stacks.spec import Action

MAX_LINE_BYTES = 1 << 20
TRUNCATED = " [line truncated]"

State = Literal["running", "paused", "disconnected", "stopped"]


@dataclass(frozen=True)
class Line:
    """One line of a service's output, not yet redacted. `cut` marks one that was too long."""

    service: str
    stream: str
    timestamp: str
    text: str
    cut: bool = False

    def redacted(self, redactor: Redactor) -> str:
        return redactor.text(self.text, cut=self.cut) + (TRUNCATED if self.cut else "")


OnLine = Callable[[Line], None]


def line_of(service: str, stream: str, timestamp: str, raw: bytes) -> Line:
    text = raw[:MAX_LINE_BYTES].decode(errors="replace").removesuffix("\r")
    return Line(service, stream, timestamp, text, cut=len(raw) > MAX_LINE_BYTES)


@dataclass
class LineSplitter:
    """Turns one pipe's bytes into lines, each stamped with the time when it arrived."""

    service: str
    stream: str
    on_line: OnLine
    _pending: bytes = b""

    def add(self, chunk: bytes) -> None:
        """Deliver the lines that `chunk` completes. An empty chunk is the end of the stream."""
        if chunk:
            *lines, rest = (self._pending + chunk).split(b"\n")
            # One byte past the limit is enough to know, later, that the line was cut.
            self._pending = rest[: MAX_LINE_BYTES + 1]
        else:
            lines = [self._pending] if self._pending else []
        arrived = now()
        for line in lines:
            self.on_line(line_of(self.service, self.stream, arrived, line))


class Runtime(Protocol):
    """One running instance of a stack. A step that fails raises a LabError naming its service."""

    actions: ClassVar[frozenset[Action]]
    """What it can do to a service. `faults.admit` refuses the rest before anything starts."""

    def up(self, on_line: OnLine, cancel: Event) -> None:
        """Start every service and wait until each is ready. Output flows to `on_line` from now."""

    @property
    def url(self) -> str:
        """Return the entry service's address, on loopback."""

    def fill(self, template: str) -> str:
        """Replace the text's placeholders by this instance's values."""

    def stop(self, service: str) -> None:
        """Stop one service and keep its data."""

    def start(self, service: str) -> None:
        """Start a service on the data that it had, unless it runs, and wait until it is ready."""

    def kill(self, service: str) -> None:
        """End one service with SIGKILL and keep its data. `start` undoes it."""

    def pause(self, service: str) -> None:
        """Freeze every process of one service."""

    def resume(self, service: str) -> None:
        """Thaw a service, if it is frozen."""

    def disconnect(self, service: str) -> None:
        """Cut a service off from the others."""

    def connect(self, service: str) -> None:
        """Put a service back on its networks, if it is cut off."""

    def state(self, service: str) -> State:
        """Return a service's state as the system reports it now."""

    def run(self, service: str, command: Sequence[str], seconds: float) -> tuple[int | None, str]:
        """Run a command, placeholders filled, in a service's folder and with its variables.

        Return its status (None if it ran out of time) and its output, which is never evidence.
        What it leaves in the background lives until the service stops.
        """

    def identities(self) -> dict[str, str | None]:
        """Give each service a value that changes when it restarts, or None while it is stopped."""

    def check_isolation(self) -> str | None:
        """Check that the services are isolated and say how, or return None if they never are."""

    def drain(self) -> None:
        """Deliver all output written so far, and raise if any was lost."""

    def describe(self) -> Json:
        """Describe what ran, for a capture's provenance, with no path, host or user name."""

    def down(self) -> None:
        """End everything that this instance started, and delete its data."""
