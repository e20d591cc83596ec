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
from agentlab.process.output import OutputBuffer
from agentlab.process.sandbox.choice import all_lab_files
from agentlab.process.sandbox.session import OutOfMemory, sandboxed
from agentlab.process.sandbox.spec import (
    DATA,
    SANDBOX_FAILED,
    WORKSPACE,
    Bounds,
    SandboxSpec,
    ScriptLimits,
)
from agentlab.process.sandbox.workspaces import MAX_PATH_BYTES, fits, folders_of, is_usable

__all__ = [
    "DATA",
    "INVALID_SCRIPT",
    "WORKSPACE",
    "Bounds",
    "Script",
    "ScriptResult",
    "is_usable",
    "run_script",
]

INVALID_SCRIPT = "invalid_script"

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
class ScriptResult:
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


def run_script(request: Script) -> ScriptResult:
    """Run a script in the sandbox. Whatever it does is a result; a sandbox failure raises."""
    _check(request)
    bounds, sizes = request.bounds, list(map(len, request.workspace.values()))
    even = bounds.output_bytes + bounds.output_bytes % 2
    stdout, stderr = OutputBuffer(even), OutputBuffer(even)
    if not fits(sizes, len(folders_of(request.workspace)), bounds.disk_bytes, bounds.files):
        return _unreported(request, "disk", stdout, stderr)
    try:
        returned = io.BytesIO(asyncio.run(_run(request, stdout, stderr)))
    except OutOfMemory:
        return _unreported(request, "memory", stdout, stderr)
    report = json.loads(returned.readline())
    kept = report.pop("sizes")
    files = {name: returned.read(size) for name, size in (kept or {}).items()}
    return ScriptResult(
        stdout=_text(stdout),
        stderr=_text(stderr),
        workspace=dict(request.workspace) if kept is None else files,
        whole=kept is not None,
        **report,
    )


def _unreported(
    request: Script, bound: Bound, stdout: OutputBuffer, stderr: OutputBuffer
) -> ScriptResult:
    """Build the result of a script that gave no report. Its files are as they were passed in."""
    hashes = {name: sha256(content) for name, content in request.read_only.items()}
    workspace = dict(request.workspace)
    return ScriptResult(
        None, _text(stdout), _text(stderr), bound, workspace, [], hashes, whole=False
    )


def _text(kept: OutputBuffer) -> Output:
    """Decode a script's output. It is given no secret, so there is none to redact."""
    return kept.saved(Redactor(patterns=False))


def _check(request: Script) -> None:
    unusable = [name for name in request.workspace if not is_usable(name)]
    unusable += [name for name in request.read_only if "/" in name or not is_usable(name)]
    if unusable:
        raise BadInput(
            INVALID_SCRIPT,
            f"{unusable[0][:80]!a} cannot name a file in the sandbox.",
            f"Use a plain relative path within {MAX_PATH_BYTES} bytes, with no `..` or `\\`.",
        )
    if both := folders_of(request.workspace).intersection(request.workspace):
        problem = f"{min(both)[:80]!a} is both a file and a folder."
        raise BadInput(INVALID_SCRIPT, problem, "Rename one of them.")
    if request.script not in request.workspace:
        problem = f"There is no {request.script[:80]!a} in the workspace."
        raise BadInput(INVALID_SCRIPT, problem, "Write the script first.")


async def _run(request: Script, stdout: OutputBuffer, stderr: OutputBuffer) -> bytearray:
    spec = SandboxSpec(
        command=[sys.executable, f"{WORKSPACE}/{request.script}"],
        original=Path(WORKSPACE),
        files={},
        variables=_VARIABLES,
        port=None,
        hidden=[*request.hidden, *all_lab_files()],
        script=ScriptLimits(request.bounds, request.workspace, request.read_only),
    )
    async with sandboxed(spec, stdout, stderr) as program:
        with suppress(TimeoutError):
            await asyncio.wait_for(program.exited.wait(), request.bounds.seconds + _REPORT_SECONDS)
    if program.status is None:
        raise HarnessFault(SANDBOX_FAILED, "The sandbox gave no report.", "Run `agentlab doctor`.")
    return program.returned
