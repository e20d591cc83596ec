"""Run one Python script on a workspace, within limits and with no network.

Nothing is kept between calls: the caller passes the workspace in and gets it back.
"""

import asyncio
import io
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.events import Output
from agentlab.core.redaction import Redactor
from agentlab.process.output import Kept
from agentlab.process.sandbox.choice import all_of_the_lab
from agentlab.process.sandbox.session import OutOfMemory, confined
from agentlab.process.sandbox.spec import DATA, SANDBOX_FAILED, WORKSPACE, Bounds, Room, SandboxSpec
from agentlab.process.sandbox.workspaces import MOST_PATH_BYTES, fits, folders_of, is_usable

__all__ = ["BAD_ERRAND", "DATA", "WORKSPACE", "Bounds", "Done", "Script", "is_usable", "run_script"]

BAD_ERRAND = "bad_errand"

Bound = Literal["time", "memory", "processes", "disk", "output"]

_REPORT_SECONDS = 60
_VARIABLES = {
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    # Otherwise importing numpy starts a thread for each core, and they count as processes.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Script:
    script: str
    """A path within the workspace."""
    workspace: Mapping[str, bytes] = field(repr=False)
    """By relative POSIX path. Inside, it is WORKSPACE, the working directory."""
    read_only: Mapping[str, bytes] = field(repr=False)
    """By file name. Inside, they are in DATA."""
    bounds: Bounds
    hidden: Sequence[Path] = ()
    """Besides the lab's own files, which are always hidden."""


@dataclass(frozen=True)
class Done:
    status: int | None
    """Negative for a signal, and None if the script had to be ended."""
    stdout: Output
    stderr: Output
    stopped_by: Bound | None
    """The bound that it passed. One that ends quickly may have a status as well."""
    workspace: dict[str, bytes] = field(repr=False)
    """Its regular files afterwards."""
    left_out: list[str]
    """Links, devices and unusable names, which are never followed or read."""
    read_only_sha256: dict[str, str]
    """As found inside after the code ended."""
    whole: bool = True
    """False if a bound kept the workspace from coming back. It is then the one passed in."""


def run_script(errand: Script) -> Done:
    """Run a script in the sandbox. Whatever it does is a result; a sandbox failure raises."""
    _check(errand)
    bounds, sizes = errand.bounds, list(map(len, errand.workspace.values()))
    even = bounds.output_bytes + bounds.output_bytes % 2
    stdout, stderr = Kept(even), Kept(even)
    if not fits(sizes, len(folders_of(errand.workspace)), bounds.disk_bytes, bounds.files):
        return _undone(errand, "disk", stdout, stderr)
    try:
        returned = io.BytesIO(asyncio.run(_run(errand, stdout, stderr)))
    except OutOfMemory:
        return _undone(errand, "memory", stdout, stderr)
    report = json.loads(returned.readline())
    kept = report.pop("sizes")
    files = {name: returned.read(size) for name, size in (kept or {}).items()}
    return Done(
        stdout=_text(stdout),
        stderr=_text(stderr),
        workspace=dict(errand.workspace) if kept is None else files,
        whole=kept is not None,
        **report,
    )


def _undone(errand: Script, bound: Bound, stdout: Kept, stderr: Kept) -> Done:
    """Build the result of a script that gave no report. Its files are as they were passed in."""
    hashes = {name: sha256(content) for name, content in errand.read_only.items()}
    workspace = dict(errand.workspace)
    return Done(None, _text(stdout), _text(stderr), bound, workspace, [], hashes, whole=False)


def _text(kept: Kept) -> Output:
    """Decode a script's output. It is given no secret, so there is none to redact."""
    return kept.saved(Redactor(patterns=False))


def _check(errand: Script) -> None:
    unusable = [name for name in errand.workspace if not is_usable(name)]
    unusable += [name for name in errand.read_only if "/" in name or not is_usable(name)]
    if unusable:
        raise BadInput(
            BAD_ERRAND,
            f"{unusable[0][:80]!a} cannot name a file in the sandbox.",
            f"Use a plain relative path within {MOST_PATH_BYTES} bytes, with no `..` or `\\`.",
        )
    if both := folders_of(errand.workspace).intersection(errand.workspace):
        problem = f"{min(both)[:80]!a} is both a file and a folder."
        raise BadInput(BAD_ERRAND, problem, "Rename one of them.")
    if errand.script not in errand.workspace:
        problem = f"There is no {errand.script[:80]!a} in the workspace."
        raise BadInput(BAD_ERRAND, problem, "Write the script first.")


async def _run(errand: Script, stdout: Kept, stderr: Kept) -> bytearray:
    cell = SandboxSpec(
        command=[sys.executable, f"{WORKSPACE}/{errand.script}"],
        original=Path(WORKSPACE),
        files={},
        variables=_VARIABLES,
        port=None,
        hidden=[*errand.hidden, *all_of_the_lab()],
        room=Room(errand.bounds, errand.workspace, errand.read_only),
    )
    async with confined(cell, stdout, stderr) as program:
        with suppress(TimeoutError):
            await asyncio.wait_for(program.exited.wait(), errand.bounds.seconds + _REPORT_SECONDS)
    if program.status is None:
        raise HarnessFault(SANDBOX_FAILED, "The sandbox gave no report.", "Run `agentlab doctor`.")
    return program.returned
