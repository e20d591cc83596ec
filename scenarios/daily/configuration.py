"""A service's settings, in a file in its working folder, so that they can change while it runs."""

import json
import os
from pathlib import Path

FILE = Path("settings.json")
PREFIX = "DAILY_"
MISSING = os.EX_CONFIG
"""The exit status of a service that lacks a setting."""


def initial() -> dict[str, str]:
    """What the file holds at first: each `DAILY_NAME` variable, as `NAME`."""
    given = {name: value for name, value in os.environ.items() if name.startswith(PREFIX)}
    return {name.removeprefix(PREFIX): value for name, value in given.items()}


def read() -> dict[str, str]:
    return json.loads(FILE.read_text())


def write(settings: dict[str, str]) -> None:
    draft = FILE.with_suffix(".new")
    draft.write_text(json.dumps(settings, indent=2))
    draft.replace(FILE)
