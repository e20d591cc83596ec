"""Wait for a project's containers to be ready, and say why one is not."""

import time
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.process.services import after_printing, pause
from agentlab.stacks.containers.ownership import Containers
from agentlab.stacks.docker_engine import last_output
from agentlab.stacks.observe import observe
from agentlab.stacks.spec import Service, Spec

_LINES_READ = 20


@dataclass(frozen=True)
class Readiness:
    containers: Containers
    spec: Spec
    file: Path

    def await_job(self, job: str, seconds: float, cancel: Event) -> None:
        deadline = time.monotonic() + seconds
        while (container := self.containers.verified(job))["State"]["Status"] != "exited":
            if time.monotonic() > deadline:
                raise self._failed(job, container, f"had not finished after {seconds:g} s")
            pause(0.1, cancel)
        if container["State"]["ExitCode"]:
            raise self._exited(job, container)

    def await_service(self, service: str, cancel: Event) -> None:
        seconds = self.spec.services.get(service, Service()).start_seconds
        deadline = time.monotonic() + seconds
        while True:
            container = self.containers.verified(service)
            state = container["State"]
            health = (state.get("Health") or {}).get("Status", "healthy")
            if state["Status"] == "running" and health == "healthy":
                return
            if state["Status"] == "exited":
                raise self._exited(service, container)
            if time.monotonic() > deadline:
                raise self._unready(service, container)
            pause(0.1, cancel)

    def await_answer(self, url: str, bearer: str | None, port: int, cancel: Event) -> None:
        """Wait for the entry service to answer. With no health check, it runs before it serves."""
        entry, path = self.spec.entry, self.spec.watched.path
        seconds = self.spec.services[entry].start_seconds
        deadline = time.monotonic() + seconds
        while True:
            seen = observe("ready", url, path, bearer=bearer, seconds=2, redactor=Redactor(()))
            late = time.monotonic() > deadline
            # An application that answers badly is for the probes to report.
            if seen.response and (seen.response.status < 500 or late):
                return
            for service in self.spec.services:
                self.await_service(service, cancel)
            if late:
                container = self.containers.verified(entry)
                if container["RestartCount"]:
                    raise self._unready(entry, container)
                raise self._failed(
                    entry,
                    container,
                    f"did not answer on port {port} of its container in {seconds:g} s",
                    "Have it listen on 0.0.0.0, not 127.0.0.1, at its port in `docker.ports`.",
                )
            pause(0.1, cancel)

    def troubles(self) -> list[HarnessFault]:
        """Return an error for each container that has crashed or fails its health check."""
        found = []
        for service in self.containers.made:
            container = self.containers.verified(service)
            state = container["State"]
            if state["Status"] == "exited":
                found += [self._exited(service, container)] if state["ExitCode"] else []
            elif state["Restarting"] or (state.get("Health") or {}).get("Status") == "unhealthy":
                found.append(self._unready(service, container))
        return found

    def _exited(self, service: str, container: Json) -> HarnessFault:
        code = container["State"]["ExitCode"]
        advice = "" if code else "If it is meant to run once, name it only in `docker.jobs`."
        return self._failed(service, container, f"exited with status {code}", advice)

    def _unready(self, service: str, container: Json) -> HarnessFault:
        if container["RestartCount"]:
            return self._failed(service, container, "keeps exiting and being started again")
        if checks := (container["State"].get("Health") or {}).get("Log"):
            what = f"The service {service} is not healthy: its health check failed"
            return HarnessFault(
                "stack_failed",
                after_printing(what, checks[-1]["Output"]),
                f"Check its `healthcheck` in {self.file}, or raise its `start_seconds`.",
            )
        advice = "Shorten its health check's `interval`, or raise its `start_seconds`."
        return self._failed(service, container, "was not ready in time", advice)

    def _failed(self, service: str, container: Json, how: str, advice: str = "") -> HarnessFault:
        printed = last_output(f"read the log of {service}", container["Id"], _LINES_READ)
        return HarnessFault(
            "stack_failed",
            after_printing(f"The service {service} {how}", printed),
            advice or f"Check that service in {self.file}.",
        )
