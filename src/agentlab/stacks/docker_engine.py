"""Drive the Docker engine through the `docker` command, and remove what one project made."""

import json
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Json

OWNER = "agentlab.stack"
"""The label on all that the lab makes. Its value is the project, whose name is partly random."""

START_AFRESH = "Start the stack afresh: record again, or run `agentlab stack reset` and then `up`."

_SECONDS = 120
_CHECK_DOCKER = "Start Docker, and check that `docker ps` works for you."
_NO_ANSWER = "the engine does not answer"
_REFUSAL = re.compile(r"^Error(?: response from daemon)?: (.+)", re.MULTILINE)
_EXEC_FAILURES = (b"Error response from daemon: ", b"Cannot connect to the Docker daemon")


class NotFound(HarnessFault):
    """The engine has no container or image of that name."""


def docker(what: str, *arguments: str, seconds: float = _SECONDS) -> str:
    """Run `docker ARGUMENTS` and return its stdout. A failure reads "Docker could not `what`"."""
    return docker_output(what, *arguments, seconds=seconds)[0].decode(errors="replace").strip()


def docker_output(
    what: str, *arguments: str, seconds: float = _SECONDS, stderr: int = subprocess.PIPE
) -> tuple[bytes, bytes]:
    """Run `docker ARGUMENTS` and return its exact stdout and stderr."""
    try:
        done = _run(what, arguments, seconds, stderr=stderr)
    except subprocess.TimeoutExpired:
        raise _failed(what, "") from None
    if done.returncode:
        raise _failed(what, (done.stderr or done.stdout).decode(errors="replace"))
    return done.stdout, done.stderr or b""


def last_output(what: str, container: str, lines: int) -> str:
    """Return the last lines that a container printed, both streams together."""
    printed, _ = docker_output(what, "logs", f"--tail={lines}", container, stderr=subprocess.STDOUT)
    return printed.decode(errors="replace")


def execute(
    what: str, container: str, command: Sequence[str], seconds: float
) -> tuple[int | None, str]:
    """Run a command in a container, and return its status (None on a timeout) and its output.

    Docker cannot end an `exec`, so one that runs out of time ends with its container.
    """
    try:
        done = _run(what, ["exec", container, *command], seconds, stderr=subprocess.STDOUT)
    except subprocess.TimeoutExpired:
        return None, ""
    output = done.stdout.decode(errors="replace")
    # Docker's own failures also exit 1, which from a `confirm` command would be an answer.
    if done.returncode == 1 and done.stdout.startswith(_EXEC_FAILURES):
        raise _failed(what, output)
    return done.returncode, output


def inspect(what: str, kind: str, names: Sequence[str]) -> list[Json]:
    """Describe each named container, network or image, in the order given."""
    return json.loads(docker(what, kind, "inspect", *names)) if names else []


def list_names(what: str, kind: str, project: str | None = None) -> list[str]:
    """List the engine's containers, networks or volumes: all, or those with a project's label."""
    options = ["--all", "--format={{.Names}}"] if kind == "container" else ["--format={{.Name}}"]
    if project:
        options.append(f"--filter=label={OWNER}={project}")
    return docker(what, kind, "ls", *options).split()


def engine_info(seconds: float = _SECONDS) -> Json:
    """Return what `docker info` says of the engine, after refusing one on another machine."""
    what, address = "be reached", "--format={{.Endpoints.docker.Host}}"
    host = urlsplit(docker(what, "context", "inspect", address, seconds=seconds))
    on_loopback = host.scheme == "tcp" and host.hostname in ("localhost", "127.0.0.1", "::1")
    if not (host.scheme == "unix" or on_loopback):
        raise BadInput(
            "remote_engine",
            "The Docker engine is on another machine, whose loopback the lab cannot probe.",
            "Unset DOCKER_HOST, or choose a local engine with `docker context use`.",
        )
    info: Json = json.loads(docker(what, "info", "--format={{json .}}", seconds=seconds))
    if info.get("ServerErrors"):  # With a format, `docker info` may report these and exit 0.
        raise _failed(what, "")
    return info


def remove_project(project: str, engine_id: str, removed: Callable[[str], None]) -> None:
    """Remove what carries the project's label, and the images that were built under its name.

    Pulled images and Docker's build cache stay.
    """
    if engine_info()["ID"] != engine_id:
        raise HarnessFault(
            "cleanup_failed",
            f"The project {project} was made on another Docker engine than the current one.",
            clean_up_after("Set DOCKER_HOST or the Docker context back"),
        )
    try:
        # A request from a Compose that was cut short may land after the first pass.
        while names := list(_remove_once(project)):
            for name in names:
                removed(name)
    except HarnessFault as error:
        again = clean_up_after("Make sure that Docker runs and nothing else uses it")
        raise HarnessFault(error.code, error.message, again) from None


def clean_up_after(remedy: str) -> str:
    """Word the next step for a clean-up that failed."""
    return f"{remedy}, then run `agentlab capture recover`, or `agentlab stack reset` if it was up."


def _remove_once(project: str) -> Iterator[str]:
    what = f"remove the project {project}"
    # By ID, since a container's name may pass to another one in between.
    listing = ["--all", f"--filter=label={OWNER}={project}", "--format={{.ID}} {{.Names}}"]
    for line in docker(what, "container", "ls", *listing).splitlines():
        container, _, name = line.partition(" ")
        with suppress(NotFound):
            docker(what, "container", "rm", "--force", "--volumes", container)
            yield f"container {name}"
    for kind in ("network", "volume"):
        for name in list_names(what, kind, project):
            docker(what, kind, "rm", name)
            yield f"{kind} {name}"
    tags = docker(what, "image", "ls", "--format={{.Repository}}:{{.Tag}}", project).split()
    for tag in sorted(tag for tag in tags if tag.startswith(f"{project}:")):
        docker(what, "image", "rm", tag)
        yield f"image {tag}"


def _run(
    what: str, arguments: Sequence[str], seconds: float, *, stderr: int
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["docker", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            timeout=seconds,
            # A terminal's Ctrl+C must not cut short the step that undoes a fault.
            start_new_session=True,
            check=False,
        )
    except OSError as error:
        raise HarnessFault(
            "docker_failed",
            f"Docker could not {what}: the `docker` command cannot run ({error.strerror}).",
            "Install Docker Engine or Docker Desktop, and check that `docker ps` works for you.",
        ) from None


def _failed(what: str, stderr: str) -> HarnessFault:
    """Build the error, quoting only a refusal by the engine. Other messages name local paths."""
    if not (refusal := _REFUSAL.search(stderr)):
        return HarnessFault(
            "docker_failed", f"Docker could not {what}: {_NO_ANSWER}.", _CHECK_DOCKER
        )
    kind = NotFound if refusal[1].startswith("No such ") else HarnessFault
    return kind("docker_failed", f"Docker could not {what}: {refusal[1]}.", START_AFRESH)
