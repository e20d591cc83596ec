"""One real PostgreSQL server for each test process, and an empty database for each test."""

import gc
import os
import shutil
from contextlib import closing

import psycopg
import pytest
from hypothesis import settings as hypothesis_settings

from agentlab.core.settings import Settings
from agentlab.repairs.history import load_repair
from agentlab.store.lab import connect
from agentlab.store.migrations import migrate
from agentlab.store.postgres import embedded
from tests.support import forked, repairs
from tests.support.commands import Commands
from tests.support.databases import TEMPLATE, Databases
from tests.support.model_server import ModelServer

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

gc.set_threshold(50_000)  # At the default, searching for cycles is a tenth of a test process.


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    """Before any test, since some count the processes that they leave."""
    forked.start_server()


@pytest.fixture(autouse=True)
def _apart_from_the_users_own_lab(monkeypatch, tmp_path):
    """No test sees the user's settings, keys, `.env`, agents or cases."""
    _set_apart(monkeypatch, tmp_path)


def _set_apart(monkeypatch, folder):
    kept = ("AGENTLAB_POSTGRES_BIN", "AGENTLAB_DEBUG", "AGENTLAB_CHROMIUM")
    for name in list(os.environ):
        ours = name.startswith("AGENTLAB_") and name not in kept
        if ours or name.endswith(("_API_KEY", "_BASE_URL", "_OIDC_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(folder)


@pytest.fixture(scope="session")
def server_url(tmp_path_factory):
    """Its `agentlab` database is migrated once, and is the template of every other."""
    home = tmp_path_factory.mktemp("server")
    url = embedded.start(home)
    template = connect(Settings(home=home))
    migrate(template.database)
    template.database.close()
    yield url
    embedded.stop(home)


@pytest.fixture(scope="session")
def databases(server_url):
    with closing(Databases(server_url)) as made:
        yield made


@pytest.fixture
def database_url(databases, request):
    with databases.lend("held" if "held" in request.fixturenames else TEMPLATE) as url:
        yield url


@pytest.fixture
def lab(tmp_path, database_url):
    opened = connect(Settings(home=tmp_path / "home", database_url=database_url))
    yield opened
    opened.database.close()


@pytest.fixture
def sql(database_url):
    """An administrator's own connection, which commits each statement."""
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def agentlab(lab):
    """The real commands, as processes, on the same home and database as `lab`."""
    with Commands(lab.settings, cold=False) as commands:
        yield commands


@pytest.fixture(scope="session")
def _held_once(server_url, tmp_path_factory):
    """The database `held`, and a folder with the home and the project that go with it."""
    root = tmp_path_factory.mktemp("held").resolve()
    (root / "project").mkdir()
    with psycopg.connect(server_url, dbname="postgres", autocommit=True) as admin:
        admin.execute("CREATE DATABASE held TEMPLATE agentlab")
    with ModelServer(repairs.obedient) as server:
        with pytest.MonkeyPatch.context() as monkeypatch:
            _set_apart(monkeypatch, root / "project")
            lab = connect(Settings(home=root / "home", database_url=f"{server_url}&dbname=held"))
            repairs.write_project(server)
            repair = repairs.triaged(lab, run=repairs.failed_run(lab).header.id)
            repairs.validate(
                lab, repairs.propose(lab, repair, idle=repairs.IDLE, good=repairs.GOOD)
            )
            lab.database.close()
        shutil.copytree(root / "project", root / "pristine")
        yield root


@pytest.fixture
def held(_held_once, lab, monkeypatch):
    """A repair in `lab`, from a failed run, with idle.md rejected and good.md held for review.

    Its history names the project's folder, so that is restored in place and made the current one.
    """
    shutil.rmtree(_held_once / "project")
    monkeypatch.chdir(shutil.copytree(_held_once / "pristine", _held_once / "project"))
    shutil.copytree(_held_once / "home/keys", lab.settings.home / "keys")
    return load_repair(lab, "latest")


@pytest.fixture
def no_sandbox(monkeypatch):
    """A machine with neither program. Its image is one for which no sandbox is remembered."""
    which, absent = shutil.which, ("bwrap", "docker")
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: None if name in absent else which(name, **more)
    )
    monkeypatch.setenv("AGENTLAB_SANDBOX_IMAGE", "absent")
