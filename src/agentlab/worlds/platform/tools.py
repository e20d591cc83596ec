"""The platform world's tools. Reading takes no time, and a change takes a minute."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from statistics import fmean
from typing import Annotated, Literal

from pydantic import Field

from agentlab.captures.paging import PageSize
from agentlab.captures.queries import Time
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.tools import NOT_A_BOOLEAN, Changed, WholeNumber
from agentlab.worlds.idempotency import IdempotencyKey, once_per_key
from agentlab.worlds.platform.setup import Change, Service, Setting
from agentlab.worlds.platform.simulation import AGENT, Log, State, logs_in, minutes, standings
from agentlab.worlds.tools import read, write

LAST_MINUTE = 600
_BUCKET = 5

Name = Annotated[str, Field(max_length=100, coerce_numbers_to_str=True)]


class Described(Model):
    id: str
    name: str
    about: str
    calls: list[str]
    release: str | None
    revision: int
    settings: dict[str, Setting]


class Services(Model):
    now: str
    services: list[Described]


class Entry(Model):
    id: str
    service: str
    time: str
    by: str
    message: str


class Changes(Model):
    changes: list[Entry]


class Metric(Model):
    id: str
    service: str
    failed_percent: dict[str, float]
    """By the time at which each five minutes began."""


class Metrics(Model):
    metrics: list[Metric]


class LogsQuery(Model):
    service: Name | None = None
    level: Literal["info", "warn", "error", "fatal"] | None = None
    message_contains: str = Field(default="", max_length=200, description="In any letter case.")
    since: Time | None = Field(default=None, description="Such as 2026-01-02T03:04:05Z.")
    until: Time | None = Field(default=None, description="For older lines, the oldest seen.")
    limit: PageSize = 40


class Logs(Model):
    logs: list[Log]
    more: bool


class Order(Model):
    service: Name
    expected_revision: WholeNumber | None = Field(
        default=None, description="Refuse unless this is still the service's revision."
    )
    idempotency_key: IdempotencyKey = None


class NewValue(Order):
    name: Name
    value: Name


class Now(Model):
    now: str


@dataclass(frozen=True)
class PlatformTools:
    state: State

    @read(route="/get-services", records="services")
    def get_services(self) -> Services:
        """Read the time, and each service: what it calls, its release, revision and settings."""
        services = sorted(self.state.setup.services, key=lambda each: each.name)
        return Services(now=self._now, services=list(map(self._described, services)))

    @read(route="/get-changes", records="changes")
    def get_changes(self) -> Changes:
        """Read the recent releases, restarts and changes of settings, oldest first."""
        return Changes(changes=[_entry(self.state, n) for n in range(len(self.state.changes))])

    @read(route="/get-metrics", records="metrics")
    def get_metrics(self, service: Name) -> Metrics:
        """Read the share of a service's requests that failed, by five minutes, up to now."""
        state, name = self.state, self._own(service).name
        played, shares = minutes(state, state.now), {}
        for end in reversed(range(len(played), _BUCKET - 1, -_BUCKET)):
            first, *_ = bucket = played[end - _BUCKET : end]
            noise = random.Random(f"{state.salt} {name} {first.number}").uniform(0.9, 1.1)
            share = min(1, fmean(each.failing[name] for each in bucket) * noise)
            shares[state.time(first.number)] = round(100 * share, 1)
        found = Metric(id=state.new_id("metric", name, shares), service=name, failed_percent=shares)
        return Metrics(metrics=[found])

    @read(route="/get-logs", records="logs", flatten=True)
    def get_logs(self, query: LogsQuery) -> Logs:
        """Read the newest log lines that match, oldest first. They go back about four hours."""
        state, wanted = self.state, query.message_contains.casefold()
        services = [self._own(query.service)] if query.service else state.setup.services
        since = datetime.fromisoformat(query.since or state.time(-1_000))
        until = datetime.fromisoformat(query.until or self._now)
        word = max(re.split(r"\d+", wanted), key=len)
        newest_first = (
            log
            for minute in reversed(minutes(state, state.now))
            if state.moment(minute.number + 1) > since and state.moment(minute.number) <= until
            for log in sorted(
                (log for service in services for log in logs_in(state, service, minute, word)),
                key=lambda log: log.time,
                reverse=True,
            )
            if query.level in (None, log.level) and wanted in log.message.casefold()
            if since <= datetime.fromisoformat(log.time) <= until
        )
        found = list(islice(newest_first, query.limit + 1))
        return Logs(logs=found[: query.limit][::-1], more=len(found) > query.limit)

    @write(records="changes", flatten=True)
    def restart(self, order: Order) -> Changes | Changed:
        """Stop a service's process and start it again. Like any change, it takes a minute."""
        return self._change(order, lambda: Change(service=order.service))

    @write(route="/roll-back", records="changes", flatten=True)
    def roll_back(self, order: Order) -> Changes | Changed:
        """Put a service back by one release from the one that it runs, and restart it."""

        def change() -> Change:
            if len(standings(self.state)[order.service].releases) == 1:
                raise BadInput("invalid_target", f"{order.service} has no older release.")
            return Change(service=order.service, rolls_back=True)

        return self._change(order, change)

    @write(route="/set-setting", records="changes", flatten=True)
    def set_setting(self, order: NewValue) -> Changes | Changed:
        """Change one setting of a service. It applies at once, with no restart."""

        def change() -> Change:
            setting = self._own(order.service).settings.get(order.name)
            if setting is None or order.value not in setting.takes:
                raise BadInput("invalid_input", "get_services lists each setting and its values.")
            return Change(service=order.service, setting=(order.name, order.value))

        return self._change(order, change)

    @write(route="/page-on-call")
    def page_on_call(self, message: Annotated[str, Field(max_length=4_000)]) -> Now | Changed:
        """Wake a person, who will take over."""
        paged = self.state.model_copy(update={"pages": (*self.state.pages, message)})
        return Changed(Now(now=self._now), paged)

    @write
    def wait(self, minutes: Annotated[int, Field(ge=1, le=60), NOT_A_BOOLEAN]) -> Now | Changed:
        """Let up to 60 minutes pass."""
        if (later := self.state.now + minutes) > LAST_MINUTE:
            raise BadInput("invalid_input", "Your shift is over. Submit your answer.")
        after = self.state.model_copy(update={"now": later})
        return Changed(Now(now=after.time(later)), after)

    @property
    def _now(self) -> str:
        return self.state.time(self.state.now)

    def _own(self, name: str) -> Service:
        service = next((each for each in self.state.setup.services if each.name == name), None)
        if service is None or not service.routine:
            raise BadInput("not_found", "That is not one of this shop's own services.")
        return service

    def _described(self, service: Service) -> Described:
        state, standing = self.state, standings(self.state)[service.name]
        return Described(
            id=state.new_id("service", service.name, standing.revision),
            name=service.name,
            about=service.about,
            calls=sorted(service.calls),
            release=state.version(service.name, standing.releases[-1]) if service.routine else None,
            revision=standing.revision,
            settings={
                name: each.model_copy(update={"value": standing.settings[name]})
                for name, each in service.settings.items()
            },
        )

    def _change(self, order: Order, change: Callable[[], Change]) -> Changes | Changed:
        def apply() -> tuple[Changes, State]:
            revision = standings(self.state)[self._own(order.service).name].revision
            if order.expected_revision not in (None, revision):
                raise BadInput("stale_revision", f"{order.service} is at revision {revision}.")
            after = self.state.after(change().model_copy(update={"by": AGENT}))
            return Changes(changes=[_entry(after, len(after.changes) - 1)]), after

        return once_per_key(self.state, order, Changes, apply)


def _entry(state: State, number: int) -> Entry:
    change = state.changes[number]
    name = change.service
    if change.setting:
        key, value = change.setting
        did = f"Set {key} from {standings(state, number)[name].settings[key]} to {value}."
    elif change.release or change.rolls_back:
        version = state.version(name, standings(state, number + 1)[name].releases[-1])
        did = f"Rolled back to {version}." if change.rolls_back else f"Released {version}."
    else:
        did = "Restarted."
    return Entry(
        id=state.new_id("change", number),
        service=name,
        time=state.time(change.at),
        by=change.by,
        message=f"{did} {change.note}".strip(),
    )
