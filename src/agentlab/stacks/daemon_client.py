"""`agentlab stack`: a stack that stays up between commands, one for each stack file in a home."""

import json
import os
import shutil
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Model
from agentlab.core.settings import Settings
from agentlab.stacks.choice import RuntimeName, choose_runtime
from agentlab.stacks.owned_resources import OwnedResources, lock_or_refuse
from agentlab.stacks.spec import load_stack

Progress = Callable[[str], None]


class StackStatus(Model):
    """A stack's address and state. `passed` says what was checked, in order."""

    app: str
    runtime: RuntimeName
    url: str
    services: dict[str, str]
    passed: list[str]
    secrets_file: str


class LogLine(Model):
    service: str
    stream: str
    timestamp: str
    message: str


class StackClient:
    """The commands of one long-lived stack, which a daemon carries out.

    It is known by its file's path alone, so it can be reset even when that file is broken or gone.
    """

    def __init__(self, settings: Settings, file: Path, wanted: RuntimeName | None = None) -> None:
        self.settings, self.file, self._wanted = settings, file.resolve(), wanted
        self._folder = settings.home / "stacks" / sha256(os.fsencode(self.file))[:16]
        # "keeper" is the daemon's name on disk, which stacks that are already up rely on.
        self._daemon = OwnedResources(self._folder / "keeper")
        self.stack = OwnedResources(self._folder / "stack")
        self.log = self._folder / "log.jsonl"
        self.secrets = self._folder / "secrets.json"

    @property
    def runtime(self) -> RuntimeName:
        return "docker" if (self._folder / "docker").exists() else "process"

    @property
    def address(self) -> Path:
        """Return the daemon's socket. It is in the scratch folder, since its path must be short."""
        return Path(self._daemon.scratch() or self._folder) / "private" / "socket"

    def up(self, progress: Progress) -> StackStatus:
        """Start the stack. One that cannot start is removed; one that answers badly stays up."""
        runtime = choose_runtime(load_stack(self.file), self._wanted)
        with self._locked():
            if self._exists():
                self._ask("start", progress)
            else:
                try:
                    self._launch_daemon(runtime)
                    self._ask("start", progress)
                except BaseException:
                    progress("Removing it. If that is cut short, `agentlab stack reset` finishes.")
                    self._release(lambda _: None)
                    raise
            return self._ask("await", progress)

    def check(self, progress: Progress) -> StackStatus:
        with self._locked():
            return self._ask("check", progress)

    def stop(self, progress: Progress) -> StackStatus:
        with self._locked():
            return self._ask("stop", progress)

    def reset(self, progress: Progress) -> bool:
        """Remove the stack and its data, and return whether there was one."""
        with self._locked():
            existed = self._exists()
            self._release(progress)
            if self._folder.exists():
                shutil.rmtree(self._folder)
            return existed

    def logs(self, *, follow: bool = False) -> Iterator[LogLine]:
        """Yield the saved log lines, which outlast a failed start. Following ends at a reset."""
        if not (self._exists() or self.log.exists()):
            raise self._not_up()
        with self.log.open("rb") as file:
            line = b""
            while True:
                line += file.readline()
                if line.endswith(b"\n"):
                    yield LogLine.model_validate_json(line)
                    line = b""
                elif follow and self._exists():
                    time.sleep(0.1)
                else:
                    return

    def _exists(self) -> bool:
        exists = self._daemon.folder.exists() or self.stack.folder.exists()
        if exists and self._wanted not in (None, self.runtime):
            raise BadInput(
                "conflict",
                f"This stack was started with `--runtime {self.runtime}`.",
                "Leave `--runtime` out, or run `agentlab stack reset` without it first.",
            )
        return exists

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            with lock_or_refuse(self._folder.with_suffix(".lock"), "working on this stack"):
                yield
        except OSError as error:
            raise HarnessFault(
                "stack_failed",
                f"The stack's state could not be saved: {error}.",
                f"Make sure that {self.settings.home} is writable and has room.",
            ) from error

    def _launch_daemon(self, runtime: RuntimeName) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        (self._folder / runtime).touch()
        self.log.touch()
        self._daemon.make_scratch()
        self.address.parent.mkdir(mode=0o700)
        arguments = map(str, (self.settings.home, self.settings.sandbox_image, self.file))
        with (self._folder / "keeper.log").open("wb") as output:
            daemon = self._daemon.launch(
                "keeper",
                [sys.executable, "-P", "-m", "agentlab.stacks.daemon", *arguments],
                stop_signal="SIGTERM",
                cwd=Path.cwd(),
                env=os.environ,
                stdout=output.fileno(),
                stderr=output.fileno(),
            )
        while daemon.poll() is None:
            with suppress(OSError), self._connect():
                return
            time.sleep(0.02)

    def _connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self.address))
        except OSError:
            connection.close()
            raise
        return connection

    def _ask(self, verb: str, progress: Progress) -> StackStatus:
        if not self._exists():
            raise self._not_up()
        with suppress(OSError), self._connect() as daemon, daemon.makefile("rb") as replies:
            daemon.sendall(f"{verb}\n".encode())
            for line in replies:
                match json.loads(line):
                    case {"progress": text}:
                        progress(text)
                    case {"result": result}:
                        return StackStatus.model_validate(result)
                    case {"badInput": said}:
                        raise BadInput(*said)
                    case {"fault": said}:
                        raise HarnessFault(*said)
        raise HarnessFault(
            "stack_failed",
            "The stack failed in its daemon: the process that held it has ended.",
            f"Run `agentlab stack reset`. Its output is in {self._folder / 'keeper.log'}.",
        )

    def _release(self, progress: Progress) -> None:
        # The daemon goes first, or it might start more. Its services still get to end gracefully.
        self._daemon.kill_leader("keeper")
        ended = self.stack.release(lambda what: progress(f"removed {what}"))
        self._daemon.release()
        for service in ended:
            progress(f"ended {service}")

    def _not_up(self) -> BadInput:
        return BadInput("not_up", f"No stack is up for {self.file}.", "Run `agentlab stack up`.")
