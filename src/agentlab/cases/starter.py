"""Writing a new case into the user's `scenarios/`, with its capture beside it."""

import os
from contextlib import suppress
from pathlib import Path

from agentlab.captures.beside import put_beside
from agentlab.captures.library import Library
from agentlab.cases.catalogue import USER_CASES, read_catalogue
from agentlab.contracts.errors import BadInput
from agentlab.contracts.files import read_text, write_output
from agentlab.contracts.settings import Settings
from agentlab.worlds.recording.draft import EXAMPLE_CAPTURE, draft_case, example_case


def write_case(name: str, capture_id: str | None, settings: Settings) -> tuple[Path, list[Path]]:
    """The case's file, and what was written. One that was downloaded only gains its capture."""
    capture = Library(settings.captures).open(capture_id or EXAMPLE_CAPTURE)
    text = draft_case(name, capture) if capture_id else example_case(name, capture)
    if taken := read_catalogue().sources.get(name):
        path = Path(os.path.relpath(taken[0].path))
        if capture_id and capture_id in read_text(path) and not (path.parent / capture_id).exists():
            return path, [put_beside(capture, path.parent)]
        raise BadInput("already_exists", f"{path} already defines {name}.", "Choose another name.")
    path = USER_CASES / f"{name}.toml"
    beside = [put_beside(capture, USER_CASES)] if capture_id else []
    with suppress(OSError):  # Writing the file then says what is wrong.
        USER_CASES.mkdir(exist_ok=True)
    write_output(path, text.encode())
    return path, [path, *beside]
