"""Keep a trial's files by hash, and run code on them in the sandbox."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from agentlab.core.attachments import FileStore
from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.models import Json, Model
from agentlab.process.sandbox.script_run import (
    DATA,
    Bounds,
    Script,
    ScriptResult,
    is_usable,
    run_script,
)
from agentlab.process.sandbox.workspaces import fits, folders_of
from agentlab.worlds.analyst import querying
from agentlab.worlds.analyst.datasets import SOURCE_FILE, Source
from agentlab.worlds.analyst.rendering import FOLDER

SOURCE_PATH = f"{DATA}/{SOURCE_FILE}"

_MIB = 1024 * 1024
BOUNDS = Bounds(
    seconds=30,
    memory_bytes=512 * _MIB,
    processes=32,
    disk_bytes=8 * _MIB,
    output_bytes=32 * 1024,
    files=200,
)


class State(Model):
    source: Source
    source_sha256: str
    """The hash of the database as the trial began, or as it was after code changed it."""
    files: dict[str, str] = Field(default_factory=dict)
    rendered: dict[str, str] = Field(default_factory=dict)
    """The hashes of what the renderer last made. Code can rewrite the manifest, but not this."""

    @property
    def bundle(self) -> dict[str, str]:
        """The hashes of the files that are in the bundle's folder now."""
        inside = {name: each for name, each in self.files.items() if name.startswith(FOLDER)}
        return {name.removeprefix(FOLDER): each for name, each in inside.items()}


@dataclass(frozen=True)
class Workspace:
    state: State
    shelf: FileStore

    def read(self, path: str) -> bytes:
        if path not in self.state.files:
            raise BadInput("not_found", f"The workspace has no file {path[:80]!r}.")
        return self.shelf.get(self.state.files[path])

    def contents(self) -> dict[str, bytes]:
        return {name: self.shelf.get(each) for name, each in self.state.files.items()}

    def with_file(self, path: str, content: bytes) -> State:
        return self._with_files(self.contents() | {path: content})

    def with_bundle(self, bundle: Mapping[str, bytes]) -> State:
        kept = {n: each for n, each in self.contents().items() if not f"{n}/".startswith(FOLDER)}
        state = self._with_files(kept | {FOLDER + name: each for name, each in bundle.items()})
        return state.model_copy(update={"rendered": state.bundle})

    def run(self, path: str, code: bytes) -> tuple[ScriptResult, State]:
        database = self.state.source.as_sqlite()
        done = _within_bounds(path, _checked(self.contents() | {path: code}), database)
        state = self._with_files(done.workspace)
        if (found := done.read_only_sha256.get(SOURCE_FILE, "")) != sha256(database):
            state = state.model_copy(update={"source_sha256": found})
        return done, state

    def query(self, sql: str) -> Json:
        """Run a query in a folder of its own, so that nothing in the workspace affects it."""
        files = {
            "querying.py": Path(querying.__file__).read_bytes(),
            querying.REQUEST: json.dumps({"database": SOURCE_PATH, "sql": sql}).encode(),
        }
        done = _within_bounds("querying.py", files, self.state.source.as_sqlite())
        if done.status != 0:
            raise HarnessFault("tool_crashed", "The lab's tool query crashed in the sandbox.")
        result: Json = json.loads(done.stdout.text)
        if "error" in result:
            raise BadInput("invalid_query", result["error"])
        return result

    def _with_files(self, files: Mapping[str, bytes]) -> State:
        hashes = {name: self.shelf.put(each) for name, each in sorted(_checked(files).items())}
        return self.state.model_copy(update={"files": hashes})


def _checked(files: Mapping[str, bytes]) -> Mapping[str, bytes]:
    if unusable := [name for name in files if not is_usable(name)]:
        wanted = "Give a printable path within the workspace, with no `..` and no leading `/`."
        raise BadInput("invalid_input", f"{unusable[0][:80]!a} cannot name a file. {wanted}")
    folders = folders_of(files)
    if both := folders.intersection(files):
        raise BadInput("invalid_input", f"{min(both)[:80]!r} cannot be both a file and a folder.")
    if not fits(list(map(len, files.values())), len(folders), BOUNDS.disk_bytes, BOUNDS.files):
        raise BadInput("too_large", f"The workspace may hold {limits()['disk']}. Delete some.")
    return files


def limits() -> dict[str, str]:
    return {
        "time": f"{BOUNDS.seconds:g} seconds",
        "memory": f"{BOUNDS.memory_bytes // _MIB} MiB of memory",
        "processes": f"{BOUNDS.processes} processes and threads",
        "disk": f"{BOUNDS.disk_bytes // _MIB} MiB in {BOUNDS.files} files",
        "output": f"{BOUNDS.output_bytes:,} bytes of printed output",
    }


def _within_bounds(script: str, files: Mapping[str, bytes], database: bytes) -> ScriptResult:
    done = run_script(Script(script, files, {SOURCE_FILE: database}, BOUNDS))
    if done.stopped_by:
        raise BadInput(
            "sandbox_limit",
            f"It was stopped at the sandbox's limit of {limits()[done.stopped_by]}. "
            "The workspace is as it was before this call.",
        )
    return done
