import asyncio
import threading

import pytest
from sqlalchemy import text

from agentlab.core.errors import HarnessFault
from agentlab.store.files import put_files
from agentlab.store.grouping import write_in_group
from agentlab.store.strands import aside


def storing(content):
    def write(connection):
        put_files(connection, [content])
        return content

    return write


def at_once(lab, *works):
    async def main():
        writes = (write_in_group(lab.database, work) for work in works)
        return await asyncio.gather(*writes, return_exceptions=True)

    return asyncio.run(main())


def stored(sql):
    return sorted(content for (content,) in sql.execute("SELECT content FROM files"))


def test_writes_that_wait_together_commit_once_and_each_gets_its_own_result(lab, sql):
    contents = [b"a", b"b", b"c"]

    assert at_once(lab, *map(storing, contents)) == contents

    assert stored(sql) == contents
    assert sql.execute("SELECT count(DISTINCT xmin::text) FROM files").fetchone() == (1,)


def test_a_write_returns_only_once_others_can_see_it(lab, sql):
    async def write(number):
        await asyncio.sleep(number / 1000)
        assert await write_in_group(lab.database, storing(b"%d" % number)) in stored(sql)

    async def main():
        await asyncio.gather(*map(write, range(30)))

    asyncio.run(main())

    assert len(stored(sql)) == 30


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda connection: put_files(connection, [b"refused"]), HarnessFault),
        (lambda connection: 1 / 0, ZeroDivisionError),
    ],
)
def test_a_write_that_fails_fails_alone(lab, sql, spoil, kind):
    sql.execute("ALTER TABLE files ADD CHECK (content <> 'refused')")

    def bad(connection):
        put_files(connection, [b"half"])
        spoil(connection)

    first, failure, last = at_once(lab, storing(b"a"), bad, storing(b"b"))

    assert isinstance(failure, kind)
    assert stored(sql) == [first, last] == [b"a", b"b"]


def test_a_write_that_waits_for_a_lock_holds_up_no_other_and_is_not_given_up(lab, sql):
    def locked(connection):
        connection.execute(text("SELECT pg_advisory_xact_lock(1)"))
        put_files(connection, [b"late"])

    async def main():
        sql.execute("SELECT pg_advisory_lock(1)")
        waiting = asyncio.create_task(write_in_group(lab.database, locked))
        for content in (b"a", b"b"):
            await asyncio.wait_for(write_in_group(lab.database, storing(content)), 60)
        await asyncio.sleep(0.2)
        assert not waiting.done()
        sql.execute("SELECT pg_advisory_unlock(1)")
        await waiting

    asyncio.run(main())

    assert stored(sql) == [b"a", b"b", b"late"]


def test_a_group_that_lost_its_connection_is_not_repeated_since_it_may_have_committed(lab, sql):
    def cut_off(connection):
        backend = connection.scalar(text("SELECT pg_backend_pid()"))
        sql.execute("SELECT pg_terminate_backend(%s, 10000)", [backend])

    failures = at_once(lab, cut_off, storing(b"lost"))

    assert [each.code for each in failures] == ["database_unavailable"] * 2
    assert at_once(lab, storing(b"after")) == stored(sql) == [b"after"]


def test_cancelling_one_write_waits_for_its_group_and_spares_the_rest(lab, sql):
    begun, go_on = threading.Event(), threading.Event()

    def slow(connection):
        aside(lambda: (begun.set(), go_on.wait()))
        put_files(connection, [b"a"])

    async def main():
        cancelled, other = (
            asyncio.create_task(write_in_group(lab.database, work))
            for work in (slow, storing(b"b"))
        )
        await asyncio.to_thread(begun.wait)
        cancelled.cancel()
        await asyncio.sleep(0.01)
        ended_early = cancelled.done()
        go_on.set()
        with pytest.raises(asyncio.CancelledError):
            await cancelled
        assert not ended_early and await other == b"b"

    asyncio.run(main())

    assert stored(sql) == [b"a", b"b"]
