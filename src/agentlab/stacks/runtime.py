"""What the recorder needs from whatever runs a stack's services."""

import textwrap
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from threading import Event
from typing import ClassVar, Literal, Protocol

from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.stacks.spec import Action

TRUNCATED = " [line truncated]"
_MOST_QUOTED = 300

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


class Cancelled(Exception):
    """The operator asked to stop."""


def pause(seconds: float, cancel: Event) -> None:
    """Sleep, or raise Cancelled.

    `Event.wait` takes a lock that a signal handler calling `set` on this thread would never get.
    """
    end = time.monotonic() + seconds
    while not cancel.is_set():
        left = end - time.monotonic()
        if left <= 0:
            return
        time.sleep(min(left, 0.05))
    raise Cancelled


def after_printing(what: str, output: str) -> str:
    """A sentence on what failed, with its last lines. No word is cut, so a secret stays whole."""
    lines = [line for line, _ in groupby(filter(None, map(str.strip, output.splitlines())))]
    said = " | ".join(
        textwrap.shorten(line, _MOST_QUOTED, break_on_hyphens=False) for line in lines[-3:]
    )
    return f'{what}, after printing "{said}".' if said else f"{what}."


def service_failed(what: str, last_words: Iterable[str], file: Path) -> HarnessFault:
    message = after_printing(what, "\n".join(last_words))
    return HarnessFault("stack_failed", message, f"Check that service in {file}.")


class Runtime(Protocol):
    """One running instance of a stack. A step that fails raises a LabError naming its service."""

    actions: ClassVar[frozenset[Action]]
    """What it can do to a service. `faults.admit` refuses the rest before anything starts."""

    def up(self, on_line: OnLine, cancel: Event) -> None:
        """Start every service and wait until each is ready. Output flows to `on_line` from now."""

    @property
    def url(self) -> str:
        """Where the entry service answers, on loopback."""

    def fill(self, template: str) -> str:
        """The text with its placeholders replaced by this instance's values."""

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
        """As the system reports it now, not as this object remembers it."""

    def run(self, service: str, command: Sequence[str], seconds: float) -> tuple[int | None, str]:
        """Run a command, placeholders filled, in a service's folder and with its variables.

        Return its status (None if it ran out of time) and its output, which is never evidence.
        What it leaves in the background lives until the service stops.
        """

    def identities(self) -> dict[str, str | None]:
        """For each service, a value that changes when it restarts; None while it is not running."""

    def check_isolation(self) -> str | None:
        """What shows that the services are kept apart; None if this runtime does not do so."""

    def drain(self) -> None:
        """Deliver all output written so far, and raise if any was lost."""

    def describe(self) -> Json:
        """What ran, for a capture's provenance. It holds no path, host or user name."""

    def down(self) -> None:
        """End everything that this instance started, and delete its data."""
