"""The runtime that runs a stack's services as the containers of a Compose project."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from secrets import token_hex
from threading import Event
from typing import ClassVar

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.instants import nanoseconds
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.process.services import HOST, free_ports
from agentlab.stacks.containers.compose import Compose
from agentlab.stacks.containers.confinement import confine
from agentlab.stacks.containers.isolation import check_isolation
from agentlab.stacks.containers.logs import Logs
from agentlab.stacks.containers.ownership import Containers, NotOurs, refuse_clashes
from agentlab.stacks.containers.readiness import Readiness
from agentlab.stacks.docker_engine import docker, engine_info, execute
from agentlab.stacks.owned_resources import GRACE_SECONDS, OwnedResources
from agentlab.stacks.runtime import OnLine, State
from agentlab.stacks.spec import Action, Stack, fill, values_of

_NEVER = Event()


class DockerRuntime:
    actions: ClassVar[frozenset[Action]] = frozenset({"stop", "kill", "pause", "disconnect"})

    def __init__(
        self,
        stack: Stack,
        secrets: Mapping[str, str],
        owned: OwnedResources,
        python_image: str,
        progress: Callable[[str], None],
    ) -> None:
        """Check that the engine answers, and start nothing yet.

        `python_image` runs the isolation check, so that the stack's own images need nothing.
        """
        assert stack.spec.docker is not None
        self._spec, self._docker = stack.spec, stack.spec.docker
        self._file = stack.folder / self._docker.compose
        self._owned, self._python_image, self._progress = owned, python_image, progress
        self._project = f"agentlab-{self._spec.name.rstrip('-')}-{token_hex(6)}"
        self._port = free_ports([self._spec.entry])[self._spec.entry]
        self._values = values_of(self._docker.ports, secrets)
        self._values |= {"here": self._docker.here, "python": self._docker.python}
        self._engine = engine_info()
        self._containers = Containers(self._project)
        self._verified = self._containers.verified
        self._readiness = Readiness(self._containers, self._spec, self._file)
        self._named = {*self._spec.services, *self._docker.jobs}
        self._redactor = Redactor(secrets.values())
        self._lasting: list[str] = []
        self._provenance: Json = {}
        self._logs: Logs | None = None

    def up(self, on_line: OnLine, cancel: Event) -> None:
        engine = self._engine
        self._owned.claim_project(self._project, engine["ID"])
        variables = {key: self.fill(text) for key, text in self._docker.env.items()}
        compose = Compose(self._project, self._file, variables, self._owned, cancel)
        confined = self._confined(compose)
        refuse_clashes(confined, self._file)
        self._progress(f"  Compose is building and starting the project {self._project}")
        self._start_all(compose, confined)
        made = self._containers.made
        self._logs = Logs({name: each["Id"] for name, each in made.items()}, on_line)
        self._await_all(cancel)
        self._provenance = {
            "runtime": "docker",
            "system": f"{engine['OSType']} {engine['Architecture']}",
            "engine": engine["ServerVersion"],
            "compose": compose.version,
            "isolation": self.check_isolation(),
            "containers": {name: self._containers.origin(name) for name in made},
        }
        # The stack file does not name these services, so the stack may well do without them.
        for trouble in self._readiness.troubles():
            self._progress(f"  warning: {self._redactor.text(trouble.message)}")
        # In the order in which Compose started them, and without jobs that have done their work.
        by_start = sorted(made, key=lambda name: nanoseconds(made[name]["State"]["StartedAt"]))
        self._lasting = [
            name
            for name in by_start
            if name in self._spec.services or self.state(name) == "running"
        ]

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self._port}"

    def fill(self, template: str) -> str:
        return fill(template, self._values)

    def stop(self, service: str) -> None:
        self._apply("stop", service, "-t", str(GRACE_SECONDS))

    def start(self, service: str) -> None:
        self._apply("start", service)
        self._readiness.await_service(service, _NEVER)

    def kill(self, service: str) -> None:
        self._apply("kill", service)

    def pause(self, service: str) -> None:
        self._apply("pause", service)

    def resume(self, service: str) -> None:
        if (container := self._verified(service))["State"]["Paused"]:
            docker(f"resume {service}", "unpause", container["Id"])

    def disconnect(self, service: str) -> None:
        container = self._verified(service)["Id"]
        for link in self._containers.inner_links(service).values():
            docker(f"disconnect {service}", "network", "disconnect", link["NetworkID"], container)

    def connect(self, service: str) -> None:
        container = self._verified(service)
        for link in self._containers.lost_links(service, container):
            options = [f"--alias={alias}" for alias in link["Aliases"] or ()]
            if address := (link["IPAMConfig"] or {}).get("IPv4Address"):
                options.append(f"--ip={address}")
            ids = (link["NetworkID"], container["Id"])
            docker(f"connect {service}", "network", "connect", *options, *ids)

    def state(self, service: str) -> State:
        container = self._verified(service)
        if container["State"]["Status"] == "paused":
            return "paused"
        if container["State"]["Status"] != "running":
            return "stopped"
        return "disconnected" if self._containers.lost_links(service, container) else "running"

    def run(self, service: str, command: Sequence[str], seconds: float) -> tuple[int | None, str]:
        words = [self.fill(word) for word in command]
        return execute(f"run a command in {service}", self._verified(service)["Id"], words, seconds)

    def identities(self) -> dict[str, str | None]:
        found: dict[str, str | None] = dict.fromkeys(self._lasting)
        for service in found:
            with suppress(NotOurs):
                container = self._verified(service)
                if container["State"]["Status"] in ("running", "paused"):
                    found[service] = f"{container['Id'][:12]} {container['State']['StartedAt']}"
        return found

    def check_isolation(self) -> str:
        containers = {service: self._verified(service) for service in self._containers.made}
        return check_isolation(self._project, self._python_image, containers, self._spec.entry)

    def drain(self) -> None:
        if self._logs:
            self._logs.drain()

    def describe(self) -> Json:
        return self._provenance

    def down(self) -> None:
        if self._logs:
            self._logs.close()
        self._owned.release()

    def _apply(self, verb: str, service: str, *options: str) -> None:
        docker(f"{verb} {service}", verb, *options, self._verified(service)["Id"])

    def _confined(self, compose: Compose) -> Json:
        resolved = compose.resolve(self._progress)
        if absent := self._named - set(resolved.get("services") or ()):
            raise BadInput(
                "invalid_stack",
                f"{self._file.name} has no service `{min(absent)}`.",
                "Give each service the same name there and in the stack file, and no profile.",
            )
        entry = self._spec.entry
        publish = f"{HOST}:{self._port}:{self._docker.ports[entry]}"
        return confine(resolved, self._project, entry=entry, publish=publish)

    def _start_all(self, compose: Compose, confined: Json) -> None:
        try:
            compose.up(confined, self._docker.start_seconds)
        except HarnessFault as failure:
            # Compose says only that a dependency failed. The service itself says why.
            self._containers.adopt()
            raise next(iter(self._readiness.troubles()), failure) from None
        self._containers.adopt()
        if absent := self._named - set(self._containers.made):
            raise HarnessFault(
                "stack_failed",
                f"Compose made no container for {min(absent)}.",
                f"Take that service out of its profile in {self._file}.",
            )

    def _await_all(self, cancel: Event) -> None:
        for job in self._docker.jobs:
            self._readiness.await_job(job, self._docker.start_seconds, cancel)
        for service in self._spec.services:
            self._readiness.await_service(service, cancel)
        bearer, port = self._spec.watched.bearer, self._docker.ports[self._spec.entry]
        self._readiness.await_answer(self.url, bearer and self.fill(bearer), port, cancel)
