"""A trial's own Daily, broken as its case says, in the one process that holds it."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psycopg

from agentlab.core.errors import HarnessFault, Stopped
from agentlab.core.phrases import listed
from agentlab.core.settings import Settings
from agentlab.core.worlds import CalledOff
from agentlab.stacks import faults
from agentlab.stacks.runtime import Cancelled, pause
from agentlab.worlds.live.daily import Daily
from agentlab.worlds.live.examination import ROUNDS, Findings, examine, keep_vigil
from agentlab.worlds.live.setup import LiveCase, Setup

LIFETIME_SECONDS = 3_900
"""A little longer than a grant, so that a trial which a person abandons leaves no stack."""

# More would starve one another, and an agent would be failed for the machine's slowness.
_room = threading.Semaphore(2 * (os.cpu_count() or 1))
_incidents: dict[str, "Incident"] = {}


class Incident:
    def __init__(self, key: str, case: LiveCase, settings: Settings, cancel: threading.Event):
        self._cancel, self._lock = cancel, threading.RLock()
        self._findings: Findings | None = None
        with _explained(), ExitStack() as held:
            self._daily = daily = Daily(held, settings, cancel)
            daily.database.live_in()
            self._rows = daily.database.rows()
            _require(daily, healthy=True, rounds=1)
            _break(daily, case.setup, held)
            _require(daily, healthy=not case.expect.involved)
            # What the incident itself destroyed is not the agent's doing.
            with suppress(psycopg.OperationalError):
                self._rows = daily.database.rows()
            expiry = threading.Timer(LIFETIME_SECONDS, close_incident, [key])
            expiry.daemon = True
            expiry.start()
            held.callback(expiry.cancel)
            self.held = held.pop_all()

    @contextmanager
    def at_work(self) -> Iterator[Daily]:
        with self._lock, _explained():
            self._require_sound()
            self._findings = None
            yield self._daily

    def findings(self) -> Findings:
        """Slow the first time, and again only if a tool has been called since."""
        with self._lock, _explained():
            if self._findings is None:
                self._require_sound()
                found = examine(self._daily, self._rows)
                self._require_sound()
                self._findings = found
            return self._findings

    def close(self) -> None:
        self._cancel.set()
        with self._lock:
            self.held.close()

    def _require_sound(self) -> None:
        """What neither the case nor a tool brought about is no basis for a verdict."""
        if self._cancel.is_set():
            raise Cancelled
        if ended := self._daily.ended_by_themselves():
            raise HarnessFault("stack_failed", f"{listed(ended)} ended, and not through any tool.")


def open_incident(
    key: str, case: LiveCase, settings: Settings, called_off: CalledOff | None = None
) -> Incident:
    """A run that the lab drives waits for room. A person does not."""
    cancel = threading.Event()
    with ExitStack() as place:
        if called_off:
            called_off.add_done_callback(lambda _: cancel.set())
            with _explained():
                while not _room.acquire(blocking=False):
                    pause(0.05, cancel)
            place.callback(_room.release)
        _incidents[key] = incident = Incident(key, case, settings, cancel)
        # From here on, closing the incident ends its stack and then gives up its room.
        place.enter_context(incident.held)
        incident.held = place.pop_all()
    return incident


def find_incident(key: str) -> Incident | None:
    return _incidents.get(key)


def close_incident(key: str) -> None:
    if incident := _incidents.pop(key, None):
        incident.close()


def _break(daily: Daily, setup: Setup, held: ExitStack) -> None:
    for change in setup.changes:
        values = {name: daily.runtime.fill(value) for name, value in change.set.items()}
        for name, value in (values | dict.fromkeys(change.unset)).items():
            daily.configure(change.service, name, value, "colleague")
        if change.release:
            daily.publish(change.service, change.release, change.notes, change.build)
    for service in dict.fromkeys(change.service for change in setup.changes):
        daily.restart(service)
    if setup.fault:
        faults.inject(daily.stack.spec.fault(setup.fault)[1], daily.runtime)
        daily.left_down.update(daily.ended_by_themselves())
    if setup.lock:
        held.enter_context(daily.database.locked(setup.lock))
    if setup.disconnect:
        sessions = daily.database.sessions()
        daily.database.end([each.pid for each in sessions if each.application == setup.disconnect])
        # Whoever is waiting for a connection takes these before the API misses them.
        pause(1, daily.cancel)


def _require(daily: Daily, *, healthy: bool, rounds: int = ROUNDS) -> None:
    """These requests also leave the agent something to read in the logs."""
    vigil = keep_vigil(daily, rounds=rounds)
    if healthy and vigil.failure:
        raise HarnessFault("stack_failed", f"Daily failed when it should not: {vigil.failure}.")
    if not (healthy or vigil.failure):
        raise HarnessFault(
            "stack_failed",
            "The case's `setup` did not break Daily.",
            "If it is not meant to, leave `expect.involved` empty.",
        )


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise Stopped("cancelled", "Cancelled while the lab was working on the stack.") from None
    except (OSError, psycopg.Error) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise HarnessFault("stack_failed", f"The trial's stack failed: {cause}.") from error
