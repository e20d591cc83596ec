"""Statements are held back and sent together, which must change nothing but their cost."""

import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import func, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from agentlab.core.canonical import sha256
from agentlab.core.errors import HarnessFault
from agentlab.core.events import Noted
from agentlab.store.files import fetch_files, put_files
from agentlab.store.runs import append_event
from agentlab.store.statements import link_of
from agentlab.store.tables import files

COUNT = select(func.count()).select_from(files)
NEXT_STEPS = {
    "the commit": lambda connection: None,
    "a query": lambda connection: connection.execute(COUNT),
    "a statement": lambda connection: fetch_files(connection, ["any"]),
}


def refused(connection):
    append_event(connection, "no-such-run", Noted(code="a", message="b"))


def stored(sql):
    return {content for (content,) in sql.execute("SELECT content FROM files")}


def test_whatever_reads_next_sees_what_was_held_back(lab):
    with lab.database.transaction() as connection:
        put_files(connection, [b"one"])
        assert connection.scalar(COUNT) == 1
        put_files(connection, [b"two"])
        assert fetch_files(connection, [sha256(b"two")]) == {sha256(b"two"): b"two"}


@pytest.mark.parametrize("step", NEXT_STEPS)
def test_a_refusal_undoes_its_transaction_and_leaves_the_connection_usable(lab, sql, step):
    for _ in range(2):  # First while the statements are being prepared, and then when they are.
        with (
            pytest.raises(HarnessFault, match="only a running run"),
            lab.database.transaction() as connection,
        ):
            refused(connection)
            put_files(connection, [b"undone"])
            NEXT_STEPS[step](connection)
        with lab.database.transaction() as connection:
            put_files(connection, [b"kept"])

    assert stored(sql) == {b"kept"}


def test_a_refusal_at_the_very_end_is_raised_too(lab, sql):
    sql.execute(
        "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON files INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION refuse_change()"
    )
    try:
        with pytest.raises(HarnessFault, match="never change"):
            asyncio.run(lab.database.write(lambda to: put_files(to, [b"undone"])))
    finally:
        sql.execute("DROP TRIGGER late ON files")
    asyncio.run(lab.database.write(lambda to: put_files(to, [b"kept"])))

    assert stored(sql) == {b"kept"}


@pytest.mark.parametrize("step", NEXT_STEPS)
def test_a_strand_that_fails_leaves_nothing_for_the_next(lab, sql, step):
    def failing(connection):
        put_files(connection, [b"undone"])
        NEXT_STEPS[step](connection)
        put_files(connection, [b"held back"])
        raise KeyError

    with pytest.raises(KeyError):
        asyncio.run(lab.database.write(failing))
    asyncio.run(lab.database.write(lambda to: put_files(to, [b"kept"])))

    assert stored(sql) == {b"kept"}


@pytest.mark.parametrize("step", NEXT_STEPS)
def test_a_strand_that_ignores_a_lost_connection_cannot_go_on_with_another(lab, sql, step):
    def careless(connection):
        put_files(connection, [b"lost"])
        backend = link_of(connection).info.backend_pid
        sql.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
        with suppress(DBAPIError):
            fetch_files(connection, ["any"])
        NEXT_STEPS[step](connection)

    with pytest.raises(HarnessFault, match="unavailable"):
        asyncio.run(lab.database.write(careless))
    asyncio.run(lab.database.write(lambda to: put_files(to, [b"kept"])))

    assert stored(sql) == {b"kept"}


def test_what_was_held_back_by_a_failed_transaction_is_not_sent_by_the_next(lab, sql):
    with suppress(KeyError), lab.database.transaction() as connection:
        put_files(connection, [b"undone"])
        raise KeyError
    with lab.database.transaction() as connection:
        put_files(connection, [b"kept"])

    assert stored(sql) == {b"kept"}


def test_a_savepoint_undoes_only_its_own_statements(lab, sql):
    with lab.database.transaction() as connection:
        put_files(connection, [b"before"])
        with pytest.raises(IntegrityError), connection.begin_nested():
            put_files(connection, [b"undone"])
            refused(connection)
        put_files(connection, [b"after"])

    assert stored(sql) == {b"before", b"after"}


def test_a_reading_begun_by_a_statement_stays_at_one_moment_and_cannot_write(lab):
    with pytest.raises(HarnessFault, match="read-only"), lab.database.reading() as reading:
        assert not fetch_files(reading, [sha256(b"later")])
        with lab.database.transaction() as connection:
            put_files(connection, [b"later"])
        assert not fetch_files(reading, [sha256(b"later")])
        put_files(reading, [b"refused"])
        reading.execute(COUNT)


def test_no_query_is_compiled_which_would_add_seconds_to_a_prune(lab):
    with lab.database.reading() as connection:
        assert connection.exec_driver_sql("SHOW jit").scalar() == "off"
