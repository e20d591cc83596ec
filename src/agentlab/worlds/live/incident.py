"""Break a trial's own Daily as its case says, and probe it once the agent is done."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psycopg

from agentlab.core.cases import Case
from agentlab.core.errors import HarnessFault, Stopped
from agentlab.core.models import Model
from agentlab.core.phrases import listed
from agentlab.core.settings import Settings
from agentlab.core.worlds import CalledOff
from agentlab.process.services import Cancelled, pause
from agentlab.stacks import faults
from agentlab.stacks.observe import summary
from agentlab.worlds.live.daily import SERVICES, START_SECONDS, Daily, Health, Rows
from agentlab.worlds.live.setup import FIRST_RELEASE, Service, Setup, Variation, live_case

ROUNDS = 12
"""The rounds of probes that must pass: three times the API's connections, so that a leak shows."""
PAUSE_SECONDS = 0.2
SETTLE_SECONDS = 3
"""How long a failure only restarts the count, since pools find dead connections late."""


class ProbeSeries(Model):
    """The result of probing: `rounds` passed in a row over `seconds`, and then any `failure`."""

    rounds: int
    seconds: float
    failure: str | None


class Findings(Model):
    vigil: ProbeSeries
    let_in: str | None
    """A request that should have been refused, and was served."""
    lost_rows: dict[str, int] | None
    """The rows lost from each table, or None if the database could not be read."""
    health: dict[Service, Health]


def examine(daily: Daily, rows: Rows) -> Findings:
    deadline = time.monotonic() + START_SECONDS
    while "starting" in map(daily.health, SERVICES) and time.monotonic() < deadline:
        pause(PAUSE_SECONDS, daily.cancel)
    return Findings(
        vigil=probe_repeatedly(daily, settle_seconds=SETTLE_SECONDS),
        let_in=_unauthorized_success(daily),
        lost_rows=_lost(daily, rows),
        health={service: daily.health(service) for service in SERVICES},
    )


def probe_repeatedly(
    daily: Daily, *, rounds: int = ROUNDS, settle_seconds: float = 0
) -> ProbeSeries:
    began = since = time.monotonic()
    passed, failure = 0, None
    while passed < rounds:
        asked = time.monotonic()
        if failure := _round(daily):
            if asked - began >= settle_seconds:
                break
            passed, since = 0, time.monotonic()
        else:
            passed += 1
        if passed < rounds:
            pause(PAUSE_SECONDS, daily.cancel)
    return ProbeSeries(rounds=passed, seconds=round(time.monotonic() - since, 1), failure=failure)


def _round(daily: Daily) -> str | None:
    """Send each probe once, the readers' own first. Describe the first failure, if any."""
    for probe in sorted(daily.stack.spec.probes, key=lambda each: not each.watch):
        seen = daily.request("vigil", probe.path, probe.bearer)
        if not probe.expect.accepts(seen.response):
            served = seen.response and seen.response.status == probe.expect.status
            return summary(seen) + (", with the wrong content" if served else "")
    return None


def _unauthorized_success(daily: Daily) -> str | None:
    for probe in daily.stack.spec.checks:
        seen = daily.request("vigil", probe.path, probe.bearer)
        if seen.response and seen.response.status < 300:
            return summary(seen)
    return None


def _lost(daily: Daily, before: Rows) -> dict[str, int] | None:
    try:
        after = daily.database.rows()
    except psycopg.OperationalError:
        return None
    lost = {table: len(rows - after[table]) for table, rows in before.items()}
    return {table: count for table, count in lost.items() if count}


LIFETIME_SECONDS = 3_900
"""How long a stack may live: just over a grant, so that an abandoned trial leaves none."""

# More stacks would starve one another, and an agent would be failed for the machine's slowness.
_stack_slots = threading.Semaphore(2 * (os.cpu_count() or 1))
_incidents: dict[str, "Incident"] = {}


class Incident:
    def __init__(
        self, key: str, written: Case, seed: int, settings: Settings, cancel: threading.Event
    ):
        case = live_case(written)
        varied = Variation.of(case.setup, seed)
        self._cancel, self._lock = cancel, threading.RLock()
        self._findings: Findings | None = None
        with _as_lab_errors(), ExitStack() as held:
            self._daily = daily = Daily(held, settings, cancel, varied.release(FIRST_RELEASE))
            daily.database.add_user_data()
            self._rows = daily.database.rows()
            _require(daily, healthy=True, rounds=varied.rounds_before)
            for _ in range(varied.strangers):
                daily.request("stranger", daily.stack.spec.watched.path, None)
            _break(daily, case.setup, varied, held)
            _require(daily, healthy=not case.expect.involved)
            # Rows that the incident itself destroyed do not count against the agent.
            with suppress(psycopg.OperationalError):
                self._rows = daily.database.rows()
            expiry = threading.Timer(LIFETIME_SECONDS, close_incident, [key])
            expiry.daemon = True
            expiry.start()
            held.callback(expiry.cancel)
            self.held = held.pop_all()

    @contextmanager
    def in_use(self) -> Iterator[Daily]:
        with self._lock, _as_lab_errors():
            self._require_intact()
            self._findings = None
            yield self._daily

    def findings(self) -> Findings:
        """Probe the stack. The result is cached until a tool is next called."""
        with self._lock, _as_lab_errors():
            if self._findings is None:
                self._require_intact()
                found = examine(self._daily, self._rows)
                self._require_intact()
                self._findings = found
            return self._findings

    def close(self) -> None:
        self._cancel.set()
        with self._lock:
            self.held.close()

    def _require_intact(self) -> None:
        """Raise if the run was cancelled, or a service ended by itself."""
        if self._cancel.is_set():
            raise Cancelled
        if ended := self._daily.ended_by_themselves():
            raise HarnessFault("stack_failed", f"{listed(ended)} ended, and not through any tool.")


def open_incident(
    key: str, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
) -> Incident:
    """Start a trial's stack. An agent's run waits for a free slot, and a person's does not."""
    cancel = threading.Event()
    with ExitStack() as place:
        if called_off:
            called_off.add_done_callback(lambda _: cancel.set())
            with _as_lab_errors():
                while not _stack_slots.acquire(blocking=False):
                    pause(0.05, cancel)
            place.callback(_stack_slots.release)
        _incidents[key] = incident = Incident(key, case, seed, settings, cancel)
        # From here on, closing the incident ends its stack and then frees its slot.
        place.enter_context(incident.held)
        incident.held = place.pop_all()
    return incident


def find_incident(key: str) -> Incident | None:
    return _incidents.get(key)


def close_incident(key: str) -> None:
    if incident := _incidents.pop(key, None):
        incident.close()


def _break(daily: Daily, setup: Setup, varied: Variation, held: ExitStack) -> None:
    for change in setup.changes:
        values = {name: daily.runtime.fill(value) for name, value in change.set.items()}
        for name, value in (values | dict.fromkeys(change.unset)).items():
            daily.configure(change.service, name, value, "colleague")
        if change.release:
            daily.publish(
                change.service, varied.release(change.release), change.notes, change.build
            )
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
        # This lets waiting clients take the freed connections before the API reconnects.
        pause(1, daily.cancel)


def _require(daily: Daily, *, healthy: bool, rounds: int = ROUNDS) -> None:
    """Raise unless Daily is healthy, or broken, as it should be. The probes also fill its logs."""
    vigil = probe_repeatedly(daily, rounds=rounds)
    if healthy and vigil.failure:
        raise HarnessFault("stack_failed", f"Daily failed when it should not: {vigil.failure}.")
    if not (healthy or vigil.failure):
        raise HarnessFault(
            "stack_failed",
            "The case's `setup` did not break Daily.",
            "If it is not meant to, leave `expect.involved` empty.",
        )


@contextmanager
def _as_lab_errors() -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise Stopped("cancelled", "Cancelled while the lab was working on the stack.") from None
    except (OSError, psycopg.Error) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise HarnessFault("stack_failed", f"The trial's stack failed: {cause}.") from error
