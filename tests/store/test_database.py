import asyncio
import threading
from contextlib import suppress

import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import DBAPIError, IntegrityError

from agentlab.core.canonical import sha256
from agentlab.core.errors import HarnessFault
from agentlab.core.events import Noted
from agentlab.store.files import fetch_files, put_files
from agentlab.store.runs import append_event
from agentlab.store.tables import files

COUNT = select(func.count()).select_from(files)
NEXT_STEPS = {
    "the commit": lambda connection: None,
    "a query": lambda connection: connection.execute(COUNT),
    "a lookup": lambda connection: fetch_files(connection, ["any"]),
}


def refused(connection):
    append_event(connection, "no-such-run", Noted(code="a", message="b"))


def stored(sql):
    return {content for (content,) in sql.execute("SELECT content FROM files")}


def test_a_transaction_reads_its_own_writes(lab):
    with lab.database.transaction() as connection:
        put_files(connection, [b"one"])
        assert connection.scalar(COUNT) == 1
        put_files(connection, [b"two"])
        assert fetch_files(connection, [sha256(b"two")]) == {sha256(b"two"): b"two"}


@pytest.mark.parametrize("step", NEXT_STEPS)
def test_a_refusal_undoes_its_transaction_and_leaves_the_connection_usable(lab, sql, step):
    for _ in range(2):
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
def test_a_write_that_fails_leaves_nothing_for_the_next(lab, sql, step):
    def failing(connection):
        put_files(connection, [b"undone"])
        NEXT_STEPS[step](connection)
        put_files(connection, [b"also undone"])
        raise KeyError

    with pytest.raises(KeyError):
        asyncio.run(lab.database.write(failing))
    asyncio.run(lab.database.write(lambda to: put_files(to, [b"kept"])))

    assert stored(sql) == {b"kept"}


@pytest.mark.parametrize("step", NEXT_STEPS)
def test_a_write_that_ignores_a_lost_connection_cannot_go_on_with_another(lab, sql, step):
    def careless(connection):
        put_files(connection, [b"lost"])
        backend = connection.scalar(text("SELECT pg_backend_pid()"))
        sql.execute("SELECT pg_terminate_backend(%s, 5000)", [backend])
        with suppress(DBAPIError):
            fetch_files(connection, ["any"])
        NEXT_STEPS[step](connection)

    with pytest.raises(HarnessFault, match="unavailable"):
        asyncio.run(lab.database.write(careless))
    asyncio.run(lab.database.write(lambda to: put_files(to, [b"kept"])))

    assert stored(sql) == {b"kept"}


def test_nothing_of_a_failed_transaction_is_committed_by_the_next(lab, sql):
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


def test_a_reading_stays_at_one_moment_and_cannot_write(lab):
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


def test_the_loop_goes_on_while_a_write_waits_for_a_lock(lab, sql):
    async def main():
        sql.execute("SELECT pg_advisory_lock(1)")
        waiting = asyncio.create_task(
            lab.database.write(lambda c: c.execute(text("SELECT pg_advisory_xact_lock(1)")))
        )
        assert await lab.database.write(lambda c: c.scalar(text("SELECT 2"))) == 2
        assert not waiting.done()
        sql.execute("SELECT pg_advisory_unlock(1)")
        await waiting

    asyncio.run(main())


def test_a_cancelled_write_commits_whole_before_the_cancellation_is_passed_on(lab, sql):
    begun, go_on = threading.Event(), threading.Event()

    def write(connection):
        put_files(connection, [b"one"])
        begun.set()
        go_on.wait()
        put_files(connection, [b"two"])

    async def main():
        writing = asyncio.create_task(lab.database.write(write))
        await asyncio.to_thread(begun.wait)
        writing.cancel()
        await asyncio.sleep(0)
        assert not writing.done()
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await writing

    asyncio.run(main())

    assert sql.execute("SELECT count(*) FROM files").fetchone() == (2,)


def test_a_file_larger_than_the_sockets_buffers_goes_there_and_back(lab):
    content = bytes(range(256)) * 40_000

    def write(connection):
        put_files(connection, [content])
        digests = connection.scalars(text("SELECT sha256 FROM files")).all()
        return fetch_files(connection, digests)

    assert list(asyncio.run(lab.database.write(write)).values()) == [content]


def test_a_connection_that_the_server_ended_fails_only_the_write_that_was_using_it(lab, sql):
    def backend(connection):
        return connection.scalar(text("SELECT pg_backend_pid()"))

    def end(pid):
        sql.execute("SELECT pg_terminate_backend(%s, 10000)", [pid])

    def cut_off(connection):
        end(backend(connection))
        put_files(connection, [b"lost"])

    async def main():
        end(await lab.database.write(backend))
        await lab.database.write(lambda connection: put_files(connection, [b"before"]))
        with pytest.raises(HarnessFault, match="unavailable"):
            await lab.database.write(cut_off)
        await lab.database.write(lambda connection: put_files(connection, [b"after"]))

    asyncio.run(main())

    assert set(sql.execute("SELECT content FROM files")) == {(b"before",), (b"after",)}


def test_slow_work_holds_up_no_quick_transaction(lab):
    go_on = threading.Event()

    async def main():
        slow = [lab.database.write(lambda _: go_on.wait(), slow=True) for _ in range(40)]
        waiting = asyncio.gather(*slow)
        await asyncio.sleep(0)
        assert await lab.database.write(lambda c: c.scalar(text("SELECT 2"))) == 2
        go_on.set()
        await waiting

    asyncio.run(main())
