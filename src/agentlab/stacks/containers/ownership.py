"""Telling one project's containers from all else on the engine, before any of them is touched."""

from pathlib import Path

from docker import APIClient, DockerClient
from docker.errors import NotFound

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Json
from agentlab.stacks.containers.confinement import EDGE, claimed_names
from agentlab.stacks.containers.engine import AFRESH, OWNER, asking, owned_by

_SERVICE = "com.docker.compose.service"


class NotOurs(HarnessFault):
    def __init__(self, service: str, why: str) -> None:
        super().__init__("not_owned", f"The container of {service} {why}.", AFRESH)


class Containers:
    """`made` holds each service's container as it was when Compose had started it."""

    def __init__(self, client: DockerClient, project: str) -> None:
        self.api, self._images, self._project = client.api, client.images, project
        self.made: dict[str, Json] = {}

    def adopt(self) -> None:
        with asking("list the stack's containers"):
            listed = self.api.containers(all=True, filters=owned_by(self._project))
            self.made = {
                each["Labels"][_SERVICE]: self.api.inspect_container(each["Id"]) for each in listed
            }

    def verified(self, service: str) -> Json:
        """The container as it is now, if it is still the very one that the lab made."""
        made = self.made[service]
        with asking(f"inspect {service}"):
            try:
                found: Json = self.api.inspect_container(made["Name"].lstrip("/"))
            except NotFound:
                raise NotOurs(service, "is gone") from None
        if (found["Config"]["Labels"] or {}).get(OWNER) != self._project:
            raise NotOurs(service, "lacks the lab's label, and was left alone")
        if (found["Id"], found["Image"]) != (made["Id"], made["Image"]):
            raise NotOurs(service, "is not the one that the lab started from its image")
        return found

    def inner_links(self, service: str) -> dict[str, Json]:
        """The networks on which it was made to reach the other services."""
        links = self.made[service]["NetworkSettings"]["Networks"]
        return {name: link for name, link in links.items() if name != f"{self._project}_{EDGE}"}

    def lost_links(self, service: str, container: Json) -> list[Json]:
        kept = container["NetworkSettings"]["Networks"]
        return [link for name, link in self.inner_links(service).items() if name not in kept]

    def origin(self, service: str) -> Json:
        container = self.made[service]
        with asking("inspect an image"):
            digests = self._images.get(container["Image"]).attrs.get("RepoDigests") or ()
        return {
            "id": container["Id"],
            "startedAt": container["State"]["StartedAt"],
            "image": container["Image"],
            # What comes before the @ may name a private registry's host.
            "digests": sorted({digest.partition("@")[2] for digest in digests}),
        }


def refuse_clashes(api: APIClient, confined: Json, file: Path) -> None:
    with asking("list what it has"):
        listed = api.containers(all=True)
        taken = {
            *(("container", name.lstrip("/")) for each in listed for name in each["Names"]),
            *(("network", each["Name"]) for each in api.networks()),
            *(("volume", each["Name"]) for each in api.volumes()["Volumes"] or ()),
        }
    for kind, name in claimed_names(confined):
        if (kind, name) in taken:
            raise BadInput(
                "name_taken",
                f"A {kind} named {name} exists already. It is not this stack's, "
                "and was left alone.",
                f"Take that fixed name out of {file}, or remove the {kind} yourself.",
            )
