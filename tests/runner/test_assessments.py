import psycopg
import pytest

from agentlab.cases.from_capture import case_for_capture
from agentlab.catalogue.agents import program
from agentlab.core.errors import BadInput, Tampered
from agentlab.core.results import Ending
from agentlab.runner import assessments as coverage
from agentlab.runner.assessments import enqueue_coverage
from agentlab.runner.execute import enqueue_run, finish_run_job
from agentlab.runner.jobs import claim
from agentlab.runner.lifecycle import start_run
from agentlab.store.saved_run import load_run
from agentlab.worlds.registry import world_named
from tests.support.captures import write_capture
from tests.support.runs import perform, run
from tests.support.workbench import rewrite_an_event


@pytest.fixture
def case(lab):
    return case_for_capture(write_capture(lab.settings.captures).name, lab.settings)


def jobs(sql):
    return sql.execute("SELECT kind, status FROM jobs ORDER BY created_at").fetchall()


def test_it_is_queued_once_in_the_transaction_that_finishes_the_run(lab, sql, case):
    agent, done = program("reference"), Ending(status="completed")
    enqueue_run(lab, case, agent)
    with lab.database.transaction() as connection:
        (job,) = claim(connection, 1, most=1, shared=True)
        snapshot = world_named(case.world).open(case, 0, lab.settings)
        start_run(connection, job.run_id, snapshot, agent.ref)

    with pytest.raises(psycopg.OperationalError), lab.database.transaction() as connection:
        finish_run_job(connection, lab, job, done)
        raise psycopg.OperationalError("just before the commit")
    assert jobs(sql) == [("investigate", "running")]
    assert load_run(lab, job.run_id).header.status == "running"

    for _ in range(2):
        with lab.database.transaction() as connection:
            finish_run_job(connection, lab, job, done)
    assert jobs(sql) == [("investigate", "failed"), ("coverage", "queued")]


def test_coverage_that_fails_at_the_finish_is_left_to_its_job_and_comes_out_the_same(
    lab, sql, case, monkeypatch
):
    at_once = run(lab, case)
    mishaps, real = [KeyError()], coverage.check_coverage

    def failing_once(*arguments):
        if mishaps:
            raise mishaps.pop()
        return real(*arguments)

    monkeypatch.setattr(coverage, "check_coverage", failing_once)
    later = run(lab, case)

    assert not mishaps
    assert (later.verdict, later.coverage) == ("pass", at_once.coverage)
    assert jobs(sql) == [("investigate", "completed"), ("coverage", "completed")] * 2


def test_asking_again_saves_no_second_assessment(lab, sql, case):
    saved = run(lab, case)

    perform(lab, lambda worker: enqueue_coverage(lab, saved, worker=worker))

    assert jobs(sql)[1:] == [("coverage", "completed")] * 2
    assert load_run(lab, saved.header.id).record.assessments == saved.record.assessments
    assert saved.coverage.result == "covered"


def test_an_agent_that_stops_reading_misses_and_one_that_never_answers_is_not_assessed(lab):
    assert run(lab, "daily-recovery", "hasty").coverage.result == "missed"
    assert run(lab, "daily-recovery", "silent").coverage.result == "not_assessed"


def test_only_an_unchanged_run_on_a_recording_is_admitted(lab, sql, case):
    with pytest.raises(BadInput, match="only to a run on a recording"):
        enqueue_coverage(lab, run(lab))
    assert jobs(sql) == [("investigate", "completed")]

    run_id = run(lab, case).header.id
    rewrite_an_event(sql, run_id)
    with pytest.raises(Tampered):
        enqueue_coverage(lab, load_run(lab, run_id))
