"""Rewrite an ordinary Compose project so that it is isolated from all else on the machine."""

import copy
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.stacks.docker_engine import OWNER

EDGE = "agentlab-edge"
"""Docker publishes no port from an internal network, so the entry service is on this one too."""

# Older engines let an internal network reach the host, unless its bridge has no address.
_INTERNAL = {"internal": True, "driver_opts": {"com.docker.network.bridge.inhibit_ipv4": "true"}}
# An engine's own defaults may rotate logs away, or send them where they cannot be read back.
# The label marks where each stored piece begins in what `docker logs --details` prints.
_LOGGING = {
    "driver": "json-file",
    "options": {"max-size": "100g", "max-file": "1", "labels": OWNER},
}
# Older engines pass an unknown name on to this machine's resolver, and then say nothing for 10 s.
_NAMES = {"dns": ["127.0.0.1"], "dns_search": ["."], "dns_opt": ["timeout:1", "attempts:2"]}
_REACHING_OUT = (
    "network_mode",
    "external_links",
    "volumes_from",
    "privileged",
    "pid",
    "devices",
    "use_api_socket",
    "provider",
)
_ENGINE_SOCKETS = ("docker.sock", "run/docker.sock")
# With no terminal, Python holds back what it prints, and an outage would leave no lines.
_UNBUFFERED = {"PYTHONUNBUFFERED": "1"}


def confine(resolved: Json, project: str, *, entry: str, publish: str) -> Json:
    """Return an isolated copy of what `compose config` prints, with only the port `publish`."""
    config = copy.deepcopy(resolved)
    services: dict[str, Json] = config["services"]
    built = {
        service["image"]: f"{project}:{name}"
        for name, service in services.items()
        if "build" in service and "image" in service
    }
    for name, service in services.items():
        _confine_service(name, service, project)
        if "build" in service:
            service["image"] = f"{project}:{name}"
        elif service.get("image") in built:
            service["image"] = built[service["image"]]

    networks = config.get("networks") or {}
    used = {name for service in services.values() for name in service["networks"]}
    config["networks"] = {name: _owned("network", name, networks, project) for name in sorted(used)}
    for network in config["networks"].values():
        network |= copy.deepcopy(_INTERNAL)
    volumes = config.get("volumes") or {}
    config["volumes"] = {name: _owned("volume", name, volumes, project) for name in volumes}

    config["networks"][EDGE] = {"name": f"{project}_{EDGE}", "labels": {OWNER: project}}
    services[entry]["networks"][EDGE] = None
    services[entry]["ports"] = [publish]
    return config


def claimed_names(confined: Json) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each thing that Compose would take over if it existed."""
    for service in confined["services"].values():
        if "container_name" in service:
            yield "container", service["container_name"]
    for kind in ("network", "volume"):
        for declared in confined[f"{kind}s"].values():
            yield kind, declared["name"]


def _confine_service(name: str, service: Json, project: str) -> None:
    for key in _REACHING_OUT:
        if service.get(key):
            raise _refused(f"The service {name} has `{key}`, which can reach beyond the stack.")
    if service.get("ipc", "").startswith(("host", "container:")):
        raise _refused(f"The service {name} has an `ipc` that reaches beyond the stack.")
    if service.get("scale", service.get("deploy", {}).get("replicas", 1)) != 1:
        raise _refused(f"The service {name} has replicas, and the lab follows one container each.")
    service.pop("ports", None)
    service.get("build", {}).pop("tags", None)
    service |= {
        "labels": _mapping(service.get("labels")) | {OWNER: project},
        "environment": _UNBUFFERED | _mapping(service.get("environment")),
        "networks": service.get("networks") or {"default": None},
        "volumes": [_read_only(name, mount) for mount in service.get("volumes", ())],
        "logging": copy.deepcopy(_LOGGING),
        "tty": False,
        **copy.deepcopy(_NAMES),
    }
    _check_mount_points(name, service["volumes"])


def _read_only(service: str, mount: str | Json) -> Json:
    """Make a bind mount read-only, in the long syntax. Compose 1 keeps the short one."""
    if isinstance(mount, str):
        source, target, mode, *_ = [*mount.split(":"), "", ""]
        if not target:
            return {"type": "volume", "target": source}
        kind = "bind" if source.startswith("/") else "volume"
        mount = {"type": kind, "source": source, "target": target}
        mount["read_only"] = "ro" in mode.split(",")
    if mount["type"] != "bind":
        return mount
    path = _path(mount["source"])
    # Docker would make the missing folder, and root would own it.
    if not os.path.exists(path):  # noqa: PTH110
        raise _refused(
            f"The service {service} mounts a missing path at {mount['target']}.",
            f"Create {path}. If the service writes there, use a named volume instead.",
        )
    # A read-only mount does not keep anything from being sent through a socket.
    if path.is_socket() or any(os.path.exists(path / each) for each in _ENGINE_SOCKETS):  # noqa: PTH110
        raise _refused(
            f"The service {service} mounts a socket at {mount['target']}, "
            "which can reach beyond the stack."
        )
    return mount | {"read_only": True}


def _check_mount_points(service: str, mounts: list[Json]) -> None:
    """Refuse a missing mount point inside a read-only mount, such as /app/node_modules."""
    at = {PurePosixPath(mount["target"]): mount for mount in mounts}
    for target in at:
        around = next((parent for parent in target.parents if parent in at), None)
        if around and at[around]["type"] == "bind":
            point = _path(at[around]["source"]) / _path(str(target.relative_to(around)))
            if not os.path.exists(point):  # noqa: PTH110
                raise _refused(
                    f"The service {service} mounts {target} inside {around}, which the lab "
                    "keeps read-only.",
                    f"Create {point} first. It can be empty.",
                )


def _path(written: str) -> Path:
    return Path(written.replace("$$", "$"))


def _owned(kind: str, name: str, declared: Json, project: str) -> Json:
    given: Json = declared.get(name) or {}
    if given.get("external"):
        raise _refused(f"The {kind} {name} is external, and the lab uses only what it makes.")
    if given.get("driver_opts") or given.get("driver") not in (None, "bridge", "local"):
        raise _refused(
            f"The {kind} {name} sets up its own driver, which can reach beyond the stack."
        )
    labels = _mapping(given.get("labels")) | {OWNER: project}
    return {"name": f"{project}_{name}", **given, "labels": labels}


def _mapping(pairs: Any) -> dict[str, str]:
    if isinstance(pairs, list):
        return {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    return dict(pairs or {})


def _refused(
    message: str, next_step: str = "Take that out of the Compose file, or of a copy."
) -> BadInput:
    return BadInput("invalid_stack", message, next_step)
