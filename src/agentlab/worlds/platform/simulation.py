"""Play a scene minute by minute. Minute 0 is the onset, and the past never changes."""

import functools
import hashlib
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from pydantic import Field

from agentlab.core.models import Model
from agentlab.worlds.idempotency import Replay
from agentlab.worlds.platform.setup import FIRST_RELEASES, Change, Condition, Service, Setup

AGENT = "you"
FIRST_MINUTE = -200

_NUMBER = re.compile(r"\{(\d+)-(\d+)\}")
_LONG_AGO = -10_000


class Log(Model):
    id: str
    service: str
    time: str
    level: str
    message: str


class State(Model):
    salt: str
    setup: Setup
    now: int
    changes: tuple[Change, ...]
    """Everybody's, oldest first."""
    pages: tuple[str, ...] = ()
    replays: dict[str, Replay] = Field(default_factory=dict)

    def after(self, change: Change) -> "State":
        """Make a change, which takes a minute."""
        made = change.model_copy(update={"at": self.now})
        return self.model_copy(update={"changes": (*self.changes, made), "now": self.now + 1})

    def new_id(self, kind: str, *parts: object) -> str:
        return f"{kind}-{hashlib.sha256(repr((self.salt, parts)).encode()).hexdigest()[:10]}"

    def moment(self, minute: int) -> datetime:
        onset = datetime(2026, 3, 2, 9, tzinfo=UTC) + timedelta(minutes=int(self.salt[:4], 16))
        return onset + timedelta(minutes=minute)

    def time(self, minute: int, second: int = 0) -> str:
        return f"{self.moment(minute):%Y-%m-%dT%H:%M}:{second:02}Z"

    def version(self, service: str, release: str) -> str:
        return self.new_id("build", service, release)[:13]


@dataclass
class Standing:
    """One service, as its changes have left it."""

    settings: dict[str, str]
    releases: list[str] = field(default_factory=lambda: list(FIRST_RELEASES))
    started: int = _LONG_AGO
    revision: int = 1

    def apply(self, change: Change) -> None:
        self.revision += 1
        if change.setting:
            self.settings[change.setting[0]] = change.setting[1]
            return
        self.started = change.at
        if change.rolls_back:
            del self.releases[max(len(self.releases) - 1, 1) :]
        elif change.release and change.release not in self.releases:
            self.releases.append(change.release)


@dataclass(frozen=True)
class Minute:
    number: int
    conditions: list[Condition]
    failing: dict[str, float]
    """The share of each service's requests that failed."""


def standings(state: State, made: int | None = None) -> dict[str, Standing]:
    """Return each service after every change, or after the first `made` of them."""
    found = {
        service.name: Standing({name: each.value for name, each in service.settings.items()})
        for service in state.setup.services
    }
    for change in state.changes[:made]:
        found[change.service].apply(change)
    return found


def minutes(state: State, until: int) -> list[Minute]:
    """Play the scene up to a minute, which may lie ahead."""
    setup, services, waiting = state.setup, standings(state, 0), list(reversed(state.changes))
    by_name, played = {service.name: service for service in setup.services}, list[Minute]()
    for number in range(FIRST_MINUTE, until):
        while waiting and waiting[-1].at <= number:
            services[waiting[-1].service].apply(waiting.pop())
        holding = [c for c in (*setup.background, *setup.conditions) if holds(c, services, number)]
        same = played and played[-1].conditions == holding
        played.append(
            Minute(number, holding, played[-1].failing if same else _spread(by_name, holding))
        )
    return played


def holds(condition: Condition, services: dict[str, Standing], minute: int) -> bool:
    uptime, restarted = condition.uptime, condition.until_restart_of
    return (
        condition.starts <= minute < condition.ends
        and all(services[of].releases[-1] == release for of, release in condition.releases)
        and all(services[of].settings[name] in bad for of, name, *bad in condition.settings)
        and (not uptime or minute - services[uptime[0]].started >= uptime[1])
        and (not restarted or services[restarted].started < condition.starts)
    )


def _spread(services: dict[str, Service], conditions: list[Condition]) -> dict[str, float]:
    @functools.cache
    def failing(name: str) -> float:
        own = sum(each.fails.get(name, 0) for each in conditions)
        return min(1.0, own + sum(map(failing, services[name].calls)))

    return {name: failing(name) for name in services}


def logs_in(state: State, service: Service, minute: Minute, word: str = "") -> list[Log]:
    """Write a minute's lines, or only those with a word in lower case, which is much quicker."""
    if not service.routine or any(each.silences == service.name for each in minute.conditions):
        return []
    chance = random.Random(f"{state.salt} {service.name} {minute.number}")
    written = [(*line, chance.random()) for line in _written(state, service, minute, chance)]
    return [
        Log(
            id=state.new_id("log", service.name, minute.number, place),
            service=service.name,
            time=state.time(minute.number, int(luck * 60)),
            level=level,
            message=_NUMBER.sub(functools.partial(_number, luck), text),
        )
        for place, (level, text, luck) in enumerate(written)
        if word in text.casefold()
    ]


def _written(
    state: State, service: Service, minute: Minute, chance: random.Random
) -> Iterator[tuple[str, str]]:
    yield from (("info", text) for text in chance.choices(service.routine, k=state.setup.volume))
    for line in (line for condition in minute.conditions for line in condition.lines):
        if line.service == service.name and minute.number % line.every == 0:
            yield from [(line.level, line.text)] * line.times
    for called in service.calls:
        for _ in range(round(minute.failing[called] * 8 + chance.random() / 2)):
            yield "error", f"call to {called} failed after {{1900-2100}} ms"


def _number(luck: float, between: re.Match[str]) -> str:
    low, high = int(between[1]), int(between[2])
    return str(low + int(luck * 1e9 / (between.start() + 1)) % (high - low + 1))
