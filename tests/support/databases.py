"""Migrated, empty databases on one real server, for a test each."""

import uuid
from contextlib import contextmanager, suppress

import psycopg

from agentlab.store.tables import VERSION_TABLE

TEMPLATE = "agentlab"

_CATALOGS = ("class", "attribute", "trigger", "proc", "constraint", "namespace", "statistic")
_DEFINING = (VERSION_TABLE, *(f"pg_{name}" for name in _CATALOGS))
# A row's xmin changes whenever the row does, and a copy of a database keeps it.
_SHAPE = "SELECT " + ", ".join(f"(SELECT sum(xmin::text::bigint) FROM {t})" for t in _DEFINING)
_END_SESSIONS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
_EMPTY = f"""
    SET session_replication_role = replica; SET synchronous_commit = off;
    DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT tablename FROM pg_tables
            WHERE schemaname = 'public' AND tablename <> '{VERSION_TABLE}'
        LOOP EXECUTE format('DELETE FROM %I', name); END LOOP;
    END $$;
    SELECT setval(seqrelid, seqstart, false) FROM pg_sequence
"""


class Databases:
    """Copying and dropping a database costs more than most tests, so one is emptied and lent again.

    It gets a new name first, so nothing that a test has left running can reach the next test.
    One whose schema a test has changed is dropped.
    """

    def __init__(self, server_url):
        self._url, self._used = server_url, []
        self._admin = self._connect("postgres")
        with self._connect(TEMPLATE) as template:
            self._shape = template.execute(_SHAPE).fetchone()

    def close(self):
        self._admin.close()

    @contextmanager
    def lend(self, template=TEMPLATE):
        """A database's address."""
        name = _new_name()
        # The last one used is left for later: the server would wait a tenth of a second for its
        # sessions to end.
        if not (template == TEMPLATE and len(self._used) > 1 and self._reuse_as(name)):
            self._admin.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        try:
            yield f"{self._url}&dbname={name}"
        finally:
            self._admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            self._admin.execute(_END_SESSIONS, [name])
            self._used.append(name)

    def _reuse_as(self, name):
        admin, oldest = self._admin, self._used.pop(0)
        admin.execute(_END_SESSIONS, [oldest])  # One may have been connecting as the test ended.
        admin.execute(f"ALTER DATABASE {oldest} RENAME TO {name}")
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        with self._connect(name) as connection, suppress(psycopg.errors.UndefinedTable):
            if connection.execute(_SHAPE).fetchone() == self._shape:
                connection.execute(_EMPTY)
                return True
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        return False

    def _connect(self, name):
        return psycopg.connect(self._url, dbname=name, autocommit=True)


def _new_name():
    return f"test_{uuid.uuid4().hex}"
