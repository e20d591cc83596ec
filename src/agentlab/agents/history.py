"""Reading an agent's files as a git commit has them, without touching the working tree."""

import subprocess
from pathlib import Path

from agentlab.contracts.errors import BadInput
from agentlab.contracts.files import MAX_TEXT_BYTES, decode_text


def read_committed(path: Path, revision: str) -> str:
    origin = f"{path} at {revision}"
    if not revision.strip() or revision.startswith("-"):
        raise BadInput("invalid_agent", "@git: needs a revision.", "For example NAME@git:main.")
    # The file's own folder may not exist any more, so git is asked from the nearest that does.
    whole = path.resolve()
    folder = next(parent for parent in whole.parents if parent.is_dir())
    command = ["git", "-C", str(folder), "cat-file", "blob"]
    try:
        shown = subprocess.run(
            [*command, f"{revision}:./{whole.relative_to(folder).as_posix()}"],
            capture_output=True,
            stdin=subprocess.DEVNULL,
            check=False,
        )
    except FileNotFoundError:
        raise BadInput("missing_program", "@git: needs git.", "Install git.") from None
    if shown.returncode:
        reason = shown.stderr.decode(errors="replace").strip().removeprefix("fatal: ").rstrip(".")
        raise BadInput(
            "invalid_agent",
            f"git cannot show {origin}: {reason}.",
            "Check the revision. In CI, fetch it first: a shallow clone may not have it.",
        )
    return decode_text(shown.stdout, origin, limit=MAX_TEXT_BYTES)
