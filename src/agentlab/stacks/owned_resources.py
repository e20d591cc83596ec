"""A record on disk of the processes, scratch folder and Docker project that a stack owns.

Each is written down before it exists, so a later command can clear them away after a SIGKILL.
"""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import lock_descriptor
from pydantic import Field

from agentlab.core.canonical import compact
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.files import replace_file
from agentlab.core.models import Model
from agentlab.process.process_tree import ProcessTree, send_each, wait_for_exit
from agentlab.process.supervisor import Launch, spawn
from agentlab.stacks.docker_engine import clean_up_after, remove_project

GRACE_SECONDS = 10

_SCRATCH = "agentlab-stack-"
_MARK = "AGENTLAB_STACK"
# The program runs only once its line arrives. If the lab dies first, the shell exits instead.
_GATE = ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "stack")


class ProcessRecord(Model):
    """A process on record. IDs get reused, so it is known by its ID and its start time."""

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
        """Create a scratch folder outside the lab's home, which a service may not enter."""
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
        """Start one of a service's processes. Its command runs only once it is on record."""

        def register(process: subprocess.Popen[bytes]) -> None:
            assert process.stdin is not None
            with process.stdin as gate:
                born = _born(psutil.Process(process.pid))
                entry = ProcessRecord(
                    service=service, pid=process.pid, born=born, stop_signal=stop_signal
                )
                with (self.folder / "processes.jsonl").open("ab") as journal:
                    journal.write(compact(entry) + b"\n")
                gate.write(b"\n")

        launch = Launch([*_GATE, *command], cwd, {**env, _MARK: self._mark_value(service)}, _MARK)
        return spawn(launch, register, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr)

    def end(self, service: str) -> list[int]:
        """Stop a service and all that it started, by force if need be. Return their IDs."""
        names = (entry.stop_signal for entry in self._journal() if entry.service == service)
        stop_signal = signal.Signals[next(names, "SIGTERM")]
        ended = self._tree(service).end(stop_signal, GRACE_SECONDS, whole_group=False)
        if left := wait_for_exit(ended, GRACE_SECONDS):
            pids = ", ".join(str(process.pid) for process in left)
            raise HarnessFault(
                "cleanup_failed",
                f"Clean-up could not end process {pids} of {service}.",
                clean_up_after("End it yourself"),
            )
        return sorted(process.pid for process in ended)

    def send(self, service: str, number: signal.Signals) -> None:
        """Signal a service and all that it started."""
        self._tree(service).send(number)

    def kill_leader(self, service: str) -> None:
        """Kill a service's own process, and not what it started."""
        leaders = self._tree(service).living_leaders()
        send_each(leaders, signal.SIGKILL)
        wait_for_exit(leaders, GRACE_SECONDS)

    def release(self, removed: Callable[[str], None] = lambda _: None) -> dict[str, list[int]]:
        """End every service, last started first, and delete all the rest and then this record."""
        services = dict.fromkeys(entry.service for entry in self._journal())
        ended = {service: pids for service in reversed(services) if (pids := self.end(service))}
        if project := self._project():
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

    def _mark_value(self, service: str) -> str:
        return f"{self.scratch()}/{service}"

    def _journal(self) -> list[ProcessRecord]:
        journal = self.folder / "processes.jsonl"
        # A torn last line has no newline, and its process never passed the gate.
        lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []
        try:
            return [ProcessRecord.model_validate_json(line) for line in lines]
        except ValueError:
            raise HarnessFault(
                "cleanup_failed",
                f"Clean-up cannot tell which processes are the stack's: {journal} is damaged.",
                clean_up_after("End them yourself, delete that file"),
            ) from None

    def _tree(self, service: str) -> ProcessTree:
        entries = (entry for entry in self._journal() if entry.service == service)
        return ProcessTree(
            _MARK, self._mark_value(service), [each.pid for each in entries if _exists(each)]
        )


def _born(process: psutil.Process) -> float:
    # Linux counts from boot, and its idea of the boot time moves when the clock is set.
    origin = psutil.boot_time() if sys.platform == "linux" else 0
    return round(process.create_time() - origin, 2)


def _exists(entry: ProcessRecord) -> bool:
    try:
        return _born(psutil.Process(entry.pid)) == entry.born
    except psutil.Error:
        return False


@contextmanager
def lock_or_refuse(lock: Path, doing: str) -> Iterator[None]:
    """Hold a lock, or refuse because another command is `doing` the same work.

    The kernel frees the lock when its holder dies, so holding it proves that no other is alive.
    """
    with lock.open("a") as file:
        if not lock_descriptor(file.fileno(), blocking=False):
            raise BadInput(
                "conflict",
                f"Another command is {doing}.",
                "Wait for it to end, or stop it with Ctrl+C.",
            )
        yield
