"""Reaching the Docker engine, running a command there, and removing what one project made."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import docker
from docker import APIClient, DockerClient
from docker.errors import APIError, DockerException, NotFound

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.stacks.owned_resources import clean_up_after

OWNER = "agentlab.stack"
"""The label on all that the lab makes. Its value is the project, whose name is partly random."""

AFRESH = "Start the stack afresh: record again, or run `agentlab stack reset` and then `up`."

_CHECK_DOCKER = "Start Docker, and check that `docker ps` works for you."


@contextmanager
def asking(what: str, next_step: str = "") -> Iterator[None]:
    """The SDK raises its own errors and those of `requests`, which are OSErrors."""
    try:
        yield
    except (DockerException, OSError) as error:
        why, usual = "the engine does not answer", _CHECK_DOCKER
        if isinstance(error, APIError):
            why, usual = str(error.explanation), AFRESH
        message = f"Docker could not {what}: {why}."
        raise HarnessFault("docker_failed", message, next_step or usual) from None


def connect() -> DockerClient:
    with asking("be reached"):
        client = docker.from_env(timeout=120)
    if urlsplit(client.api.base_url).hostname not in ("localhost", "127.0.0.1", "::1"):
        client.close()
        raise BadInput(
            "remote_engine",
            "The Docker engine is on another machine, whose loopback the lab cannot probe.",
            "Unset DOCKER_HOST, or choose a local engine with `docker context use`.",
        )
    return client


def owned_by(project: str) -> dict[str, str | list[str] | bool]:
    return {"label": f"{OWNER}={project}"}


def execute(
    api: APIClient, container: str, command: list[str], seconds: float
) -> tuple[int | None, str]:
    """Docker cannot end an `exec`, so one that runs out of time ends with its container."""
    execution = api.exec_create(container, command)["Id"]
    output: Future[bytes] = Future()

    def attend() -> None:
        try:
            output.set_result(api.exec_start(execution))
        except Exception as error:
            output.set_exception(error)

    threading.Thread(target=attend, daemon=True).start()
    with suppress(TimeoutError):
        text = output.result(seconds).decode(errors="replace")
        return api.exec_inspect(execution)["ExitCode"], text
    return None, ""


def remove_project(project: str, engine_id: str, removed: Callable[[str], None]) -> None:
    """Only what carries the project's label goes, and the images that were built under its name."""
    again = clean_up_after("Make sure that Docker runs and nothing else uses it")
    with closing(connect()) as client, asking(f"remove the project {project}", again):
        if client.info()["ID"] != engine_id:
            raise HarnessFault(
                "cleanup_failed",
                f"The project {project} was made on another Docker engine than the current one.",
                clean_up_after("Set DOCKER_HOST or the Docker context back"),
            )
        # A request from a Compose that was cut short may land after the first look.
        while names := list(_sweep(client.api, project)):
            for name in names:
                removed(name)


def _sweep(api: APIClient, project: str) -> Iterator[str]:
    ours = owned_by(project)
    for container in api.containers(all=True, filters=ours):
        with suppress(NotFound):
            api.remove_container(container["Id"], v=True, force=True)
            yield f"container {container['Names'][0].lstrip('/')}"
    for network in api.networks(filters=ours):
        api.remove_network(network["Id"])
        yield f"network {network['Name']}"
    for volume in api.volumes(filters=ours)["Volumes"] or ():
        api.remove_volume(volume["Name"])
        yield f"volume {volume['Name']}"
    tags = {tag for image in api.images(project) for tag in image["RepoTags"]}
    for tag in sorted(tag for tag in tags if tag.startswith(f"{project}:")):
        api.remove_image(tag)
        yield f"image {tag}"
