"""What PostgreSQL itself refuses, to a client that goes round the lab's code."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.errors import IntegrityError, SerializationFailure

from agentlab.cases.catalogue import load_case
from agentlab.core.canonical import canonical
from agentlab.core.errors import HarnessFault
from agentlab.core.events import Noted
from agentlab.core.results import Ending
from agentlab.runner.lifecycle import finish_run
from agentlab.store.runs import delete_run
from agentlab.store.saved_run import load_run
from agentlab.store.tables import assessments, events, runs
from agentlab.trials.lifecycle import start_trial
from tests.support.commands import eventually
from tests.support.runs import run

CANCELLED = Ending.stopped("cancelled", "Cancelled.")
SEALED = """
    UPDATE runs SET status = 'completed', finished_at = now(), verdict = 'pass', result = '',
    trace_sha256 = '', seal_version = 1, fingerprint = '', key_id = '', public_key = '',
    signature = '', event_count = %s
"""


@pytest.fixture
def running(lab):
    return start_trial(lab, load_case("no-logs"), seed=0)[0].run.id


@pytest.fixture
def other(database_url):
    """A second connection, which commits only when told to."""
    with psycopg.connect(database_url) as connection:
        yield connection


def append(connection, run_id, kind="note"):
    payload = canonical(Noted(code="test", message="A note."))
    connection.execute("INSERT INTO events VALUES (%s, 99, %s, %s)", [run_id, kind, payload])


def finish(lab, run_id):
    with lab.database.transaction() as connection:
        finish_run(connection, lab, run_id, CANCELLED)


def someone_waits(sql):
    return eventually(lambda: sql.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())


def count(sql, table):
    return sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def test_nothing_of_a_finished_run_can_be_changed(lab, sql):
    saved = run(lab, "daily-recovery")
    refusals = {
        f"UPDATE {table.name} SET {column.name} = {column.name}": "never change"
        for table in (runs, events, assessments)
        for column in table.columns
    } | {
        "UPDATE runs SET status = 'running'": "never changes",
        "DELETE FROM events WHERE seq = 1": "only with their run",
        "DELETE FROM events": "only with their run",
        "DELETE FROM assessments": "only with their run",
        "TRUNCATE events": "only with their runs",
        "TRUNCATE events, assessments CASCADE": "only with their runs",
        "TRUNCATE assessments": "only with their runs",
        "INSERT INTO events SELECT id, 99, 'note', '' FROM runs": "only a running run",
        "UPDATE files SET content = ''": "never change",
        "DELETE FROM files": "still referenced",
        "DELETE FROM files WHERE sha256 IN (SELECT hashes_in(spec) FROM jobs) "
        "AND sha256 NOT IN (SELECT agent_sha256 FROM runs)": "still needed",
        "INSERT INTO assessments SELECT 'a', id, 'other', 'review', '', now(), '', '', '', '', '' "
        "FROM runs": "fingerprint of a sealed run",
    }

    for statement, reason in refusals.items():
        with pytest.raises(IntegrityError, match=reason):
            sql.execute(statement)

    assert load_run(lab, "latest").record == saved.record


def test_a_running_run_changes_only_by_finishing_with_a_whole_seal(sql, running):
    append(sql, running)

    for statement, reason in {
        "UPDATE runs SET verdict = 'pass'": "only by finishing",
        "UPDATE runs SET status = 'completed'": "only with its seal",
        SEALED % "1, agent_name = 'other'": "only by finishing",
        SEALED % 0: "every event",
        "UPDATE events SET payload = ''": "never change",
        "DELETE FROM events": "only with their run",
        "INSERT INTO assessments SELECT 'a', id, '', 'review', '', now(), '', '', '', '', '' "
        "FROM runs": "fingerprint of a sealed run",
    }.items():
        with pytest.raises(IntegrityError, match=reason):
            sql.execute(statement)

    assert sql.execute(SEALED % 1).rowcount == 1


def test_events_are_numbered_by_the_database_and_hold_one_answer(sql, running):
    append(sql, running)
    append(sql, running, "answer")

    with pytest.raises(IntegrityError, match="events_one_answer"):
        append(sql, running, "answer")
    assert sql.execute("SELECT seq FROM events ORDER BY seq").fetchall() == [(1,), (2,)]


@pytest.mark.parametrize(
    "removal", ["DELETE FROM runs", "DELETE FROM trials", "TRUNCATE runs CASCADE"]
)
def test_a_run_takes_its_events_and_assessments_with_it(lab, sql, removal):
    assert run(lab, "daily-recovery").record.assessments

    sql.execute(removal)

    assert [count(sql, table) for table in ("runs", "events", "assessments")] == [0, 0, 0]


def test_deleting_a_run_leaves_the_others_whole(lab, sql):
    gone, kept = run(lab), run(lab)

    with lab.database.transaction() as connection:
        delete_run(connection, gone.header.id)

    assert [count(sql, table) for table in ("runs", "trials", "grants", "jobs")] == [1] * 4
    assert load_run(lab, "latest") == kept


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
def test_a_finisher_on_an_old_snapshot_is_refused(lab, sql, running, level):
    with (
        pytest.raises(HarnessFault, match="only under READ COMMITTED"),
        lab.database.transaction() as connection,
    ):
        connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {level}")
        finish_run(connection, lab, running, CANCELLED)

    assert load_run(lab, running).integrity.status == "not_finished"


def test_a_writer_on_an_old_snapshot_cannot_append_after_the_finish(lab, other, running):
    other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    assert count(other, "runs") == 1
    finish(lab, running)

    with pytest.raises(SerializationFailure):
        append(other, running)


def test_the_finish_waits_for_an_event_that_came_first_and_seals_it(lab, sql, other, running):
    append(other, running)
    with ThreadPoolExecutor(1) as pool:
        finishing = pool.submit(finish, lab, running)
        someone_waits(sql)
        other.commit()
        finishing.result()

    saved = load_run(lab, running)
    assert [event.kind for event in saved.trace.events] == ["note", "observation"]
    assert saved.integrity.status == "verified"


def test_an_event_waits_for_a_finish_that_came_first_and_is_refused(lab, sql, other, running):
    with ThreadPoolExecutor(1) as pool, lab.database.transaction() as connection:
        finish_run(connection, lab, running, CANCELLED)
        appending = pool.submit(append, other, running)
        someone_waits(sql)

    with pytest.raises(IntegrityError, match="only a running run"):
        appending.result()
    assert load_run(lab, running).integrity.status == "verified"


def test_every_event_racing_with_the_finish_is_in_the_seal_or_refused(
    lab, sql, database_url, running
):
    def append_until_refused():
        with psycopg.connect(database_url, autocommit=True) as connection:
            for committed in range(100_000):
                try:
                    append(connection, running)
                except psycopg.errors.IntegrityConstraintViolation:
                    return committed
        raise AssertionError("No event was ever refused.")

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(append_until_refused) for _ in range(4)]
        eventually(lambda: count(sql, "events") > 40)
        finish(lab, running)

    saved = load_run(lab, running)
    assert saved.integrity.status == "verified"
    assert saved.header.event_count == sum(writer.result() for writer in writers) + 1
