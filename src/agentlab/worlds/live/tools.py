"""The live world's tools, which look at a trial's own Daily and act on it."""

import functools
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import psycopg
from pydantic import Field

from agentlab.captures.filters import NONE
from agentlab.captures.paging import PageSize
from agentlab.captures.queries import Levels
from agentlab.captures.retelling import with_whole_errors
from agentlab.core.captures import HttpObservation, LogLine
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Json, Model
from agentlab.core.phrases import counted
from agentlab.core.tools import Changed, Tool, WholeNumber
from agentlab.core.worlds import Trial
from agentlab.worlds.live.daily import SERVICES, Daily, Edit, Health, Release, Session
from agentlab.worlds.live.incident import Incident, find_incident, open_incident
from agentlab.worlds.live.setup import (
    SETTINGS,
    Action,
    Deployed,
    Service,
    State,
    check_value,
)
from agentlab.worlds.tools import declared_tools, invoke, read, write

SignedIn = Annotated[bool, Field(description="Whether to send a reader's valid token.")]
Phrase = Annotated[str, Field(max_length=200, description="In any letter case.")]
Cursor = Annotated[str | None, Field(description="A `nextCursor`, for the lines before.")]
SettingText = Annotated[str, Field(max_length=100, coerce_numbers_to_str=True)]
Revision = Annotated[WholeNumber, Field(description="As get_configuration last gave it.")]
Version = Annotated[str, Field(max_length=100, description="A release older than the current one.")]
Pids = Annotated[list[WholeNumber], Field(min_length=1, max_length=100)]

_starting = threading.Lock()


class Observations(Model):
    observations: list[HttpObservation]


class Logs(Model):
    logs: list[LogLine]
    next_cursor: str | None


class Status(Model):
    id: str
    service: Service
    state: Health
    address: str
    release: str | None
    releases: list[Release]


class Statuses(Model):
    services: list[Status]


class Value(Model):
    name: str
    value: str | None
    meaning: str
    takes: str | None
    """The values that it takes, or None if it cannot be set."""


class Configuration(Model):
    id: str
    service: Deployed
    revision: int
    settings: list[Value]
    history: list[Edit]


class Configurations(Model):
    configurations: list[Configuration]


class Connection(Session):
    id: str


class Connections(Model):
    connections: list[Connection]


class Actions(Model):
    actions: list[Action]


@dataclass(frozen=True)
class LiveTools:
    daily: Daily

    @read(records="observations")
    def probe(
        self, path: Literal["/feed", "/readyz", "/healthz"] = "/feed", signed_in: SignedIn = True
    ) -> Observations:
        """Send one request through the gateway, as a reader would."""
        daily = self.daily
        bearer = daily.stack.spec.watched.bearer if signed_in else None
        return Observations(observations=[daily.request(daily.new_id("http"), path, bearer)])

    @read(route="/get-logs", records="logs")
    def get_logs(
        self,
        service: Service | None = None,
        message_contains: Phrase = "",
        level: Annotated[Levels | None, Field(description="Such as error,fatal.")] = None,
        limit: PageSize = 40,
        cursor: Cursor = None,
    ) -> Logs:
        """Read the newest log lines that match, oldest first."""
        self.daily.runtime.drain()
        lines = list(map(_whole, with_whole_errors([e.model_dump() for e in self.daily.logs[:]])))
        if cursor:
            ids, cursor = [line.id.partition(".")[0] for line in lines], cursor.partition(".")[0]
            if cursor not in ids:
                raise BadInput("invalid_cursor", "That is not a `nextCursor` of this tool.")
            del lines[ids.index(cursor) :]
        wanted = message_contains.casefold()
        found = [
            line
            for line in lines
            if service in (None, line.service) and wanted in line.message.casefold()
            if not level or (line.level or NONE) in level.split(",")
        ]
        page = found[-limit:]
        return Logs(logs=page, next_cursor=page[0].id if len(found) > len(page) else None)

    @read(route="/get-status", records="services")
    def get_status(self) -> Statuses:
        """Read each service's state, address and releases."""
        return Statuses(services=list(map(self._status, SERVICES)))

    @read(route="/get-configuration", records="configurations")
    def get_configuration(self, service: Deployed) -> Configurations:
        """Read a service's settings, their revision and their history."""
        daily = self.daily
        values = daily.redactor.json(daily.settings(service))
        settings = [
            Value(name=name, value=values.get(name), meaning=each.meaning, takes=each.takes or None)
            for name, each in SETTINGS[service].items()
        ]
        configuration = Configuration(
            id=daily.new_id("config"),
            service=service,
            revision=daily.revision(service),
            settings=settings,
            history=daily.edits[service],
        )
        return Configurations(configurations=[configuration])

    @read(route="/get-connections", records="connections")
    def get_connections(self) -> Connections:
        """List the connections to the database, and the tables that they lock."""
        daily = self.daily
        with _refusing_if_database_is_down():
            sessions = daily.database.sessions()
        shown = [daily.redactor.json(dict(session)) for session in sessions]
        return Connections(
            connections=[Connection(**each, id=daily.new_id("conn")) for each in shown]
        )

    @write(records="actions")
    def restart(self, service: Service) -> Actions:
        """Stop a service and start it again. Restarting db ends every connection."""
        cut_off: list[Service] = []
        if service == "db" and self.daily.health("db") == "running":
            with suppress(psycopg.OperationalError):
                cut_off = _services_of(self.daily.database.sessions())
        self.daily.restart(service)
        message = f"Restarted {service}, which is {self._health_now(service)}."
        return self._done(kind="restart", message=message, services=[service, *cut_off])

    @write(route="/set-configuration", records="actions")
    def set_configuration(
        self, service: Deployed, name: SettingText, value: SettingText, expected_revision: Revision
    ) -> Actions:
        """Change one setting. Most apply only at the service's next restart."""
        daily = self.daily
        check_value(service, name, value, [daily.port("api"), daily.port("reports")])
        if expected_revision != (revision := daily.revision(service)):
            raise BadInput(
                "stale_revision", f"The configuration of {service} is at revision {revision}."
            )
        daily.configure(service, name, value, "agent")
        message = f"Set {name} of {service} to {value}, as revision {revision + 1}."
        return self._done(
            kind="configure", message=message, services=[service], setting=(name, value)
        )

    @write(route="/roll-back", records="actions")
    def roll_back(self, service: Deployed, version: Version) -> Actions:
        """Put an older release of a service back, and restart it. Settings stay."""
        daily = self.daily
        versions = [release.version for release in daily.releases[service]]
        older = versions[: versions.index(daily.current[service])]
        if version not in older:
            choice = f"Older releases are {', '.join(older)}." if older else "It has none older."
            raise BadInput("invalid_target", f"{service} runs {daily.current[service]}. {choice}")
        daily.install(service, version)
        daily.restart(service)
        message = f"Rolled {service} back to {version}. It is {self._health_now(service)}."
        return self._done(kind="roll_back", message=message, services=[service])

    @write(route="/end-connections", records="actions")
    def end_connections(self, pids: Pids) -> Actions:
        """End database connections, which abandons their transactions."""
        database = self.daily.database
        with _refusing_if_database_is_down():
            chosen = [each for each in database.sessions() if each.pid in pids]
            if not chosen:
                raise BadInput("invalid_target", "No connection has any of those pids.")
            database.end([each.pid for each in chosen])
        whose = ", ".join(dict.fromkeys(each.application for each in chosen))
        message = f"Ended {counted(len(chosen), 'connection')} of {whose}."
        return self._done(kind="end_connections", message=message, services=_services_of(chosen))

    def _status(self, service: Service) -> Status:
        daily, scheme = self.daily, "postgresql" if service == "db" else "http"
        return Status(
            id=daily.new_id("status"),
            service=service,
            state=daily.health(service),
            address=f"{scheme}://127.0.0.1:{daily.port(service)}",
            release=daily.current.get(service),
            releases=daily.releases.get(service, []),
        )

    def _health_now(self, service: Service) -> str:
        return f"now {self.daily.health(service).replace('_', ' ')}"

    def _done(self, **action: object) -> Actions:
        return Actions(
            actions=[Action.model_validate({"id": self.daily.new_id("action"), **action})]
        )


def tools(trial: Trial) -> list[Tool]:
    """Return the tools. Each finds the trial's stack, or starts it, only when it is called."""
    return [
        replace(tool, handler=functools.partial(_handle, trial, tool))
        for tool in declared_tools(LiveTools, camel_case=True)
    ]


def lost_stack() -> HarnessFault:
    return HarnessFault("stack_failed", "The trial's stack ended with the process that ran it.")


def _handle(trial: Trial, tool: Tool, arguments: Model) -> Model | Changed:
    """Run a tool under its incident's lock, since even a read may use the stack."""
    state = State.model_validate(trial.state)
    with _incident_of(trial, state).in_use() as daily:
        reply: Model = invoke(tool, arguments, LiveTools(daily))
    done = reply.actions if isinstance(reply, Actions) else []
    after = State(stack=state.stack, used=True, actions=(*state.actions, *done))
    return reply if after == state else Changed(reply, after)


def _incident_of(trial: Trial, state: State) -> Incident:
    """Find the trial's stack. A person's is started here, by the process that serves its tools."""
    if incident := find_incident(state.stack):
        return incident
    if state.used:
        raise lost_stack()
    if not trial.settings.local_execution:
        raise HarnessFault(
            "stack_failed", "With AGENTLAB_LOCAL_EXECUTION=0, this lab starts no stack."
        )
    with _starting:  # The first calls may overlap, and must start one stack between them.
        case, seed = trial.snapshot.case, trial.snapshot.seed
        return find_incident(state.stack) or open_incident(state.stack, case, seed, trial.settings)


@contextmanager
def _refusing_if_database_is_down() -> Iterator[None]:
    """Refuse the call if the database is down. That may be the outage, and is no harness fault."""
    try:
        yield
    except psycopg.OperationalError:
        raise BadInput("unavailable", "The database does not answer.") from None


def _whole(record: Json) -> LogLine:
    """More of a traceback may yet arrive, and one ID must never have two contents."""
    more = record["message"].count("\n")
    return LogLine.model_validate(record | {"id": record["id"] + f".{more}" * bool(more)})


def _services_of(sessions: Iterable[Session]) -> list[Service]:
    applications = {session.application for session in sessions}
    return [service for service in SERVICES if service in applications]
