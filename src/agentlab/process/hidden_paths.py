"""Start a program that cannot see a few paths, and is otherwise as free as its user."""

import functools
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from agentlab.core.errors import HarnessFault

_SCRIPT = Path(__file__).with_name("hide_and_exec.py")
_PROBE_SECONDS = 60


@functools.cache
def why_paths_cannot_be_hidden() -> str | None:
    """Say why this machine cannot hide paths, or return None if it can.

    Hiding needs Linux, and a mount namespace for this user.
    """
    if sys.platform != "linux":
        return "only Linux has mount namespaces"
    probe = hiding_command(["/bin/sh", "-c", '! [ -e "$0" ]', str(_SCRIPT)], [_SCRIPT.parent], 1)
    tried = subprocess.run(
        probe, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS, check=False
    )
    return "this system gives the lab no mount namespace" if tried.returncode else None


def hiding_command(command: Sequence[str], hidden: Iterable[Path], report: int) -> list[str]:
    """Wrap a command so that it cannot see the `hidden` paths.

    `report` is a descriptor that the command inherits. Give what it yields to `check_report`.
    """
    paths = [os.path.realpath(path) for path in hidden]
    return [sys.executable, "-I", "-S", str(_SCRIPT), str(report), *paths, "--", *command]


def check_report(report: bytes) -> None:
    """Raise OSError if the command could not start, as starting it directly would have."""
    match report.split():
        case [b"exec", number]:
            raise OSError(int(number), os.strerror(int(number)))
        case [_, number]:
            raise HarnessFault(
                "cannot_hide",
                f"The lab's files could not be hidden from the agent: {os.strerror(int(number))}.",
                "Run `agentlab doctor`.",
            )


def sparing(hidden: Iterable[Path], needed: Sequence[Path]) -> Iterator[Path]:
    """List the hidden paths, replacing one that holds a `needed` path by its other entries."""
    kept = [Path(os.path.realpath(path)) for path in needed]
    for path in (Path(os.path.realpath(each)) for each in hidden):
        if not any(each.is_relative_to(path) for each in kept):
            yield path
        elif path not in kept and path.is_dir():
            yield from sparing(path.iterdir(), kept)
