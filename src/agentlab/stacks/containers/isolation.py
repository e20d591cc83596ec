"""Check that a project's inner networks cannot reach a listener started outside them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json
from agentlab.stacks.containers.confinement import EDGE
from agentlab.stacks.docker_engine import (
    OWNER,
    NotFound,
    docker,
    docker_output,
    inspect,
    last_output,
    list_names,
)

_WHAT = "run the isolation check"
_SECONDS = 60
_PULL_SECONDS = 900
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


def check_isolation(project: str, image: str, containers: Mapping[str, Json], entry: str) -> str:
    """Check that no inner network leads out, and return a sentence that says so.

    The edge network must reach the listener, or being blocked shows nothing.
    """
    _pull_if_missing(image)
    edge = f"{project}_{EDGE}"
    inner = [name for name in list_names(_WHAT, "network", project) if name != edge]
    for service, container in containers.items():
        allowed = {*inner, edge} if service == entry else set(inner)
        if others := set(container["NetworkSettings"]["Networks"]) - allowed:
            raise _not_isolated(f"{service} is also on the network {min(others)}")

    run_on = partial(_run_on_network, project, image)
    address = inspect(_WHAT, "network", [edge])[0]["IPAM"]["Config"][0]["Gateway"]
    with run_on("host", _LISTEN, address) as port:
        for network in inner:
            with run_on(network, _CONNECT, address, port) as result:
                if result != "blocked":
                    raise _not_isolated(f"the network {network} reaches a listener outside it")
        with run_on(edge, _CONNECT, address, port) as result:
            if result != "reached":
                raise HarnessFault(
                    "not_isolated",
                    "The isolation check shows nothing: no network reaches its listener.",
                    "Let this machine's firewall accept connections from Docker's bridges.",
                )
    return "The inner networks cannot reach a listener that the edge network reaches."


def _pull_if_missing(image: str) -> None:
    what = "get the image for the isolation check"
    try:
        try:
            inspect(what, "image", [image])
        except NotFound:
            docker(what, "pull", "--quiet", image, seconds=_PULL_SECONDS)
    except HarnessFault as error:
        raise HarnessFault(
            error.code,
            error.message,
            f"Run `docker pull {image}`, or set AGENTLAB_SANDBOX_IMAGE to an image with python3.",
        ) from None


@contextmanager
def _run_on_network(
    project: str, image: str, network: str, program: str, *arguments: str
) -> Iterator[str]:
    """Run a program in a container for the length of the block, and yield its first line."""
    container = docker(
        _WHAT,
        "create",
        *(f"--network={network}", f"--label={OWNER}={project}", "--log-driver=json-file"),
        *("--user=65534:65534", "--cap-drop=ALL", "--read-only", "--entrypoint=python3"),
        *(image, "-I", "-S", "-u", "-c", program, *arguments),
    )
    try:
        docker(_WHAT, "start", container)
        yield _first_line(container)
    finally:
        docker(_WHAT, "rm", "--force", "--volumes", container)


def _first_line(container: str) -> str:
    deadline = time.monotonic() + _SECONDS
    while True:
        running = inspect(_WHAT, "container", [container])[0]["State"]["Running"]
        if (line := docker_output(_WHAT, "logs", container)[0]).endswith(b"\n"):
            return line.decode().strip()
        if not running or time.monotonic() > deadline:
            printed = last_output(_WHAT, container, 1).strip()
            raise HarnessFault(
                "not_isolated",
                f'The isolation check could not be made: its program printed "{printed}".',
                "Set AGENTLAB_SANDBOX_IMAGE to an image with python3, on an engine run by root.",
            )
        time.sleep(0.05)


def _not_isolated(why: str) -> HarnessFault:
    return HarnessFault(
        "not_isolated",
        f"The isolation check failed: {why}.",
        "Start the stack afresh, and leave its networks as the lab makes them.",
    )
