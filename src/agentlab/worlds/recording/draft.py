"""The text of a new case file, which the command writes and the workbench offers for download."""

import json
import re
from collections.abc import Sequence

from agentlab.captures.folder import Capture
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.worlds.recording.setup import BLANK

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
    """Each ticked record becomes a fact."""
    blank: Json = {"title": f"{BLANK}: what the records show", "text": f"{BLANK}: words in them"}
    facts = [{"title": _title(capture, each), "ids": [each]} for each in dict.fromkeys(ticked)]
    choices = [f"{BLANK}: the true cause", f"{BLANK}: a plausible wrong one"]
    return _spell(name, capture, choices, facts or [blank])


def example_case(name: str, capture: Capture) -> str:
    choices = ["The database was shut down", "The disk was full", "A password was wrong"]
    facts: list[Json] = [
        {"title": "The feed failed", "path": "/feed", "status": "5xx"},
        {"title": "The database ended its connections", "text": "administrator command"},
    ]
    return _spell(name, capture, choices, facts)


def _spell(name: str, capture: Capture, choices: list[str], facts: list[Json]) -> str:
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
    """Printable text, and a list of it, is spelt alike in JSON and in TOML."""
    return json.dumps(value, ensure_ascii=False)
