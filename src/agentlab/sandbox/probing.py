"""Trying a sandbox's own program once, to learn whether it works here."""

import subprocess
from collections.abc import Sequence

from agentlab.sandbox.cells import Unusable

_SECONDS = 60


def output_of(command: Sequence[str], complaint: str) -> str:
    """If it fails, `complaint` is raised with the reason in place of its `{}`."""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS, check=False
        )
    except subprocess.TimeoutExpired:
        reason = f"no answer in {_SECONDS} seconds"
    except OSError as error:
        reason = str(error.strerror)
    else:
        if done.returncode == 0:
            return done.stdout.decode(errors="replace").strip()
        reason = reason_in(done.stderr) or f"status {done.returncode}"
    raise Unusable(complaint.replace("{}", reason))


def reason_in(stderr: bytes) -> str:
    lines = stderr.decode(errors="replace").splitlines()
    telling = [line.strip() for line in lines if line.strip() and "--help" not in line]
    return telling[-1][:300].rstrip(".") if telling else ""
