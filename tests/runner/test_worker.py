import asyncio
import signal
from contextlib import closing

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import program
from agentlab.core.errors import HarnessFault
from agentlab.core.settings import Settings
from agentlab.runner.execute import enqueue_run, execute_run
from agentlab.runner.job_context import JobContext
from agentlab.runner.jobs import cancel, claim, get_job
from agentlab.runner.recovery import open_lab, recover
from agentlab.runner.worker import open_worker
from agentlab.runner.worker_liveness import register_worker, shared_workers
from agentlab.store.postgres import embedded
from agentlab.store.saved_run import load_run
from tests.support.commands import Commands, eventually
from tests.support.investigators import LOOK, scripted
from tests.support.model_server import Held, ModelServer, reply
from tests.support.runs import perform


def queue(lab, agent=None, case="missing-config", **options):
    return enqueue_run(lab, load_case(case), agent or program("reference"), **options)


def status_of(lab, job):
    with lab.database.reading() as connection:
        return get_job(connection, job.id).status


def workers(lab):
    with lab.database.reading() as connection:
        return shared_workers(connection)


def test_two_workers_run_each_queued_job_once(lab, sql, agentlab):
    pair = [agentlab.start("--concurrency", 1, program="agentlab-worker") for _ in range(2)]
    eventually(lambda: workers(lab) == 2)

    jobs = [queue(lab) for _ in range(12)] + [queue(lab, case="daily-recovery")]
    eventually(lambda: sql.execute("SELECT 1 FROM jobs WHERE status = 'completed'").rowcount == 14)

    for job in jobs[:-1]:
        saved = load_run(lab, job.run_id)
        assert (saved.verdict, len(saved.trace.events)) == ("pass", 3)
    assert load_run(lab, jobs[-1].run_id).coverage.result == "covered"
    assert sql.execute("SELECT DISTINCT worker FROM jobs").rowcount == 2
    for process in pair:
        process.send_signal(signal.SIGTERM)
    assert [agentlab.finish(process).code for process in pair] == [0, 0]


def test_a_worker_outlasts_a_database_restart(tmp_path):
    settings, held = Settings(home=tmp_path / "home"), Held()
    try:
        lab = open_lab(settings)
        with Commands(settings) as agentlab, ModelServer(held) as server:
            worker = agentlab.start(program="agentlab-worker")
            caught = queue(lab, scripted(server))
            eventually(held.reached.is_set)

            embedded.stop(settings.home)
            assert any("Trying again" in line for line in worker.stderr)
            embedded.start(settings.home)

            later = queue(lab)
            eventually(lambda: status_of(lab, later) == "completed")
            eventually(lambda: status_of(lab, caught) == "interrupted")
            assert load_run(lab, caught.run_id).integrity.status == "verified"
            assert len(server.requests) == 1
            worker.send_signal(signal.SIGTERM)
            assert "The database is back." in agentlab.finish(worker).stderr
        lab.database.close()
    finally:
        embedded.stop(settings.home)


def test_a_private_worker_leaves_other_jobs_alone(lab):
    anybodys = queue(lab)

    own = perform(lab, lambda number: queue(lab, worker=number))

    assert (status_of(lab, own), status_of(lab, anybodys)) == ("completed", "queued")


def test_cancelling_one_job_seals_its_run_and_spares_the_next(lab):
    held = Held()

    async def main(server):
        async with open_worker(lab, shared=False) as worker:
            slow = queue(lab, scripted(server), worker=worker.number)
            following = queue(lab, worker=worker.number)
            working = asyncio.create_task(worker.work(concurrency=1, stop=asyncio.Event()))
            await asyncio.to_thread(eventually, held.reached.is_set)
            with lab.database.transaction() as connection:
                cancel(connection, slow.id)
            await working
        return load_run(lab, slow.run_id), load_run(lab, following.run_id)

    with ModelServer(reply(LOOK), held) as server:
        cancelled, spared = asyncio.run(main(server))

    assert (cancelled.header.status, cancelled.integrity.status) == ("cancelled", "verified")
    assert spared.verdict == "pass"


def test_a_worker_whose_job_was_given_up_can_write_nothing(lab, sql):
    """Its loop is left out, as if frozen, so the job goes on unaware that the lock is lost."""
    held = Held(reply(LOOK))

    async def main(server):
        async with open_worker(lab, shared=False) as tools:
            with closing(lab.database.session()) as session:
                number = register_worker(session, shared=True)
                queue(lab, scripted(server))
                (job,) = claim(session, number, most=1, shared=True)
                context = JobContext(lab, job, tools.server, asyncio.Future())
                working = asyncio.create_task(execute_run(context))
                await asyncio.to_thread(eventually, held.reached.is_set)
            eventually(lambda: recover(lab))
            sealed = load_run(lab, job.run_id)
            held.release()
            with pytest.raises(HarnessFault, match="given up for lost"):
                await working
        return job, sealed

    with ModelServer(held) as server:
        job, sealed = asyncio.run(main(server))

    assert load_run(lab, job.run_id).record == sealed.record
    assert (status_of(lab, job), len(server.requests)) == ("interrupted", 1)


def test_a_worker_that_loses_its_lock_stops_its_agent_and_claims_no_more(lab, sql):
    held = Held()

    async def main(server):
        async with open_worker(lab, shared=True) as worker:
            running, waiting = queue(lab, scripted(server)), queue(lab)
            working = asyncio.create_task(worker.work(concurrency=1, stop=asyncio.Event()))
            await asyncio.to_thread(eventually, held.reached.is_set)
            sql.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_database d"
                " ON d.oid = database AND datname = current_database()"
                " WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"
            )
            with pytest.raises(HarnessFault, match="unavailable"):
                await working
        return running, waiting

    with ModelServer(held) as server:
        running, waiting = asyncio.run(main(server))

    assert (status_of(lab, running), status_of(lab, waiting)) == ("interrupted", "queued")
