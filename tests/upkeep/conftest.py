import psycopg
import pytest

from agentlab.store.postgres import programs


@pytest.fixture(autouse=True)
def _the_servers_own_programs(server_url, monkeypatch, _apart_from_the_users_own_lab):
    """Or each new home would download them, on a machine that has none."""
    with psycopg.connect(server_url) as sql:
        [folder] = sql.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()
    monkeypatch.setenv(programs.CHOICE, folder)
