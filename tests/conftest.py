"""One real PostgreSQL server for each test process, and a fresh database for each test."""

import os
import uuid

import psycopg
import pytest
from hypothesis import settings as hypothesis_settings

from agentlab.contracts.settings import Settings
from agentlab.runs.lab import connect
from agentlab.store.migrations import migrate
from agentlab.store.postgres import embedded
from tests.support.commands import Commands

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _apart_from_the_users_own_lab(monkeypatch, tmp_path):
    """No test sees the user's settings, keys, `.env`, agents or cases."""
    kept = ("AGENTLAB_POSTGRES_BIN", "AGENTLAB_DEBUG")
    for name in list(os.environ):
        ours = name.startswith("AGENTLAB_") and name not in kept
        if ours or name.endswith(("_API_KEY", "_BASE_URL", "_OIDC_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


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


@pytest.fixture
def database_url(server_url):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, dbname="postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE agentlab")
        yield f"{server_url}&dbname={name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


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
    with Commands(lab.settings) as commands:
        yield commands
