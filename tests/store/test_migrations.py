from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.settings import bundled
from agentlab.store.database import Database
from agentlab.store.migrations import migrate
from agentlab.store.tables import REVISION, VERSION_TABLE, metadata


@pytest.fixture
def emptied(sql):
    sql.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


def test_the_tables_agree_with_the_migrations(lab):
    with lab.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})

        assert compare_metadata(context, metadata) == []
    assert ScriptDirectory(str(bundled("alembic"))).get_heads() == [REVISION]


def test_of_several_first_commands_at_once_one_migrates(database_url, sql, emptied):
    def first_command(_):
        with closing(Database(database_url, advice="")) as database:
            return migrate(database)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(first_command, range(4))) == [False, False, False, True]

    assert sql.execute(f"SELECT * FROM {VERSION_TABLE}").fetchall() == [(REVISION,)]


def test_jobs_from_before_recordings_are_kept_and_only_a_recording_has_no_run(
    lab, sql, emptied, monkeypatch
):
    add = "INSERT INTO jobs (id, kind, run_id, spec, status) VALUES (%s, %s, %s, '{}', 'queued')"
    with monkeypatch.context() as older:
        older.setattr("agentlab.store.migrations.REVISION", "0005")
        migrate(lab.database)
    sql.execute(add, ["old", "coverage", "run"])

    assert migrate(lab.database)

    sql.execute(add, ["new", "record", None])
    for refused in (["a", "record", None], ["b", "record", "other"], ["c", "review", None]):
        with pytest.raises(psycopg.IntegrityError):
            sql.execute(add, refused)
    assert sql.execute("SELECT id FROM jobs ORDER BY id").fetchall() == [("new",), ("old",)]


def test_a_newer_database_is_left_alone(lab, sql):
    sql.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")

    with pytest.raises(HarnessFault, match="newer Agent Lab"):
        migrate(lab.database)


def test_another_applications_database_is_left_as_it_was(lab, sql, emptied):
    sql.execute("CREATE TABLE events (id integer)")

    with pytest.raises(HarnessFault, match=r'"events" already exists.*an empty database'):
        migrate(lab.database)

    tables = sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert tables.fetchall() == [("events",)]


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db/lab", "postgres://me:hunter2%zz@db/lab"])
def test_a_wrong_address_is_refused_without_its_password(url):
    with pytest.raises(BadInput) as refused:
        Database(url, advice="")

    assert "hunter2" not in str(refused.value)
