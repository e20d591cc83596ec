"""Proving that a project's inner networks lead nowhere, against a listener started outside them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from docker import DockerClient
from docker.errors import ImageNotFound
from docker.models.containers import Container
from docker.types import LogConfig

from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json
from agentlab.stacks.containers.confinement import EDGE
from agentlab.stacks.containers.engine import OWNER, asking, owned_by

_SECONDS = 60
_LISTEN = """
import socket, sys, time
listener = socket.create_server((sys.argv[1], 0))
print(listener.getsockname()[1])
time.sleep(300)
"""
_CONNECT = """
import socket, sys
caller = socket.socket()
caller.settimeout(1)
print("blocked" if caller.connect_ex((sys.argv[1], int(sys.argv[2]))) else "reached")
"""


def check_isolation(
    client: DockerClient, project: str, image: str, containers: Mapping[str, Json], entry: str
) -> str:
    """Return what was shown. The edge must reach the listener, or being blocked shows nothing."""
    _obtain(client, image)
    with asking("run the isolation check"):
        inner = {each["Name"]: each for each in client.api.networks(filters=owned_by(project))}
        edge = inner.pop(f"{project}_{EDGE}")
        for service, container in containers.items():
            allowed = {*inner, edge["Name"]} if service == entry else set(inner)
            if others := set(container["NetworkSettings"]["Networks"]) - allowed:
                raise _not_isolated(f"{service} is also on the network {min(others)}")

        answer = partial(_answering, client, project, image)
        address = edge["IPAM"]["Config"][0]["Gateway"]
        with answer("host", _LISTEN, address) as port:
            for network in inner:
                with answer(network, _CONNECT, address, port) as result:
                    if result != "blocked":
                        raise _not_isolated(f"the network {network} reaches a listener outside it")
            with answer(edge["Name"], _CONNECT, address, port) as result:
                if result != "reached":
                    raise HarnessFault(
                        "not_isolated",
                        "The isolation check shows nothing: no network reaches its listener.",
                        "Let this machine's firewall accept connections from Docker's bridges.",
                    )
    return "The inner networks cannot reach a listener that the edge network reaches."


def _obtain(client: DockerClient, image: str) -> None:
    advice = f"Run `docker pull {image}`, or set AGENTLAB_SANDBOX_IMAGE to an image with python3."
    with asking("get the image for the isolation check", advice):
        try:
            client.images.get(image)
        except ImageNotFound:
            client.images.pull(image)


@contextmanager
def _answering(
    client: DockerClient, project: str, image: str, network: str, program: str, *arguments: str
) -> Iterator[str]:
    """The first line that a program prints on a network. Its container lives while it is used."""
    container = client.containers.create(
        image,
        entrypoint=["python3", "-I", "-S", "-u", "-c", program, *arguments],
        network_mode=network,
        labels={OWNER: project},
        user="65534:65534",
        cap_drop=["ALL"],
        read_only=True,
        log_config=LogConfig(type="json-file"),
    )
    try:
        container.start()
        yield _first_line(container)
    finally:
        container.remove(v=True, force=True)


def _first_line(container: Container) -> str:
    deadline = time.monotonic() + _SECONDS
    while True:
        container.reload()
        if (line := container.logs(stderr=False)).endswith(b"\n"):
            return line.decode().strip()
        if container.status != "running" or time.monotonic() > deadline:
            said = container.logs(tail=1).decode(errors="replace").strip()
            raise HarnessFault(
                "not_isolated",
                f'The isolation check could not be made: its program printed "{said}".',
                "Set AGENTLAB_SANDBOX_IMAGE to an image with python3, on an engine run by root.",
            )
        time.sleep(0.05)


def _not_isolated(why: str) -> HarnessFault:
    return HarnessFault(
        "not_isolated",
        f"The isolation check failed: {why}.",
        "Start the stack afresh, and leave its networks as the lab makes them.",
    )
