"""The lab's own look at a running Daily, which no agent sees or can stand in for."""

import time

import psycopg

from agentlab.core.models import Model
from agentlab.stacks.observe import summary
from agentlab.stacks.runtime import pause
from agentlab.worlds.live.daily import SERVICES, START_SECONDS, Daily, Health
from agentlab.worlds.live.database import Rows
from agentlab.worlds.live.settings import Service

ROUNDS = 12
"""Three times as many as the API has connections, so that a leak shows."""
PAUSE_SECONDS = 0.2
SETTLE_SECONDS = 3
"""For so long a failure only starts the count again, since pools find dead connections late."""


class Vigil(Model):
    """`rounds` passed in a row, over `seconds`, before `failure` if there was one."""

    rounds: int
    seconds: float
    failure: str | None


class Findings(Model):
    vigil: Vigil
    let_in: str | None
    """A request that should have been refused, and was served."""
    lost_rows: dict[str, int] | None
    """None if the database could not be read."""
    health: dict[Service, Health]


def examine(daily: Daily, rows: Rows) -> Findings:
    deadline = time.monotonic() + START_SECONDS
    while "starting" in map(daily.health, SERVICES) and time.monotonic() < deadline:
        pause(PAUSE_SECONDS, daily.cancel)
    return Findings(
        vigil=keep_vigil(daily, settle_seconds=SETTLE_SECONDS),
        let_in=_let_in(daily),
        lost_rows=_lost(daily, rows),
        health={service: daily.health(service) for service in SERVICES},
    )


def keep_vigil(daily: Daily, *, rounds: int = ROUNDS, settle_seconds: float = 0) -> Vigil:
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
    return Vigil(rounds=passed, seconds=round(time.monotonic() - since, 1), failure=failure)


def _round(daily: Daily) -> str | None:
    """What went wrong, if anything did. The request that readers make comes first."""
    for probe in sorted(daily.stack.spec.probes, key=lambda each: not each.watch):
        seen = daily.request("vigil", probe.path, probe.bearer)
        if not probe.expect.accepts(seen.response):
            served = seen.response and seen.response.status == probe.expect.status
            return summary(seen) + (", with the wrong content" if served else "")
    return None


def _let_in(daily: Daily) -> str | None:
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
