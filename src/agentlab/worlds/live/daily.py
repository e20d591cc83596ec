"""One running Daily, and what its operators can see of it and do to it."""

import json
import logging
import secrets
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Literal, get_args

from agentlab.core.captures import HttpObservation, LogLine
from agentlab.core.files import replace_file
from agentlab.core.instants import now
from agentlab.core.models import Model
from agentlab.core.redaction import Redactor
from agentlab.core.settings import Settings
from agentlab.stacks import spec
from agentlab.stacks.choice import stack_path
from agentlab.stacks.cleanup_on_exit import tethered
from agentlab.stacks.observe import observe
from agentlab.stacks.processes import ProcessRuntime
from agentlab.stacks.runtime import Line, pause
from agentlab.store.postgres import programs
from agentlab.worlds.live.database import Database
from agentlab.worlds.live.settings import REPLICAS, SETTINGS, Deployed, Service
from agentlab.worlds.live.setup import FIRST_RELEASE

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
    """It starts as it is made, and `held` ends it."""

    def __init__(self, held: ExitStack, settings: Settings, cancel: Event) -> None:
        self.stack, self.cancel = _with_reports(spec.load_stack(stack_path(None))), cancel
        known = self.stack.make_secrets()
        self.redactor = Redactor(known.values())
        self.logs: list[LogLine] = []
        self.edits: dict[Deployed, list[Edit]] = {service: [] for service in SETTINGS}
        first = Release(version=FIRST_RELEASE, notes="Routine release.", deployed_at=now())
        self.releases: dict[Service, list[Release]] = {service: [first] for service in SETTINGS}
        self.current: dict[Service, str] = dict.fromkeys(SETTINGS, FIRST_RELEASE)
        self.left_down: set[Service] = set()
        """Those that the case or their last restart left short of running."""
        self._builds: dict[str, str | None] = {}
        self._issued: Counter[str] = Counter()
        self._custody = held.enter_context(tethered(settings.home, secrets.token_hex(8)))
        self.runtime = ProcessRuntime(
            self.stack, known, self._custody, lambda: programs.obtain(settings.home, None, log.info)
        )
        held.callback(self.runtime.down)
        if sys.platform == "linux":
            held.enter_context(self.runtime.ports_reserved())
        self.runtime.up(self._log, cancel)
        owner = self.stack.spec.services["api"].env["OWNER_DATABASE_URL"]
        self.database = Database(self.runtime.fill(owner))

    def new_id(self, kind: str) -> str:
        self._issued[kind] += 1
        return f"{kind}-{self._issued[kind]:04d}"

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
        """Wait until it is up or has failed, but not for ever: an agent may have doomed it."""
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
        """A release with no build of its own has the code of the one before it."""
        if service == "api":
            self._builds[version] = build or self._builds.get(self.current[service])
        self.releases[service].append(Release(version=version, notes=notes, deployed_at=now()))
        self.install(service, version)

    def install(self, service: Deployed, version: str) -> None:
        """It runs from the next restart."""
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
    """Daily as it is recorded, with a bystander on its database and more that can be set."""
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
