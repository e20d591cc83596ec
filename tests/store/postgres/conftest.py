"""Homes whose servers are stopped afterwards."""

import os
import shutil

import pytest

from agentlab.store.postgres import embedded, programs
from tests.support.programs import missing


@pytest.fixture(scope="session")
def made_home(tmp_path_factory):
    """A stopped home to copy, which is much quicker than another initdb."""
    home = tmp_path_factory.mktemp("made")
    embedded.start(home)
    embedded.stop(home)
    return home


@pytest.fixture
def new_home(tmp_path, made_home, monkeypatch):
    """Build a home called `name`, with a database unless it is `empty`."""
    monkeypatch.setenv(programs.CHOICE, str(programs.obtain(made_home).bin))
    homes = []

    def build(name="home", *, empty=False):
        homes.append(tmp_path / name)
        if not empty:
            shutil.copytree(made_home / "postgres", homes[-1] / "postgres")
        return homes[-1]

    yield build
    for home in homes:
        embedded.stop(home)


@pytest.fixture
def home(new_home):
    return new_home()


@pytest.fixture
def as_root():
    if os.geteuid() != 0:
        missing("needs root")


@pytest.fixture
def shadow(tmp_path, monkeypatch):
    """Put a shell script first on PATH, and return its folder."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
        return folder

    return write
