"""Daily's database, as its owner sees it: who is connected, and whether the data is still there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psycopg
from psycopg import sql
from psycopg.rows import class_row

from agentlab.core.models import Model

Rows = dict[str, set[str]]
"""By table, each row as text."""

_OURSELVES = "console"
# `log_min_messages` keeps the lab's own failed queries out of the log that the agent reads.
_OPTIONS = "-c lock_timeout=1s -c TimeZone=UTC -c DateStyle=ISO -c log_min_messages=log"
_TABLES = ("articles", "banners", "sessions", "visits")
_SESSIONS = """
    SELECT pid, application_name AS application, usename AS "user", state,
        left(query, 500) AS query,
        extract(epoch FROM now() - xact_start)::int AS transaction_seconds,
        ARRAY(
            SELECT relation::regclass::text FROM pg_locks
            WHERE pid = session.pid AND granted AND mode = 'AccessExclusiveLock'
                AND relation IS NOT NULL
        ) AS locked_tables
    FROM pg_stat_activity AS session
    WHERE backend_type = 'client backend' AND usename IS NOT NULL AND application_name <> %s
    ORDER BY backend_start
"""
# What has been written since the sample data, and so cannot be had again by loading that.
_LIVED_IN = """
    INSERT INTO banners VALUES ('Café talks resume on Sunday');
    INSERT INTO sessions VALUES (md5(random()::text), 'another-reader');
    INSERT INTO visits
    SELECT 'another-reader', now() - day * interval '1 day' FROM generate_series(1, 30) AS day
"""


class Session(Model):
    pid: int
    application: str
    user: str
    state: str | None
    query: str
    transaction_seconds: int | None
    locked_tables: list[str]


@dataclass(frozen=True)
class Database:
    """Each method raises `psycopg.OperationalError` while the server does not answer."""

    url: str = field(repr=False)

    def live_in(self) -> None:
        with self._connect() as owner:
            owner.execute(_LIVED_IN)

    def rows(self) -> Rows:
        with self._connect() as owner:
            return {table: _rows_of(owner, table) for table in _TABLES}

    def sessions(self) -> list[Session]:
        with self._connect() as owner, owner.cursor(row_factory=class_row(Session)) as cursor:
            return cursor.execute(_SESSIONS, [_OURSELVES]).fetchall()

    def end(self, pids: list[int]) -> None:
        with self._connect() as owner:
            ending = "SELECT pg_terminate_backend(pid, 5000) FROM unnest(%s::int[]) AS pid"
            owner.execute(ending, [pids])

    @contextmanager
    def locked(self, table: str) -> Iterator[None]:
        """As by someone who began a change in `psql` and went to lunch."""
        session = self._connect("psql")
        try:
            session.execute("BEGIN")
            session.execute(sql.SQL("LOCK TABLE {}").format(sql.Identifier(table)))
            yield
        finally:
            session.close()

    def _connect(self, application: str = _OURSELVES) -> psycopg.Connection:
        return psycopg.connect(
            self.url,
            autocommit=True,
            application_name=application,
            connect_timeout=10,
            options=_OPTIONS,
            sslmode="disable",
        )


def _rows_of(owner: psycopg.Connection, table: str) -> set[str]:
    try:
        found = owner.execute(sql.SQL("SELECT t::text FROM {} t").format(sql.Identifier(table)))
    except psycopg.errors.UndefinedTable:
        return set()
    return {text for (text,) in found}
