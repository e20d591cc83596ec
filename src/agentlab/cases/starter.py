"""Writing a new case into the user's `scenarios/`, with its capture beside it."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlab.captures.library import Library
from agentlab.captures.transfer import put_beside
from agentlab.cases.catalogue import USER_CASES, read_catalogue
from agentlab.core.errors import BadInput
from agentlab.core.files import read_text, write_output
from agentlab.core.settings import Settings
from agentlab.worlds.recording.draft import EXAMPLE_CAPTURE, draft_case, example_case

LARGE_CAPTURE_BYTES = 50_000_000
"""About where hosts of git repositories begin to object to a file."""


@dataclass(frozen=True)
class NewCase:
    """`capture_left_out` says that the capture was too large to be copied unasked."""

    path: Path
    written: list[Path]
    capture_bytes: int
    capture_left_out: bool


def write_case(
    name: str, capture_id: str | None, settings: Settings, *, copy_large: bool = False
) -> NewCase:
    """A case that is there already, as one that was downloaded, only gains its capture."""
    capture = Library(settings.captures).open(capture_id or EXAMPLE_CAPTURE)
    text = draft_case(name, capture) if capture_id else example_case(name, capture)
    taken = read_catalogue().sources.get(name)
    path = Path(os.path.relpath(taken[0].path)) if taken else USER_CASES / f"{name}.toml"
    copied_before = (path.parent / capture.id).exists()
    if taken and not (capture_id and capture_id in read_text(path) and not copied_before):
        raise BadInput("already_exists", f"{path} already defines {name}.", "Choose another name.")
    size = sum(artifact.bytes for artifact in capture.manifest.artifacts.values())
    left_out = size > LARGE_CAPTURE_BYTES and not (copy_large or copied_before)
    written = [put_beside(capture, path.parent)] if capture_id and not left_out else []
    if not taken:
        with suppress(OSError):  # Writing the file then says what is wrong.
            USER_CASES.mkdir(exist_ok=True)
        write_output(path, text.encode())
        written.insert(0, path)
    return NewCase(path, written, size, left_out)
