"""One run's services: start them in a fresh folder, read their state, and end them."""

import secrets
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

import httpx2

from agentlab.core.canonical import parse_json
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput, HarnessFault, Stopped
from agentlab.core.models import Json
from agentlab.core.redaction import Redactor
from agentlab.core.worlds import CalledOff, ServiceAddress
from agentlab.llm.network import tls
from agentlab.process import mcp_stdio
from agentlab.process.copies import SCRATCH_PREFIX, Copy
from agentlab.process.environment import expand, passed_on, secrets_among, variables
from agentlab.process.output import OutputBuffer
from agentlab.process.services import (
    HOST,
    Cancelled,
    NotReady,
    accepts_connections,
    after_printing,
    free_ports,
    pause,
    wait_until_ready,
)
from agentlab.process.supervisor import Child, Launch, supervised
from agentlab.worlds.app.setup import SETUP_STATE, Service, Setup

MAX_STATE_BYTES = 16 << 20

_MARK = "AGENTLAB_SERVICE"
_EXIT_SECONDS = 0.5
"""How long after refusing a connection a service that is dying may still seem to run."""


class RunningServices:
    """The services of one run. `close` ends every process and deletes their folder."""

    def __init__(self, case: Case, setup: Setup, called_off: CalledOff | None) -> None:
        self._case, self._setup = case, setup
        self._cancel, self._cleanup = Event(), ExitStack()
        if called_off:
            called_off.add_done_callback(lambda _: self._cancel.set())
        self._ports = free_ports(name for name, each in setup.services.items() if each.command)
        self._children: dict[str, tuple[Child, OutputBuffer]] = {}
        self.addresses = [
            _address(name, each, self._ports.get(name)) for name, each in setup.services.items()
        ]
        self.before: Json = {}
        self._after: Json | None = None

    def start(self) -> None:
        """Prepare the folder, start every service, wait for each, and read the first state."""
        try:
            self._copy = self._fresh_copy()
            if self._setup.prepare:
                self._run("The case's `prepare`", self._setup.prepare)
            for name, service in self._setup.services.items():
                if service.reset:
                    self._run(f"The `reset` of {name}", service.reset, service)
                if service.command:
                    self._start(name, service.command, service)
            self.before = self._read_state()
        except BaseException as error:
            self.close()
            if isinstance(error, Cancelled):
                raise Stopped("cancelled", "Cancelled while its services were starting.") from None
            raise

    def close(self) -> None:
        self._cleanup.close()

    @property
    def agent_variables(self) -> dict[str, str]:
        return self._expanded(self._setup.variables)

    def check_alive(self, *, suspected: bool = False) -> None:
        """Raise a harness fault if a service has exited. If one is suspected, wait a moment."""
        exits = [child.exited for child, _ in self._children.values()]
        futures.wait(exits, _EXIT_SECONDS if suspected else 0, futures.FIRST_COMPLETED)
        for name, (child, output) in self._children.items():
            if (status := child.poll()) is not None:
                futures.wait(child.output_closed, _EXIT_SECONDS)
                what = f"The service {name} exited with status {status} during the run"
                raise self._fault(what, output, "Try it by hand.")

    def final_state(self) -> Json:
        """Read the state once the agent has ended. A second call returns the same."""
        if self._after is None:
            self.check_alive()
            self._cancel = Event()  # A cancelled run is observed too.
            self._after = self._read_state()
        return self._after

    def _read_state(self) -> Json:
        """Read every state that the case names, by service name."""
        state = {}
        for address in self.addresses:
            match self._setup.services[address.name].state:
                case str(path):
                    state[address.name] = self._get(address, path)
                case tuple(paths):
                    state[address.name] = {path: self._get(address, path) for path in paths}
        if self._setup.state:
            printed = self._run("The case's `state`", self._setup.state)
            state[SETUP_STATE] = self._as_json("What the case's `state` printed", printed, None)
        return state

    def _fresh_copy(self) -> Copy:
        """Write the case's files to a new folder, and link in only the installed packages."""
        scratch = tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, ignore_cleanup_errors=True)
        root = Path(self._cleanup.enter_context(scratch)).resolve()
        original = Path(self._case.read_from[0]).parent
        copy = Copy(root, original, self._case.sources)
        copy.write()
        for source, path, _ in copy.placed():
            if path.is_symlink():  # A large file, which the service may write to.
                path.unlink()
                shutil.copy(source, path)
        for folder in {original, *(source.parent for source, _, _ in copy.placed())}:
            for each in (folder, *folder.parents):
                for name in (".venv", "venv", "env", "node_modules"):
                    installed = name == "node_modules" or (each / name / "pyvenv.cfg").exists()
                    link = copy.mirror(each / name)
                    if installed and (each / name).is_dir() and not link.exists():
                        link.symlink_to(each / name)
        return copy

    def _start(self, name: str, words: Sequence[str], service: Service) -> None:
        output, port = OutputBuffer(), self._ports[name]
        if service.on_stdio:
            words = [*mcp_stdio.COMMAND, "serve", str(port), *words]
        launch = self._launch(words, service, port=str(port))
        child = self._enter(self._cleanup, f"The service {name}", launch, output.add, output)
        self._children[name] = child, output
        try:
            wait_until_ready(
                lambda: accepts_connections(port), child.poll, service.start_timeout, self._cancel
            )
        except NotReady as error:
            advice = f"It must listen on {HOST} at {{port}}. If it is slow, raise `start_timeout`."
            if error.status is not None:
                futures.wait(child.output_closed, _EXIT_SECONDS)
                advice = "It runs in a copy of its files, so list any that it lacks under `files`."
            raise self._fault(f"The service {name} {error}", output, advice) from None

    def _run(self, what: str, words: Sequence[str], service: Service | None = None) -> bytes:
        """Run a command to its end, and return its stdout."""
        stdout, stderr = bytearray(), OutputBuffer()
        deadline = time.monotonic() + self._setup.timeout

        def keep(chunk: bytes) -> None:
            stdout.extend(chunk[: MAX_STATE_BYTES + 1 - len(stdout)])

        with ExitStack() as running:
            child = self._enter(running, what, self._launch(words, service), keep, stderr)
            while not futures.wait([child.exited], 0.05).done and time.monotonic() < deadline:
                pause(0, self._cancel)
        if child.status is None:
            late = f"{what} did not end within {self._setup.timeout:g} s"
            raise self._fault(late, stderr, "If it is only slow, raise `timeout` in [setup].")
        if child.status:
            raise self._fault(
                f"{what} exited with status {child.status}", stderr, "Try it by hand."
            )
        return bytes(stdout)

    def _enter(
        self, stack: ExitStack, what: str, launch: Launch, stdout: Any, stderr: OutputBuffer
    ) -> Child:
        try:
            return stack.enter_context(supervised(launch, stdout, stderr.add))
        except BadInput as error:
            raise HarnessFault("service_failed", f"{what}: {error.message}") from None

    def _launch(self, words: Sequence[str], service: Service | None, **values: str) -> Launch:
        """Every command gets the services' own addresses, so that they can call each other."""
        told = {
            **variables(passed_on([*self._setup.env, *(service.env if service else ())])),
            **{each.variable: each.url for each in self.addresses if each.variable},
            **self.agent_variables,
            **self._expanded(service.variables if service else {}, **values),
            _MARK: secrets.token_hex(16),
        }
        command = expand(words, dir=str(self._copy.folder), **values)
        return Launch(command, self._copy.folder, told, _MARK, self._copy.root)

    def _expanded(self, given: Mapping[str, str], **values: str) -> dict[str, str]:
        words = expand(list(given.values()), dir=str(self._copy.folder), **values)
        return dict(zip(given, words, strict=True))

    def _get(self, address: ServiceAddress, path: str) -> Any:
        what, content = f"The state of {address.name}, GET {path},", bytearray()
        output = self._children[address.name][1] if address.name in self._children else None
        root = f"http://{HOST}:{self._ports[address.name]}" if output else address.url.rstrip("/")
        try:
            with (
                httpx2.Client(trust_env=False, verify=tls(), timeout=self._setup.timeout) as http,
                http.stream("GET", root + path, follow_redirects=False) as reply,
            ):
                for chunk in reply.iter_bytes():
                    if len(content) > MAX_STATE_BYTES:
                        break
                    content += chunk
        except httpx2.HTTPError as error:
            self.check_alive(suspected=True)
            reason = str(error).rstrip(".") or type(error).__name__
            raise self._fault(f"{what} failed ({reason})", output, "Is it running?") from None
        if reply.status_code != 200:
            advice = (
                "Correct `state`. For one that needs a login, use a `state` command in [setup]."
            )
            raise self._fault(f"{what} has status {reply.status_code}", output, advice)
        return self._as_json(what, bytes(content), output)

    def _as_json(self, what: str, content: bytes, output: OutputBuffer | None) -> Any:
        if len(content) > MAX_STATE_BYTES:
            too_large = f"{what} is over {MAX_STATE_BYTES >> 20} MiB"
            raise self._fault(too_large, output, "Give it less data, or a narrower `state`.")
        try:
            return parse_json(content, max_depth=50)
        except ValueError:
            start = self._redactor.text(content[:80].decode(errors="replace"), cut=True)
            not_json = f"{what} is not JSON: it begins {start!r}"
            raise self._fault(not_json, output, "Correct `state`.") from None

    def _fault(self, what: str, output: OutputBuffer | None, advice: str) -> HarnessFault:
        said = output.saved(self._redactor).text if output else ""
        said = said.replace(f"{self._copy.folder}/", "").replace(str(self._copy.root), "")
        return HarnessFault("service_failed", after_printing(what, said), advice)

    @property
    def _redactor(self) -> Redactor:
        return Redactor(secrets_among(passed_on(passed_names(self._setup))))


def _address(name: str, service: Service, port: int | None) -> ServiceAddress:
    mcp = service.protocol == "mcp"
    url = service.url or f"http://{HOST}:{port}{service.path or ('/mcp' if mcp else '')}"
    program = (service.program or name) if service.on_stdio else None
    return ServiceAddress(name, service.variable, url, service.host, mcp, program)


def passed_names(setup: Setup) -> list[str]:
    """Name the lab's own variables that any of the commands gets."""
    return [*setup.env, *(name for service in setup.services.values() for name in service.env)]
