"""Copies of the example stack, and what it needs to run on a real Docker engine."""

import shutil
from pathlib import Path

from tests.support.images import docker
from tests.support.programs import missing

EXAMPLE = Path(__file__).parents[2] / "examples" / "stack"


def bakery(folder, *edits):
    """Each edit is a file's name, some text in it, and what to put there."""
    copy = shutil.copytree(EXAMPLE, folder / "bakery")
    for name, old, new in edits:
        text = (copy / name).read_text()
        assert old in text
        (copy / name).write_text(text.replace(old, new))
    return copy / "stack.toml"


def need_docker():
    if not shutil.which("docker") or docker("info", check=False).returncode:
        missing("No Docker engine answers")
    if not shutil.which("docker-compose") and docker("compose", "version", check=False).returncode:
        missing("Neither `docker compose` nor `docker-compose` is installed")
