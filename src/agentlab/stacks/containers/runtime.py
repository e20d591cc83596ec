"""The runtime that runs a stack's services as the containers of a Compose project."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from secrets import token_hex
from threading import Event
from typing import ClassVar

from docker.errors import NotFound

from agentlab.contracts.errors import BadInput, HarnessFault
from agentlab.contracts.instants import nanoseconds
from agentlab.contracts.models import Json
from agentlab.contracts.redaction import Redactor
from agentlab.stacks.containers.compose import Compose
from agentlab.stacks.containers.confinement import EDGE, claimed_names, confine
from agentlab.stacks.containers.engine import OWNER, asking, connect, owned_by
from agentlab.stacks.containers.isolation import check_isolation
from agentlab.stacks.containers.logs import Logs
from agentlab.stacks.custody import GRACE_SECONDS, Custody
from agentlab.stacks.observe import observe
from agentlab.stacks.placeholders import fill, values_of
from agentlab.stacks.processes import HOST, free_ports
from agentlab.stacks.runtime import OnLine, State, pause, service_failed
from agentlab.stacks.spec import Action, Service, Stack

_SERVICE = "com.docker.compose.service"
_NEVER = Event()


class DockerRuntime:
    actions: ClassVar[frozenset[Action]] = frozenset({"stop", "kill", "pause", "disconnect"})

    def __init__(
        self,
        stack: Stack,
        secrets: Mapping[str, str],
        custody: Custody,
        python_image: str,
        progress: Callable[[str], None],
    ) -> None:
        """`python_image` runs the isolation check, so that the stack's own images need nothing."""
        assert stack.spec.docker is not None
        self._spec, self._docker = stack.spec, stack.spec.docker
        self._file = stack.folder / self._docker.compose
        self._custody, self._python_image, self._progress = custody, python_image, progress
        self._project = f"agentlab-{self._spec.name.rstrip('-')}-{token_hex(6)}"
        self._port = free_ports([self._spec.entry])[self._spec.entry]
        self._values = values_of(self._docker.ports, secrets)
        self._values |= {"here": self._docker.here, "python": self._docker.python}
        self._client = connect()
        self._api = self._client.api
        self._made: dict[str, Json] = {}
        self._lasting: list[str] = []
        self._provenance: Json = {}
        self._logs: Logs | None = None

    def up(self, on_line: OnLine, cancel: Event) -> None:
        with asking("describe itself"):
            engine = self._client.info()
        self._custody.claim_project(self._project, engine["ID"])
        compose = Compose(self._project, self._file, self._custody, cancel)
        confined = self._confined(compose)
        self._refuse_clashes(confined)
        self._progress(f"  Compose is building and starting the project {self._project}")
        try:
            compose.up(confined, self._docker.start_seconds)
        except HarnessFault:
            # Compose says only that a dependency failed. The service itself says why.
            for service, container in self._containers().items():
                if container["State"]["Status"] == "exited" and container["State"]["ExitCode"]:
                    raise self._failed(service, container) from None
            raise
        self._made = self._containers()
        if absent := set(self._spec.services) - set(self._made):
            raise HarnessFault(
                "stack_failed",
                f"Compose made no container for {min(absent)}.",
                f"Take that service out of its profile in {self._file}.",
            )
        ids = {service: container["Id"] for service, container in self._made.items()}
        self._logs = Logs(self._api, ids, on_line)
        for service in self._spec.services:
            self._await_ready(service, cancel)
        self._provenance = {
            "runtime": "docker",
            "system": f"{engine['OSType']} {engine['Architecture']}",
            "engine": engine["ServerVersion"],
            "compose": compose.version,
            "isolation": self.check_isolation(),
            "containers": {name: self._origin(made) for name, made in self._made.items()},
        }
        self._await_answer(cancel)
        # In the order in which Compose started them, and without jobs that have done their work.
        by_start = sorted(
            self._made, key=lambda name: nanoseconds(self._made[name]["State"]["StartedAt"])
        )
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
        with asking(f"stop {service}"):
            self._api.stop(self._verified(service)["Id"], timeout=GRACE_SECONDS)

    def start(self, service: str) -> None:
        with asking(f"start {service}"):
            self._api.start(self._verified(service)["Id"])
        self._await_ready(service, _NEVER)

    def kill(self, service: str) -> None:
        with asking(f"kill {service}"):
            self._api.kill(self._verified(service)["Id"])

    def pause(self, service: str) -> None:
        with asking(f"pause {service}"):
            self._api.pause(self._verified(service)["Id"])

    def resume(self, service: str) -> None:
        with asking(f"resume {service}"):
            if (container := self._verified(service))["State"]["Paused"]:
                self._api.unpause(container["Id"])

    def disconnect(self, service: str) -> None:
        with asking(f"disconnect {service}"):
            container = self._verified(service)
            for link in self._inner_links(self._made[service]).values():
                self._api.disconnect_container_from_network(container["Id"], link["NetworkID"])

    def connect(self, service: str) -> None:
        with asking(f"connect {service}"):
            container = self._verified(service)
            for link in self._lost_links(service, container):
                self._api.connect_container_to_network(
                    container["Id"],
                    link["NetworkID"],
                    aliases=link["Aliases"],
                    ipv4_address=(link["IPAMConfig"] or {}).get("IPv4Address"),
                )

    def state(self, service: str) -> State:
        container = self._verified(service)
        if container["State"]["Status"] == "paused":
            return "paused"
        if container["State"]["Status"] != "running":
            return "stopped"
        return "disconnected" if self._lost_links(service, container) else "running"

    def run(self, service: str, command: Sequence[str], seconds: float) -> tuple[int | None, str]:
        """Docker cannot end an `exec`, so one that runs out of time ends with its container."""
        output: Future[bytes] = Future()

        def attend(execution: str) -> None:
            try:
                output.set_result(self._api.exec_start(execution))
            except Exception as error:
                output.set_exception(error)

        with asking(f"run a command in {service}"):
            words = [self.fill(word) for word in command]
            execution = self._api.exec_create(self._verified(service)["Id"], words)["Id"]
            threading.Thread(target=attend, args=[execution], daemon=True).start()
            with suppress(TimeoutError):
                text = output.result(seconds).decode(errors="replace")
                return self._api.exec_inspect(execution)["ExitCode"], text
        return None, ""

    def identities(self) -> dict[str, str | None]:
        found: dict[str, str | None] = dict.fromkeys(self._lasting)
        for service in found:
            with suppress(_NotOurs):
                container = self._verified(service)
                if container["State"]["Status"] in ("running", "paused"):
                    found[service] = f"{container['Id'][:12]} {container['State']['StartedAt']}"
        return found

    def check_isolation(self) -> str:
        containers = {service: self._verified(service) for service in self._made}
        return check_isolation(
            self._client, self._project, self._python_image, containers, self._spec.entry
        )

    def drain(self) -> None:
        if self._logs:
            self._logs.drain()

    def describe(self) -> Json:
        return self._provenance

    def down(self) -> None:
        if self._logs:
            self._logs.close()
        self._client.close()
        self._custody.release()

    def _confined(self, compose: Compose) -> Json:
        resolved = compose.resolve({key: self.fill(text) for key, text in self._docker.env.items()})
        if absent := set(self._spec.services) - set(resolved.get("services") or ()):
            raise BadInput(
                "invalid_stack",
                f"{self._file.name} has no service `{min(absent)}`.",
                "Give each service the same name there and in the stack file.",
            )
        entry = self._spec.entry
        publish = f"{HOST}:{self._port}:{self._docker.ports[entry]}"
        return confine(resolved, self._project, entry=entry, publish=publish)

    def _refuse_clashes(self, confined: Json) -> None:
        with asking("list what it has"):
            listed = self._api.containers(all=True)
            taken = {
                *(("container", name.lstrip("/")) for each in listed for name in each["Names"]),
                *(("network", each["Name"]) for each in self._api.networks()),
                *(("volume", each["Name"]) for each in self._api.volumes()["Volumes"] or ()),
            }
        for kind, name in claimed_names(confined):
            if (kind, name) in taken:
                raise BadInput(
                    "name_taken",
                    f"A {kind} named {name} exists already. It is not this stack's, "
                    "and was left alone.",
                    f"Take that fixed name out of {self._file}, or remove the {kind} yourself.",
                )

    def _containers(self) -> dict[str, Json]:
        with asking("list the stack's containers"):
            listed = self._api.containers(all=True, filters=owned_by(self._project))
            return {
                each["Labels"][_SERVICE]: self._api.inspect_container(each["Id"]) for each in listed
            }

    def _verified(self, service: str) -> Json:
        """The container as it is now, if it is still the very one that the lab made."""
        made = self._made[service]
        with asking(f"inspect {service}"):
            try:
                found: Json = self._api.inspect_container(made["Name"].lstrip("/"))
            except NotFound:
                raise _NotOurs(service, "is gone") from None
        if (found["Config"]["Labels"] or {}).get(OWNER) != self._project:
            raise _NotOurs(service, "lacks the lab's label, and was left alone")
        if (found["Id"], found["Image"]) != (made["Id"], made["Image"]):
            raise _NotOurs(service, "is not the one that the lab started from its image")
        return found

    def _inner_links(self, container: Json) -> dict[str, Json]:
        links = container["NetworkSettings"]["Networks"]
        return {name: link for name, link in links.items() if name != f"{self._project}_{EDGE}"}

    def _lost_links(self, service: str, container: Json) -> list[Json]:
        kept = self._inner_links(container)
        links = self._inner_links(self._made[service])
        return [link for name, link in links.items() if name not in kept]

    def _await_ready(self, service: str, cancel: Event) -> None:
        seconds = self._spec.services.get(service, Service()).start_seconds
        deadline = time.monotonic() + seconds
        while True:
            container = self._verified(service)
            state = container["State"]
            health = (state.get("Health") or {}).get("Status", "healthy")
            if state["Status"] == "running" and health == "healthy":
                return
            if state["Status"] == "exited":
                raise self._failed(service, container)
            if time.monotonic() > deadline:
                raise self._failed(service, container, f"was not healthy after {seconds:g} s")
            pause(0.1, cancel)

    def _await_answer(self, cancel: Event) -> None:
        """A container with no health check runs well before it serves."""
        entry, watched = self._spec.entry, self._spec.watched
        seconds = self._spec.services[entry].start_seconds
        deadline = time.monotonic() + seconds
        bearer = watched.bearer and self.fill(watched.bearer)
        while True:
            seen = observe(
                "ready", self.url, watched.path, bearer=bearer, seconds=2, redactor=Redactor(())
            )
            late = time.monotonic() > deadline
            # An application that answers badly is for the probes to report.
            if seen.response and (seen.response.status < 500 or late):
                return
            for service in self._spec.services:
                self._await_ready(service, cancel)
            if late:
                port = self._docker.ports[entry]
                how = f"did not answer on port {port} of its container in {seconds:g} s"
                raise self._failed(entry, self._verified(entry), how)
            pause(0.1, cancel)

    def _origin(self, container: Json) -> Json:
        with asking("inspect an image"):
            digests = self._client.images.get(container["Image"]).attrs.get("RepoDigests") or ()
        return {
            "id": container["Id"],
            "startedAt": container["State"]["StartedAt"],
            "image": container["Image"],
            # What comes before the @ may name a private registry's host.
            "digests": sorted({digest.partition("@")[2] for digest in digests}),
        }

    def _failed(self, service: str, container: Json, how: str = "") -> HarnessFault:
        with asking(f"read the log of {service}"):
            lines = self._api.logs(container["Id"], tail=3).decode(errors="replace").splitlines()
        how = how or f"exited with status {container['State']['ExitCode']}"
        return service_failed(f"The service {service} {how}", lines, self._file)


class _NotOurs(HarnessFault):
    def __init__(self, service: str, why: str) -> None:
        super().__init__(
            "not_owned", f"The container of {service} {why}.", "Start the stack afresh."
        )
