"""Tell one project's containers from all else on the engine, before any of them is touched."""

from pathlib import Path

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Json
from agentlab.stacks.containers.confinement import EDGE, claimed_names
from agentlab.stacks.docker_engine import OWNER, START_AFRESH, NotFound, inspect, list_names

_SERVICE = "com.docker.compose.service"


class NotOurs(HarnessFault):
    def __init__(self, service: str, why: str) -> None:
        super().__init__("not_owned", f"The container of {service} {why}.", START_AFRESH)


class Containers:
    """A project's containers. `made` holds each service's, as it was when Compose started it."""

    def __init__(self, project: str) -> None:
        self._project = project
        self.made: dict[str, Json] = {}

    def adopt(self) -> None:
        """Record the containers that carry the project's label now."""
        what = "list the stack's containers"
        found = inspect(what, "container", list_names(what, "container", self._project))
        self.made = {each["Config"]["Labels"][_SERVICE]: each for each in found}

    def verified(self, service: str) -> Json:
        """Inspect a service's container, and raise unless it is the one that the lab made."""
        made = self.made[service]
        try:
            [found] = inspect(f"inspect {service}", "container", [made["Name"].lstrip("/")])
        except NotFound:
            raise NotOurs(service, "is gone") from None
        if (found["Config"]["Labels"] or {}).get(OWNER) != self._project:
            raise NotOurs(service, "lacks the lab's label, and was left alone")
        if (found["Id"], found["Image"]) != (made["Id"], made["Image"]):
            raise NotOurs(service, "is not the one that the lab started from its image")
        return found

    def inner_links(self, service: str) -> dict[str, Json]:
        """Return the networks on which a service was set up to reach the others."""
        links = self.made[service]["NetworkSettings"]["Networks"]
        return {name: link for name, link in links.items() if name != f"{self._project}_{EDGE}"}

    def lost_links(self, service: str, container: Json) -> list[Json]:
        kept = container["NetworkSettings"]["Networks"]
        return [link for name, link in self.inner_links(service).items() if name not in kept]

    def origin(self, service: str) -> Json:
        container = self.made[service]
        [image] = inspect("inspect an image", "image", [container["Image"]])
        digests = image.get("RepoDigests") or ()
        return {
            "id": container["Id"],
            "startedAt": container["State"]["StartedAt"],
            "image": container["Image"],
            # What comes before the @ may name a private registry's host.
            "digests": sorted({digest.partition("@")[2] for digest in digests}),
        }


def refuse_clashes(confined: Json, file: Path) -> None:
    """Refuse a project whose fixed names Compose would take over from something else."""
    kinds = ("container", "network", "volume")
    taken = {kind: list_names("list what it has", kind) for kind in kinds}
    for kind, name in claimed_names(confined):
        if name in taken[kind]:
            raise BadInput(
                "name_taken",
                f"A {kind} named {name} exists already. It is not this stack's, "
                "and was left alone.",
                f"Take that fixed name out of {file}, or remove the {kind} yourself.",
            )
