"""The live world's tools that only look."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import psycopg
from pydantic import Field

from agentlab.core.captures import HttpObservation, LogLine
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.tools import WholeNumber
from agentlab.worlds.live.daily import SERVICES, Daily, Edit, Health, Release
from agentlab.worlds.live.database import Session
from agentlab.worlds.live.settings import SETTINGS, Deployed, Service


class Nothing(Model):
    pass


class Request(Model):
    path: Literal["/feed", "/readyz", "/healthz"] = "/feed"
    signed_in: bool = Field(default=True, description="Whether to send a reader's valid token.")


class Observations(Model):
    observations: list[HttpObservation]


class LogsQuery(Model):
    service: Service | None = None
    message_contains: str = Field(default="", max_length=200, description="In any letter case.")
    limit: WholeNumber = Field(default=40, ge=1, le=200)
    cursor: str | None = Field(default=None, description="A `nextCursor`, for the lines before.")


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


class OfService(Model):
    service: Deployed


class Value(Model):
    name: str
    value: str | None
    meaning: str
    takes: str | None
    """None if it cannot be set."""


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


def probe(daily: Daily, request: Request) -> Observations:
    bearer = daily.stack.spec.watched.bearer if request.signed_in else None
    return Observations(observations=[daily.request(daily.new_id("http"), request.path, bearer)])


def get_logs(daily: Daily, query: LogsQuery) -> Logs:
    daily.runtime.drain()
    lines = daily.logs[:]
    if query.cursor:
        ids = [line.id for line in lines]
        if query.cursor not in ids:
            raise BadInput("invalid_cursor", "That is not a `nextCursor` of this tool.")
        del lines[ids.index(query.cursor) :]
    wanted = query.message_contains.casefold()
    found = [
        line
        for line in lines
        if query.service in (None, line.service) and wanted in line.message.casefold()
    ]
    page = found[-query.limit :]
    return Logs(logs=page, next_cursor=page[0].id if len(found) > len(page) else None)


def get_status(daily: Daily, _: Nothing) -> Statuses:
    return Statuses(services=[_status(daily, service) for service in SERVICES])


def get_configuration(daily: Daily, query: OfService) -> Configurations:
    service = query.service
    values = daily.redactor.json(daily.settings(service))
    configuration = Configuration(
        id=daily.new_id("config"),
        service=service,
        revision=daily.revision(service),
        settings=[
            Value(name=name, value=values.get(name), meaning=each.meaning, takes=each.takes or None)
            for name, each in SETTINGS[service].items()
        ],
        history=daily.edits[service],
    )
    return Configurations(configurations=[configuration])


def get_connections(daily: Daily, _: Nothing) -> Connections:
    with if_the_database_answers():
        sessions = daily.database.sessions()
    shown = [{**daily.redactor.json(dict(each)), "id": daily.new_id("conn")} for each in sessions]
    return Connections(connections=[Connection(**each) for each in shown])


@contextmanager
def if_the_database_answers() -> Iterator[None]:
    """That it does not may be the very outage, and so is no fault of the lab's."""
    try:
        yield
    except psycopg.OperationalError:
        raise BadInput("unavailable", "The database does not answer.") from None


def _status(daily: Daily, service: Service) -> Status:
    scheme = "postgresql" if service == "db" else "http"
    return Status(
        id=daily.new_id("status"),
        service=service,
        state=daily.health(service),
        address=f"{scheme}://127.0.0.1:{daily.port(service)}",
        release=daily.current.get(service),
        releases=daily.releases.get(service, []),
    )
