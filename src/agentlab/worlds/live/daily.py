"""Start a Daily stack, and inspect and change its services and its database."""

import json
import logging
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import Literal, get_args

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from agentlab.core.captures import HttpObservation, LogLine
from agentlab.core.files import replace_file
from agentlab.core.instants import now
from agentlab.core.models import Model
from agentlab.core.redaction import Redactor
from agentlab.core.settings import Settings
from agentlab.process.services import pause
from agentlab.stacks import spec
from agentlab.stacks.choice import stack_path
from agentlab.stacks.cleanup_on_exit import owned_until_exit
from agentlab.stacks.observe import observe
from agentlab.stacks.processes import ProcessRuntime
from agentlab.stacks.runtime import Line
from agentlab.store.postgres import programs
from agentlab.worlds.live.setup import REPLICAS, SETTINGS, Deployed, Service

Rows = dict[str, set[str]]
"""The rows of each table, as text."""

_OWN_APPLICATION = "console"
# `log_min_messages` keeps the lab's own failed queries out of the log that the agent reads.
_OPTIONS = "-c lock_timeout=1s -c TimeZone=UTC -c DateStyle=ISO -c log_min_messages=log"
_TABLES = ("articles", "banners", "sessions", "visits")
_SESSIONS = """
    SELECT pid, application_name AS application, usename AS "user", state,
        left(query, 500) AS query,
        extract(epoch FROM now() - xact_start)::int AS transaction_seconds,
        ARRAY(
            SELECT relation::regclass::text FROM pg_locks
            WHERE pid = session.pid AND granted AND mode = 'AccessExclusiveLock'
                AND relation IS NOT NULL
        ) AS locked_tables
    FROM pg_stat_activity AS session
    WHERE backend_type = 'client backend' AND usename IS NOT NULL AND application_name <> %s
    ORDER BY backend_start
"""
# Rows that are not in the sample data, so that reloading the sample data loses them.
_USER_DATA = """
    INSERT INTO banners VALUES ('Café talks resume on Sunday');
    INSERT INTO sessions VALUES (md5(random()::text), 'another-reader');
    INSERT INTO visits
    SELECT 'another-reader', now() - day * interval '1 day' FROM generate_series(1, 30) AS day
"""


class Session(Model):
    pid: int
    application: str
    user: str
    state: str | None
    query: str
    transaction_seconds: int | None
    locked_tables: list[str]


@dataclass(frozen=True)
class Database:
    """Daily's database, as its owner. Methods raise `psycopg.OperationalError` while it is down."""

    url: str = field(repr=False)

    def add_user_data(self) -> None:
        with self._connect() as owner:
            owner.execute(_USER_DATA)

    def rows(self) -> Rows:
        with self._connect() as owner:
            return {table: _rows_of(owner, table) for table in _TABLES}

    def sessions(self) -> list[Session]:
        with self._connect() as owner, owner.cursor(row_factory=class_row(Session)) as cursor:
            return cursor.execute(_SESSIONS, [_OWN_APPLICATION]).fetchall()

    def end(self, pids: list[int]) -> None:
        with self._connect() as owner:
            ending = "SELECT pg_terminate_backend(pid, 5000) FROM unnest(%s::int[]) AS pid"
            owner.execute(ending, [pids])

    @contextmanager
    def locked(self, table: str) -> Iterator[None]:
        """Lock a table, as an open transaction that someone left in `psql` would."""
        session = self._connect("psql")
        try:
            session.execute("BEGIN")
            session.execute(sql.SQL("LOCK TABLE {}").format(sql.Identifier(table)))
            yield
        finally:
            session.close()

    def _connect(self, application: str = _OWN_APPLICATION) -> psycopg.Connection:
        return psycopg.connect(
            self.url,
            autocommit=True,
            application_name=application,
            connect_timeout=10,
            options=_OPTIONS,
            sslmode="disable",
        )


def _rows_of(owner: psycopg.Connection, table: str) -> set[str]:
    try:
        found = owner.execute(sql.SQL("SELECT t::text FROM {} t").format(sql.Identifier(table)))
    except psycopg.errors.UndefinedTable:
        return set()
    return {text for (text,) in found}


SERVICES: tuple[Service, ...] = get_args(Service)
START_SECONDS = 15

log = logging.getLogger(__name__)

Health = Literal["running", "starting", "crash_looping", "paused", "stopped"]
Actor = Literal["colleague", "agent"]


class Edit(Model):
    revision: int
    at: str
    actor: Actor
    name: str
    before: str | None
    after: str | None


class Release(Model):
    version: str
    notes: str
    deployed_at: str


class Daily:
    """A running Daily. It starts when it is constructed, and stops when `held` closes."""

    def __init__(self, held: ExitStack, settings: Settings, cancel: Event, release: str) -> None:
        self.stack, self.cancel = _with_reports(spec.load_stack(stack_path(None))), cancel
        known = self.stack.make_secrets()
        self.redactor = Redactor(known.values())
        self.logs: list[LogLine] = []
        self.edits: dict[Deployed, list[Edit]] = {service: [] for service in SETTINGS}
        first = Release(version=release, notes="Routine release.", deployed_at=now())
        self.releases: dict[Service, list[Release]] = {service: [first] for service in SETTINGS}
        self.current: dict[Service, str] = dict.fromkeys(SETTINGS, release)
        self.left_down: set[Service] = set()
        """The services that the case, or their last restart, left not running."""
        self._builds: dict[str, str | None] = {}
        self._owned = held.enter_context(owned_until_exit(settings.home, secrets.token_hex(8)))
        self.runtime = ProcessRuntime(
            self.stack, known, self._owned, lambda: programs.obtain(settings.home, None, log.info)
        )
        held.callback(self.runtime.down)
        if sys.platform == "linux":
            held.enter_context(self.runtime.ports_reserved())
        self.runtime.up(self._log, cancel)
        owner = self.stack.spec.services["api"].env["OWNER_DATABASE_URL"]
        self.database = Database(self.runtime.fill(owner))

    def new_id(self, kind: str) -> str:
        return f"{kind}-{secrets.token_hex(5)}"

    def port(self, service: Service) -> str:
        return self.runtime.fill(f"${{port.{service}}}")

    def request(self, record_id: str, path: str, bearer: str | None) -> HttpObservation:
        return observe(
            record_id,
            self.runtime.url,
            path,
            bearer=bearer and self.runtime.fill(bearer),
            seconds=self.stack.spec.pace.deadline_seconds,
            redactor=self.redactor,
        )

    def health(self, service: Service) -> Health:
        if (state := self.runtime.state(service)) != "running":
            return "paused" if state == "paused" else "stopped"
        if self.runtime.is_ready(service):
            return "running"
        with suppress(FileNotFoundError):
            if json.loads(self._file(service, "supervisor.json").read_bytes())["lastStatus"]:
                return "crash_looping"
        return "starting"

    def ended_by_themselves(self) -> list[Service]:
        stopped = [each for each in SERVICES if self.runtime.state(each) == "stopped"]
        return [each for each in stopped if each not in self.left_down]

    def restart(self, service: Service) -> None:
        """Restart a service, and wait a limited time until it is up or has failed."""
        self.left_down.add(service)
        self.runtime.stop(service)
        self._file(service, "supervisor.json").unlink(missing_ok=True)
        if service != "db" and self.settings(service)[REPLICAS] == "0":
            return
        self.runtime.launch(service)
        deadline = time.monotonic() + START_SECONDS
        while (health := self.health(service)) == "starting" and time.monotonic() < deadline:
            pause(0.05, self.cancel)
        if health == "running":
            self.left_down.remove(service)

    def settings(self, service: Deployed) -> dict[str, str]:
        found: dict[str, str] = json.loads(self._file(service, "settings.json").read_bytes())
        return found

    def revision(self, service: Deployed) -> int:
        return len(self.edits[service]) + 1

    def configure(self, service: Deployed, name: str, value: str | None, actor: Actor) -> None:
        values = self.settings(service)
        before = values.pop(name, None)
        values |= {} if value is None else {name: value}
        replace_file(self._file(service, "settings.json"), json.dumps(values).encode())
        revision = self.revision(service) + 1
        edit = Edit(revision=revision, at=now(), actor=actor, name=name, before=before, after=value)
        self.edits[service].append(edit)
        if name == REPLICAS and value != before:
            self.restart(service)

    def publish(self, service: Deployed, version: str, notes: str, build: str | None) -> None:
        """Add a release and install it. One with no build has the code of the one before it."""
        if service == "api":
            self._builds[version] = build or self._builds.get(self.current[service])
        self.releases[service].append(Release(version=version, notes=notes, deployed_at=now()))
        self.install(service, version)

    def install(self, service: Deployed, version: str) -> None:
        """Choose the release that a service runs from its next restart."""
        self.current[service] = version
        if service == "api":
            replace_file(self._file(service, "build"), (self._builds.get(version) or "").encode())

    def _file(self, service: Service, name: str) -> Path:
        return self.runtime.folder(service) / name

    def _log(self, line: Line) -> None:
        self.logs.append(
            LogLine(
                id=self.new_id(f"log-{line.service}"),
                service=line.service,
                stream=line.stream,
                timestamp=line.timestamp,
                message=line.redacted(self.redactor),
            )
        )


def _with_reports(stack: spec.Stack) -> spec.Stack:
    """Extend the recorded Daily with a reports service on its database, and more settings."""
    api = stack.spec.services["api"]
    shared = {name: api.env[name] for name in ("DAILY_DATABASE_URL", "PYTHONDONTWRITEBYTECODE")}
    reports = spec.Service(
        command=("${python}", "${here}/reports.py"),
        needs=("api",),
        env={**shared, "PORT": "${port.reports}"},
    )
    services = {**stack.spec.services, "reports": reports}
    for name, known in SETTINGS.items():
        initial = {f"DAILY_{key}": each.initial for key, each in known.items() if each.initial}
        services[name] = _given(services[name], initial)
    return replace(stack, spec=stack.spec.model_copy(update={"services": services}))


def _given(service: spec.Service, variables: Mapping[str, str]) -> spec.Service:
    return service.model_copy(update={"env": {**service.env, **variables}})
