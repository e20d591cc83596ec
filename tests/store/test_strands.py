import asyncio
import threading

import pytest
from sqlalchemy import text

from agentlab.core.errors import HarnessFault
from agentlab.store.files import fetch_files, put_files
from agentlab.store.strands import Lane, aside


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
        aside(lambda: (begun.set(), go_on.wait()))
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


def test_a_lane_runs_no_more_strands_at_once_than_its_width():
    lane, inside, seen, three = Lane(3), set(), [], threading.Barrier(3)

    def work(number):
        inside.add(number)
        seen.append(len(inside))
        aside(three.wait)
        inside.remove(number)
        return number

    async def main():
        return await asyncio.gather(*(lane.run(lambda n=n: work(n)) for n in range(9)))

    assert asyncio.run(main()) == list(range(9))
    assert max(seen) == 3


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
