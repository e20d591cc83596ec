"""Make a case for a capture: a ready one in memory, or a file for its author to fill in."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agentlab.captures.folder import Capture
from agentlab.captures.library import Library
from agentlab.captures.transfer import copy_to_case_folder
from agentlab.cases.catalogue import USER_CASES, read_catalogue
from agentlab.core.cases import ANY_RECORDING, BLANK, Case
from agentlab.core.errors import BadInput
from agentlab.core.files import read_text, write_output
from agentlab.core.models import Json
from agentlab.core.settings import Settings

EXAMPLE_CAPTURE = "20261225T102747Z-01b6c1"
"""The bundled recording in which Daily's database is shut down."""

_FILE = """\
id = "{name}"
version = 1  # Raise it when you change a case that agents have run.
title = "An incident in {app}"
world = "recording"
task = "Something went wrong in {app}. Find out what caused it."
tools = ["get-summary", "get-logs", "get-http-observations"]

[setup]
capture = "{capture}"
evidence_sha256 = "{sha256}"
conclusions = [  # Agents see these shuffled.
{choices}]

[expect]
conclusion = {right}

# An answer must cite a record of each fact: one of its `ids`, or one that fits its `service`,
# `text`, `level`, `since` and `until` (for requests: `path`, `status`, `since` and `until`).
{facts}"""


def draft_case(name: str, capture: Capture, ticked: Sequence[str] = ()) -> str:
    """Return the text of a case file to fill in, with a fact for each ticked record."""
    blank: Json = {"title": f"{BLANK}: what the records show", "text": f"{BLANK}: words in them"}
    facts = [{"title": _title(capture, each), "ids": [each]} for each in dict.fromkeys(ticked)]
    choices = [f"{BLANK}: the true cause", f"{BLANK}: a plausible wrong one"]
    return _file_text(name, capture, choices, facts or [blank])


def example_case(name: str, capture: Capture) -> str:
    choices = ["The database was shut down", "The disk was full", "A password was wrong"]
    facts: list[Json] = [
        {"title": "The feed failed", "path": "/feed", "status": "5xx"},
        {"title": "The database ended its connections", "text": "administrator command"},
    ]
    return _file_text(name, capture, choices, facts)


def _file_text(name: str, capture: Capture, choices: list[str], facts: list[Json]) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,79}", name) or name in (
        "suite",
        "stack",
        "pyproject",
    ):
        raise BadInput(
            "invalid_input",
            f"{name[:80]!r} cannot name a case. Use up to 80 small letters, digits and -, as in "
            "checkout-outage, and not suite, stack or pyproject.",
        )
    tables = (
        "[[expect.facts]]\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in fact.items())
        for fact in facts
    )
    return _FILE.format(
        name=name,
        app=capture.manifest.app,
        capture=capture.id,
        sha256=capture.pins.evidence,
        choices="".join(f"  {_toml(choice)},\n" for choice in choices),
        right=_toml(choices[0]),
        facts="\n".join(tables),
    )


def _title(capture: Capture, record_id: str) -> str:
    record = capture.record(record_id)
    if record is None:
        raise BadInput("not_found", f"This capture has no record {record_id[:80]!r}.")
    if record["kind"] == "log":
        said = f"{record['service']} logged: {record['message']}"
    else:
        ending = (record.get("response") or {}).get("status", "no response")
        said = f"{record['method']} {record['path']} got {ending}"
    words = "".join(each if each.isprintable() else " " for each in said[:300]).split()
    return " ".join(words)[:100]


def _toml(value: object) -> str:
    """Format printable text, or a list of it, as TOML. For these, TOML and JSON are the same."""
    return json.dumps(value, ensure_ascii=False)


LARGE_CAPTURE_BYTES = 50_000_000
"""The size at which hosts of git repositories begin to object to a file."""


_TASK = (
    "Investigate how the application behaved during the recorded period. Find out whether its "
    "requests failed, what probably caused that, and whether they recovered. Cite the records "
    "that support your answer, and say what remains uncertain."
)


def case_for_capture(capture_id: str, settings: Settings) -> Case:
    """Return a case that asks whether the capture's requests failed, why, and if they recovered."""
    library = Library(settings.captures)
    shelf = library.location_of(capture_id)
    capture = library.open(capture_id, shelf)
    setup: Json = {"capture": capture.id, "evidence_sha256": capture.pins.evidence, "shelf": shelf}
    if hasattr(capture.manifest.settings, "fault"):  # The recorder saves each line as it comes.
        setup["join_errors"] = True
    return Case(
        id=ANY_RECORDING,
        version=1,
        title=f"A recording of {capture.manifest.app}",
        world="recording",
        task=_TASK,
        tools=("get-logs", "get-http-observations", "get-summary"),
        setup=setup,
    )


@dataclass(frozen=True)
class NewCase:
    """What `write_case` wrote. `capture_left_out` means that it was too large to copy unasked."""

    path: Path
    written: list[Path]
    capture_bytes: int
    capture_left_out: bool


def write_case(
    name: str, capture_id: str | None, settings: Settings, *, copy_large: bool = False
) -> NewCase:
    """Write a case file and copy its capture beside it. An existing case only gains the capture."""
    capture = Library(settings.captures).open(capture_id or EXAMPLE_CAPTURE)
    text = draft_case(name, capture) if capture_id else example_case(name, capture)
    taken = read_catalogue().sources.get(name)
    path = Path(os.path.relpath(taken[0].path)) if taken else USER_CASES / f"{name}.toml"
    copied_before = (path.parent / capture.id).exists()
    if taken and not (capture_id and capture_id in read_text(path) and not copied_before):
        raise BadInput("already_exists", f"{path} already defines {name}.", "Choose another name.")
    size = sum(artifact.bytes for artifact in capture.manifest.artifacts.values())
    left_out = size > LARGE_CAPTURE_BYTES and not (copy_large or copied_before)
    written = [copy_to_case_folder(capture, path.parent)] if capture_id and not left_out else []
    if not taken:
        with suppress(OSError):  # Writing the file then says what is wrong.
            USER_CASES.mkdir(exist_ok=True)
        write_output(path, text.encode())
        written.insert(0, path)
    return NewCase(path, written, size, left_out)
