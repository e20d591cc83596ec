import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import program
from agentlab.core.agents import Agent, AgentDefinition
from agentlab.core.errors import BadInput, Exit
from agentlab.experiments.lifecycle import cancel_experiment, resume_experiment, start_experiment
from agentlab.experiments.report import list_experiments, load_experiment
from agentlab.runner.execute import enqueue_run
from agentlab.runner.worker import open_worker
from agentlab.store.records import new_id
from agentlab.store.saved_run import load_run
from agentlab.worlds.registry import WORLDS
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, error
from tests.support.trying import BILLED, PRICED, attempts_of, carry_out, draft, resume, solver


def cancelled(lab, drafted):
    admitted = start_experiment(lab, drafted)
    assert cancel_experiment(lab, admitted.id)
    return load_experiment(lab, admitted.id)


def test_each_run_has_a_fresh_trial_and_its_repeats_seed(lab):
    report = carry_out(lab, draft("hasty", "reference", cases=["stale-rollback"], repeats=2))

    runs = [(each, load_run(lab, each.run_id)) for each in attempts_of(report)]
    assert len({run.header.trial_id for _, run in runs}) == 4
    for attempt, run in runs:
        assert run.snapshot.seed == report.seeds[attempt.repeat - 1]
        assert run.header.agent_name == attempt.agent
    assert report.constant.passed + report.constant.failed == 1


def test_asking_twice_starts_one_experiment(lab, sql):
    name = new_id()
    for _ in range(2):
        start_experiment(lab, draft("hasty"), experiment_id=name)

    assert sql.execute("SELECT FROM jobs").rowcount == 2
    with pytest.raises(BadInput, match="another experiment"):
        start_experiment(lab, draft("reference"), experiment_id=name)


def test_the_database_keeps_a_plan_and_its_attempts_from_changing(lab, sql):
    start_experiment(lab, draft("hasty"))

    for change in ("UPDATE experiments SET plan = ''", "UPDATE attempts SET round = 9"):
        with pytest.raises(psycopg.IntegrityError, match="never change"):
            sql.execute(change)


def test_resume_tries_a_harness_fault_again_and_never_a_failure(lab):
    with ModelServer(solver(), error(400, "no such thing"), solver()) as server:
        first = carry_out(lab, draft("silent", scripted(server, **PRICED)))
        assert first.trouble == Exit.HARNESS_FAULT

        resume_experiment(lab, first.id)
        with pytest.raises(BadInput, match="still has jobs"):
            resume_experiment(lab, first.id)
        cancel_experiment(lab, first.id)
        assert load_experiment(lab, first.id).agents[1].cost_usd == pytest.approx(BILLED)

        second = resume(lab, first)

    assert (second.status, [each.passed for each in second.agents]) == ("completed", [0, 1])
    assert attempts_of(second)[0].run_id == attempts_of(first)[0].run_id
    assert second.agents[1].cost_usd == pytest.approx(3 * BILLED)


def test_resume_refuses_once_a_checks_version_has_changed(lab, monkeypatch):
    report = cancelled(lab, draft("hasty", "reference"))
    monkeypatch.setattr(WORLDS["deployments"], "version", 99)

    with pytest.raises(BadInput, match="checks of missing-config have changed"):
        resume_experiment(lab, report.id)


def test_a_worker_with_other_checks_spends_nothing_and_leaves_the_runs_to_resume(lab, monkeypatch):
    with ModelServer(solver()) as server:
        drafted = draft(scripted(server, **PRICED))
        with monkeypatch.context() as other_release:
            other_release.setattr(WORLDS["deployments"], "version", 99)
            report = carry_out(lab, drafted)

        assert (report.trouble, server.requests) == (Exit.HARNESS_FAULT, [])
        assert "other versions of the checks" in attempts_of(report)[0].reason
        assert resume(lab, report).agents[0].passed == 1


def test_another_releases_fixed_guess_does_not_block_resume(lab, monkeypatch):
    with ModelServer(solver()) as server:
        report = cancelled(lab, draft(scripted(server, **PRICED)))
        newer = program("constant").model_copy(update={"files": {"programs/new.py": ""}})
        monkeypatch.setattr("agentlab.runner.prepare.program", lambda _: newer)
        done = resume(lab, report)

    assert (done.status, done.constant.pass_rate) == ("completed", None)
    with lab.database.reading() as connection:
        assert [each.status for each in list_experiments(connection)] == ["completed"]


def test_admissions_that_share_new_files_do_not_deadlock(lab, sql):
    """Each thread names the same new files, from agents whose hashes put them in another order."""
    threads, rounds = 4, 6
    together = threading.Barrier(threads)

    def agent(name, text):
        definition = AgentDefinition(name=name, model="ollama:unused", instructions="i.md")
        return Agent(definition=definition, files={"i.md": text})

    def admit(thread):
        for turn in range(rounds):
            case = load_case("no-logs").model_copy(update={"title": f"turn {turn}"})
            agents = [agent(f"a{thread % 3}-{n}", f"{turn} {n}") for n in range(5)]
            drafted = draft(*agents, cases=[case if thread % 2 else "no-logs"])
            together.wait(60)
            if thread == 0:
                enqueue_run(lab, case, agents[0])
            else:
                start_experiment(lab, drafted)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(admit, range(threads)))

    assert sql.execute("SELECT FROM experiments").rowcount == (threads - 1) * rounds


def test_cancelling_and_resuming_under_busy_workers_loses_no_charge_and_judges_once(lab, sql):
    async def main(experiment_id):
        stop = asyncio.Event()
        async with open_worker(lab, shared=True) as one, open_worker(lab, shared=True) as two:
            working = asyncio.gather(*(w.work(concurrency=4, stop=stop) for w in (one, two)))

            async def until(condition):
                while not (working.done() or condition()):
                    await asyncio.sleep(0.02)

            def idle():
                return not sql.execute("SELECT FROM jobs WHERE status ~ 'queued|running'").rowcount

            for _ in range(3):
                enough = len(server.requests) + 7
                await until(lambda enough=enough: len(server.requests) >= enough or idle())
                cancels = [asyncio.to_thread(cancel_experiment, lab, experiment_id) for _ in "abc"]
                await asyncio.gather(*cancels)
                await until(idle)
                await asyncio.to_thread(resume_experiment, lab, experiment_id)
            await until(idle)
            stop.set()
            await working

    with ModelServer(solver()) as server:
        admitted = start_experiment(lab, draft(scripted(server, **PRICED), repeats=12))
        asyncio.run(main(admitted.id))

    report = load_experiment(lab, admitted.id)
    assert (report.complete, report.agents[0].passed) == (True, 12)
    verdicts = sql.execute("SELECT verdict FROM runs WHERE agent_kind = 'model'").fetchall()
    assert (verdicts.count(("pass",)), verdicts.count(("harness_fault",))) == (12, 0)
    spent = report.progress.spending
    settled = round(spent.settled_usd / BILLED)
    assert settled <= len(server.requests) <= settled + spent.unknown_calls
    assert spent.calls_in_flight == 0
