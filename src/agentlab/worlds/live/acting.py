"""The live world's tools that change something."""

from collections.abc import Iterable
from contextlib import suppress

import psycopg
from pydantic import ConfigDict, Field

from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.phrases import counted
from agentlab.core.tools import WholeNumber
from agentlab.worlds.live.daily import SERVICES, Daily
from agentlab.worlds.live.database import Session
from agentlab.worlds.live.reading import if_the_database_answers
from agentlab.worlds.live.settings import Deployed, Service, check_value
from agentlab.worlds.live.state import Action


class Restart(Model):
    service: Service


class Assignment(Model):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    service: Deployed
    name: str = Field(max_length=100)
    value: str = Field(max_length=100)
    expected_revision: WholeNumber = Field(description="As get_configuration last gave it.")


class Rollback(Model):
    service: Deployed
    version: str = Field(max_length=100, description="A release older than the current one.")


class Ending(Model):
    pids: list[WholeNumber] = Field(min_length=1, max_length=100)


class Actions(Model):
    actions: list[Action]


def restart(daily: Daily, order: Restart) -> Actions:
    cut_off: list[Service] = []
    if order.service == "db" and daily.health("db") == "running":
        with suppress(psycopg.OperationalError):
            cut_off = _services_of(daily.database.sessions())
    daily.restart(order.service)
    message = f"Restarted {order.service}, which is {_now(daily, order.service)}."
    return _done(daily, kind="restart", message=message, services=[order.service, *cut_off])


def set_configuration(daily: Daily, order: Assignment) -> Actions:
    service, name, value = order.service, order.name, order.value
    check_value(service, name, value, [daily.port("api"), daily.port("reports")])
    if order.expected_revision != (revision := daily.revision(service)):
        raise BadInput(
            "stale_revision", f"The configuration of {service} is at revision {revision}."
        )
    daily.configure(service, name, value, "agent")
    message = f"Set {name} of {service} to {value}, as revision {revision + 1}."
    return _done(
        daily, kind="configure", message=message, services=[service], setting=(name, value)
    )


def roll_back(daily: Daily, order: Rollback) -> Actions:
    service = order.service
    versions = [release.version for release in daily.releases[service]]
    older = versions[: versions.index(daily.current[service])]
    if order.version not in older:
        choice = f"Older releases are {', '.join(older)}." if older else "It has none older."
        raise BadInput("invalid_target", f"{service} runs {daily.current[service]}. {choice}")
    daily.install(service, order.version)
    daily.restart(service)
    message = f"Rolled {service} back to {order.version}. It is {_now(daily, service)}."
    return _done(daily, kind="roll_back", message=message, services=[service])


def end_connections(daily: Daily, order: Ending) -> Actions:
    with if_the_database_answers():
        chosen = [each for each in daily.database.sessions() if each.pid in order.pids]
        if not chosen:
            raise BadInput("invalid_target", "No connection has any of those pids.")
        daily.database.end([each.pid for each in chosen])
    whose = ", ".join(dict.fromkeys(each.application for each in chosen))
    message = f"Ended {counted(len(chosen), 'connection')} of {whose}."
    return _done(daily, kind="end_connections", message=message, services=_services_of(chosen))


def _services_of(sessions: Iterable[Session]) -> list[Service]:
    applications = {session.application for session in sessions}
    return [service for service in SERVICES if service in applications]


def _now(daily: Daily, service: Service) -> str:
    return f"now {daily.health(service).replace('_', ' ')}"


def _done(daily: Daily, **action: object) -> Actions:
    return Actions(actions=[Action.model_validate({"id": daily.new_id("action"), **action})])
