"""The runtime that runs a stack's services as local processes on free loopback ports."""

import os
import platform
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from threading import Event
from typing import ClassVar

import psutil

from agentlab.core.errors import HarnessFault
from agentlab.core.models import Json
from agentlab.process.pipes import PipeReader
from agentlab.process.services import (
    HOST,
    NotReady,
    accepts_connections,
    after_printing,
    free_ports,
    wait_for_status,
    wait_until_ready,
)
from agentlab.stacks.owned_resources import OwnedResources
from agentlab.stacks.runtime import Line, LineSplitter, OnLine, State
from agentlab.stacks.spec import Action, Fault, Service, Stack, fill, names_in, values_of
from agentlab.store.postgres import postmaster, programs

_NEVER = Event()
_CANNOT_RUN = (126, 127)


class ProcessRuntime:
    actions: ClassVar[frozenset[Action]] = frozenset({"stop", "kill", "pause"})

    def __init__(
        self,
        stack: Stack,
        secrets: Mapping[str, str],
        owned: OwnedResources,
        postgres: Callable[[], programs.Programs],
    ) -> None:
        """Choose the ports, and start nothing yet.

        `postgres` is called only for a stack that uses it, since it may download.
        """
        self._stack = stack
        self._services = stack.spec.services
        self._owned = owned
        self._obtain_postgres = postgres
        self._postgres_major: int | None = None
        self._ports = free_ports(self._services)
        self._values = values_of(self._ports, secrets)
        self._values |= {"here": str(stack.folder), "python": sys.executable}
        self._folders: dict[str, Path] = {}
        self._prefixes: dict[str, list[str]] = {}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._last_lines: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=3))
        self._aliases: list[tuple[str, str]] = []
        self._output: PipeReader | None = None
        self._on_line: OnLine = lambda _: None

    def up(self, on_line: OnLine, cancel: Event) -> None:
        parts: list[Service | Fault] = [*self._services.values(), *self._stack.spec.faults.values()]
        templates = (text for part in parts for text in part.templates())
        if "postgres" in names_in(templates):
            found = self._obtain_postgres()
            self._values["postgres"], self._postgres_major = str(found.bin), found.major
        scratch = self._owned.make_scratch()
        self._folders = {name: scratch / name for name in self._services}
        self._aliases = _aliases(self._stack.folder, scratch)
        self._output, self._on_line = PipeReader(), on_line
        for name, service in self._services.items():
            for needed in service.needs:
                self._await_ready(needed, cancel)
            self._prepare(name, cancel)
            self._serve(name)
        for name in self._services:
            self._await_ready(name, cancel)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self._ports[self._stack.spec.entry]}"

    def fill(self, template: str) -> str:
        return fill(template, self._values)

    def stop(self, service: str) -> None:
        self._owned.end(service)
        self._running[service].wait()

    def start(self, service: str) -> None:
        self.launch(service)
        self._await_ready(service, _NEVER)

    def launch(self, service: str) -> None:
        """Start a stopped service, without waiting for it to be ready."""
        if self._running[service].poll() is not None:
            self._serve(service)

    def is_ready(self, service: str) -> bool:
        deadline = time.monotonic() + self._services[service].start_seconds
        return self._is_ready(service, deadline, _NEVER)

    def folder(self, service: str) -> Path:
        return self._folders[service]

    @contextmanager
    def ports_reserved(self) -> Iterator[None]:
        """Keep a stopped service's port from being given to another program meanwhile.

        Only on Linux can a service still listen there, and only with SO_REUSEADDR.
        """
        with ExitStack() as held:
            for port in self._ports.values():
                placeholder = held.enter_context(socket.socket())
                placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                placeholder.bind((HOST, port))
            yield

    def kill(self, service: str) -> None:
        self._owned.send(service, signal.SIGKILL)
        self.stop(service)

    def pause(self, service: str) -> None:
        self._owned.send(service, signal.SIGSTOP)

    def resume(self, service: str) -> None:
        self._owned.send(service, signal.SIGCONT)

    def disconnect(self, service: str) -> None:
        raise HarnessFault("stack_failed", f"{service} is a process, with no network of its own.")

    def connect(self, service: str) -> None:
        """Do nothing, since a process is never disconnected."""

    def state(self, service: str) -> State:
        process = self._running[service]
        if process.poll() is not None:
            return "stopped"
        frozen = psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
        return "paused" if frozen else "running"

    def run(self, service: str, command: Sequence[str], seconds: float) -> tuple[int | None, str]:
        # Not a pipe, which whatever the command leaves in the background would hold open.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            status = self._run(
                service, command, output.fileno(), time.monotonic() + seconds, _NEVER
            )
            output.seek(0)
            return status, self._without_paths(output.read())

    def identities(self) -> dict[str, str | None]:
        return {
            name: str(process.pid) if process.poll() is None else None
            for name, process in self._running.items()
        }

    def check_isolation(self) -> None:
        """Check nothing, since processes share this machine's network."""

    def drain(self) -> None:
        if self._output:
            self._output.drain()

    def describe(self) -> Json:
        return {
            "runtime": "process",
            "system": f"{platform.system()} {platform.machine()}",
            "python": platform.python_version(),
            "postgres": self._postgres_major,
            "packages": {name: _version(name) for name in self._stack.spec.packages},
        }

    def down(self) -> None:
        try:
            self._owned.release()
        finally:
            for process in self._running.values():
                process.poll()
            if self._output:
                self._output.close()
                self._output = None

    def _deliver(self, line: Line) -> None:
        text = self._without_paths(line.text)
        self._last_lines[line.service].append(text)
        self._on_line(replace(line, text=text))

    def _without_paths(self, text: str) -> str:
        for path, alias in self._aliases:
            text = text.replace(path, alias)
        return text

    def _prepare(self, name: str, cancel: Event) -> None:
        service, folder = self._services[name], self._folders[name]
        folder.mkdir(mode=0o700)
        for file, content in service.files.items():
            (folder / file).write_text(self.fill(content), encoding="utf-8")
        self._prefixes[name] = postmaster.unprivileged(folder) if service.unprivileged else []
        deadline = time.monotonic() + service.start_seconds
        for command in service.setup:
            # Set-up programs print the machine's user name, so their output is not passed on.
            with (folder.parent / f"{name}.setup").open("w+", errors="replace") as output:
                code = self._run(name, command, output.fileno(), deadline, cancel)
                if code != 0:
                    output.seek(0)
                    how = "ran out of time" if code is None else f"exited with status {code}"
                    raise self._failed(f"The set-up of {name} {how}", deque(output, maxlen=3))

    def _serve(self, name: str) -> None:
        assert self._output is not None
        stdout, stderr = (
            self._output.pipe(LineSplitter(name, stream, self._deliver).add)
            for stream in ("stdout", "stderr")
        )
        try:
            self._running[name] = self._launch(
                name, self._services[name].command or (), stdout, stderr
            )
        finally:
            os.close(stdout)
            os.close(stderr)

    def _await_ready(self, name: str, cancel: Event) -> None:
        seconds = self._services[name].start_seconds
        deadline, poll = time.monotonic() + seconds, self._running[name].poll
        try:
            wait_until_ready(lambda: self._is_ready(name, deadline, cancel), poll, seconds, cancel)
        except NotReady as how:
            self.drain()
            raise self._never_ready(name, how) from None

    def _never_ready(self, name: str, how: NotReady) -> HarnessFault:
        service, printed, advice = self._services[name], self._last_lines[name].copy(), ""
        if how.status is None:
            advice = "" if service.ready else f"It must listen on ${{port.{name}}} of {HOST}. "
        elif how.status in _CANNOT_RUN or any("No such file" in line for line in printed):
            advice = "It runs in an empty folder, so name your files as ${here}/FILE. "
        failure = self._failed(f"The service {name} {how}", printed)
        return HarnessFault(failure.code, failure.message, advice + failure.next_step)

    def _is_ready(self, name: str, deadline: float, cancel: Event) -> bool:
        if command := self._services[name].ready:
            code = self._run(name, command, subprocess.DEVNULL, deadline, cancel)
            if code in _CANNOT_RUN:
                raise self._failed(f"The `ready` command of {name} cannot be run", ())
            return code == 0
        return accepts_connections(self._ports[name])

    def _run(
        self, name: str, command: Iterable[str], output: int, deadline: float, cancel: Event
    ) -> int | None:
        """Run a command and return its status, or None if it was killed at the deadline."""
        process = self._launch(name, command, output, output)
        if (status := wait_for_status(process, deadline, cancel)) is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return status

    def _launch(
        self, name: str, command: Iterable[str], stdout: int, stderr: int
    ) -> subprocess.Popen[bytes]:
        service, folder = self._services[name], self._folders[name]
        env = programs.clean_environment()
        env |= {"HOME": str(folder), "TMPDIR": str(folder), "TZ": "UTC", "PYTHONUNBUFFERED": "1"}
        return self._owned.launch(
            name,
            [*self._prefixes[name], *map(self.fill, command)],
            stop_signal=service.stop_signal,
            cwd=folder,
            env=env | {key: self.fill(value) for key, value in service.env.items()},
            stdout=stdout,
            stderr=stderr,
        )

    def _failed(self, what: str, last_lines: Iterable[str]) -> HarnessFault:
        message = after_printing(what, "\n".join(last_lines))
        return HarnessFault("stack_failed", message, f"Check that service in {self._stack.file}.")


def _aliases(here: Path, scratch: Path) -> list[tuple[str, str]]:
    """Pair this machine's folders with neutral names for stack traces, longest first."""
    python = sysconfig.get_paths()
    folders = {
        python["stdlib"]: "/python",
        python["platlib"]: "/site-packages",
        python["purelib"]: "/site-packages",
        str(here): "/app",
        str(scratch): "/data",
    }
    aliases = [(f"{path}/", f"{alias}/") for path, alias in folders.items()]
    return sorted(aliases, key=lambda pair: -len(pair[0]))


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
