"""A record on disk of the processes, scratch folder and Docker project that a stack owns.

Each is written down before it exists, so a later command can clear them away after a SIGKILL.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from pydantic import Field

from agentlab.core.canonical import compact
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.files import replace_file
from agentlab.core.models import Model
from agentlab.process import orphans as strays

GRACE_SECONDS = 10

_SCRATCH = "agentlab-stack-"
_TAG = "AGENTLAB_STACK"
# The program runs only once its line arrives. If the lab dies first, the shell exits instead.
_GATE = ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "stack")


class Owned(Model):
    """IDs get reused, so a process is known by its ID together with the moment it was born."""

    service: str
    pid: int
    born: float
    stop_signal: str


class Project(Model):
    name: str = Field(pattern=r"^agentlab-[a-z0-9-]+-[0-9a-f]{12}$")
    engine: str


@dataclass(frozen=True)
class OwnedResources:
    folder: Path

    def make_scratch(self) -> Path:
        """Outside the lab's home, which an unprivileged service may not be able to enter."""
        scratch = Path(tempfile.gettempdir()).resolve() / f"{_SCRATCH}{secrets.token_hex(8)}"
        self.folder.mkdir(parents=True, exist_ok=True)
        replace_file(self.folder / "scratch", os.fsencode(scratch))
        scratch.mkdir()
        scratch.chmod(0o711)
        return scratch

    def claim_project(self, name: str, engine: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        replace_file(self.folder / "project.json", compact(Project(name=name, engine=engine)))

    def launch(
        self,
        service: str,
        command: Sequence[str],
        *,
        stop_signal: str,
        cwd: Path,
        env: Mapping[str, str],
        stdout: int,
        stderr: int,
    ) -> subprocess.Popen[bytes]:
        """Start a process in its own session, where a terminal's Ctrl+C does not reach."""
        process = subprocess.Popen(
            [*_GATE, *command],
            cwd=cwd,
            env={**env, _TAG: self._tag(service)},
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        assert process.stdin is not None
        with process.stdin as gate:
            born = _born(psutil.Process(process.pid))
            owned = Owned(service=service, pid=process.pid, born=born, stop_signal=stop_signal)
            with (self.folder / "processes.jsonl").open("ab") as journal:
                journal.write(compact(owned) + b"\n")
            gate.write(b"\n")
        return process

    def end(self, service: str) -> list[int]:
        """Stop a service and all that it started, by force if need be. Return their IDs."""
        leaders = self._leaders(service)
        family = self._family(service, leaders)
        for leader, owned in leaders.items():
            strays.send([leader], signal.Signals[owned.stop_signal])
        # A frozen process hears nothing until it runs again.
        strays.send(family, signal.SIGCONT)
        _survivors(leaders, GRACE_SECONDS)
        family |= self._family(service, family)
        strays.send(family, signal.SIGKILL)
        if left := _survivors(family, GRACE_SECONDS):
            pids = ", ".join(str(process.pid) for process in left)
            raise HarnessFault(
                "cleanup_failed",
                f"Clean-up could not end process {pids} of {service}.",
                clean_up_after("End it yourself"),
            )
        return sorted(process.pid for process in family)

    def send(self, service: str, number: signal.Signals) -> None:
        """Signal a service and all that it started, even what it starts meanwhile."""
        reached: set[psutil.Process] = set()
        while fresh := self._family(service, self._leaders(service)) - reached:
            strays.send(fresh, number)
            reached |= fresh
            if number == signal.SIGCONT:
                return

    def kill_alone(self, service: str) -> None:
        """Kill a service's own process, and not what it started."""
        leaders = self._leaders(service)
        strays.send(leaders, signal.SIGKILL)
        _survivors(leaders, GRACE_SECONDS)

    def release(self, removed: Callable[[str], None] = lambda _: None) -> dict[str, list[int]]:
        """End every service, last started first, and delete all the rest and then this record."""
        services = dict.fromkeys(owned.service for owned in self._journal())
        ended = {service: pids for service in reversed(services) if (pids := self.end(service))}
        if project := self._project():
            from agentlab.stacks.containers.engine import remove_project

            remove_project(project.name, project.engine, removed)
        for folder in (self.scratch(), self.folder):
            try:
                if folder and folder.exists():
                    shutil.rmtree(folder)
            except OSError as error:
                raise HarnessFault(
                    "cleanup_failed",
                    f"Clean-up could not delete {folder}: {error}.",
                    clean_up_after("Delete it yourself"),
                ) from None
        return ended

    def _leaders(self, service: str) -> dict[psutil.Process, Owned]:
        entries = [owned for owned in self._journal() if owned.service == service]
        return {found: owned for owned in entries if (found := _find(owned))}

    def scratch(self) -> Path | None:
        pointer = self.folder / "scratch"
        scratch = Path(os.fsdecode(pointer.read_bytes())) if pointer.exists() else None
        return scratch if scratch and scratch.name.startswith(_SCRATCH) else None

    def _project(self) -> Project | None:
        claim = self.folder / "project.json"
        try:
            return Project.model_validate_json(claim.read_bytes()) if claim.exists() else None
        except ValueError:
            raise HarnessFault(
                "cleanup_failed",
                f"Clean-up cannot tell which containers are the stack's: {claim} is damaged.",
                clean_up_after("Remove them yourself, delete that file"),
            ) from None

    def _tag(self, service: str) -> str:
        return f"{self.scratch()}/{service}"

    def _journal(self) -> list[Owned]:
        journal = self.folder / "processes.jsonl"
        # A torn last line has no newline, and its process never passed the gate.
        lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
        try:
            return [Owned.model_validate_json(line) for line in lines]
        except ValueError:
            raise HarnessFault(
                "cleanup_failed",
                f"Clean-up cannot tell which processes are the stack's: {journal} is damaged.",
                clean_up_after("End them yourself, delete that file"),
            ) from None

    def _family(self, service: str, known: Iterable[psutil.Process]) -> set[psutil.Process]:
        """These, their descendants, and orphans that still carry the service's random tag."""
        return set(filter(_alive, strays.Family(None, _TAG, self._tag(service)).find(known)))


def clean_up_after(remedy: str) -> str:
    return f"{remedy}, then run `agentlab capture recover`, or `agentlab stack reset` if it was up."


def _born(process: psutil.Process) -> float:
    # Linux counts from boot, and its idea of the boot time moves when the clock is set.
    origin = psutil.boot_time() if sys.platform == "linux" else 0
    return round(process.create_time() - origin, 2)


def _find(owned: Owned) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        if _born(process := psutil.Process(owned.pid)) == owned.born:
            return process
    return None


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _survivors(processes: Iterable[psutil.Process], seconds: float) -> list[psutil.Process]:
    deadline = time.monotonic() + seconds
    while (left := list(filter(_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left


@contextmanager
def alone(lock: Path, doing: str) -> Iterator[None]:
    """The kernel frees the lock when its holder dies, so holding it proves that no other lives."""
    with lock.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                "conflict",
                f"Another command is {doing}.",
                "Wait for it to end, or stop it with Ctrl+C.",
            ) from None
        yield
