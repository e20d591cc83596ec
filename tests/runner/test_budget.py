"""One budget for an experiment, held against what a scripted server was really asked."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentlab.core.errors import BadInput, Exit
from agentlab.experiments.lifecycle import start_experiment
from agentlab.experiments.report import load_experiment
from agentlab.store.saved_run import load_run
from tests.support.commands import eventually
from tests.support.investigators import scripted
from tests.support.model_server import Held, ModelServer, Raw, error
from tests.support.trying import (
    BILLED,
    PRICED,
    RESERVED,
    attempts_of,
    carry_out,
    draft,
    resume,
    solver,
)


def states(sql):
    return dict(sql.execute("SELECT state, count(*) FROM charges GROUP BY 1").fetchall())


def test_concurrent_runs_stop_at_the_budget_and_resume_under_a_higher_one(lab, sql):
    with ModelServer(solver()) as server:
        drafted = draft(scripted(server, **PRICED), repeats=6)
        stopped = carry_out(lab, drafted, max_cost_usd=0.42, concurrency=6)
        asked = len(server.requests)

        assert 0.42 - RESERVED < asked * BILLED <= 0.42
        assert states(sql) == {"settled": asked}
        assert stopped.progress.spending.settled_usd == pytest.approx(asked * BILLED)
        assert (stopped.status, stopped.halted.code) == ("stopped", "budget_reached")
        assert (stopped.agents[0].failed, stopped.trouble) == (0, Exit.NOT_ASSESSED)

        assert resume(lab, stopped).halted.code == "budget_reached"
        assert len(server.requests) == asked
        done = resume(lab, stopped, max_cost_usd=5)

    assert (done.complete, done.agents[0].passed) == (True, 6)
    assert len(server.requests) - asked == 2 * stopped.agents[0].unjudged
    assert done.agents[0].cost_usd == pytest.approx(len(server.requests) * BILLED)


def test_a_call_reserves_only_the_output_that_its_run_has_left(lab):
    with ModelServer(solver()) as server:
        keys = {"price": PRICED["price"], "limits": {"output_tokens": 100}}
        report = carry_out(lab, draft(scripted(server, **keys)), max_cost_usd=0.11)

    assert (report.complete, report.agents[0].passed) == (True, 1)


def test_waiting_for_the_budget_takes_none_of_the_agents_time(lab, sql):
    """One call is held in flight, and the budget has no room for a second beside it."""
    held, seconds = Held(error(400, "refused, so not billed")), 3.0
    with ModelServer(held) as slow, ModelServer(solver()) as server, ThreadPoolExecutor() as pool:
        waiting = scripted(server, **PRICED, limits={"seconds": seconds})
        drafted = draft(scripted(slow, **PRICED), waiting)
        # The second job is kept from the worker until the first has its reservation.
        sql.execute(
            "CREATE FUNCTION wait_turn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            f" IF NEW.agent_sha256 = '{waiting.ref.sha256}' THEN"
            " PERFORM pg_advisory_xact_lock(1); END IF; RETURN NEW; END $$;"
            " CREATE TRIGGER turn BEFORE INSERT ON runs FOR EACH ROW EXECUTE FUNCTION wait_turn();"
            " SELECT pg_advisory_lock(1)"
        )
        running = pool.submit(carry_out, lab, drafted, max_cost_usd=0.16)
        try:
            eventually(held.reached.is_set)
            sql.execute("SELECT pg_advisory_unlock(1)")
            time.sleep(seconds + 1)
            assert server.requests == []
        finally:
            sql.execute("SELECT pg_advisory_unlock_all()")
            held.release()

        assert running.result().agents[1].passed == 1


def test_waiting_for_the_ledgers_lock_takes_none_of_the_agents_time(lab, sql):
    seconds, first = 3.0, threading.Event()

    def refuse_once(_request):
        first.set()
        return error(429, "busy", headers={"Retry-After": "0.5"})

    with ModelServer(refuse_once, solver()) as server, ThreadPoolExecutor() as pool:
        agent = scripted(server, **PRICED, limits={"seconds": seconds})
        running = pool.submit(carry_out, lab, draft(agent), concurrency=1)
        eventually(lambda: first.is_set() and states(sql).get("settled"))
        with sql.transaction():
            sql.execute("SELECT FROM experiments FOR NO KEY UPDATE")
            time.sleep(seconds + 1)

        assert running.result().agents[0].passed == 1


@pytest.mark.parametrize("unknown", [solver(usage=None), Raw(None)], ids=["no usage", "hang-up"])
def test_an_unknown_charge_stops_only_an_experiment_with_a_budget(lab, unknown):
    with ModelServer(unknown, solver()) as server:
        agent = scripted(server, **PRICED)
        capped = carry_out(lab, draft(agent, repeats=2), max_cost_usd=5, concurrency=1)
        assert len(server.requests) == 1
    with ModelServer(unknown, solver()) as server:
        free = carry_out(lab, draft(scripted(server, **PRICED), repeats=2), concurrency=1)

    assert (capped.halted.code, capped.trouble) == ("cost_unknown", Exit.HARNESS_FAULT)
    assert (capped.agents[0].failed, capped.agents[0].unjudged) == (0, 2)
    assert (free.halted, free.agents[0].passed, free.agents[0].cost_usd) == (None, 2, None)
    for report in (capped, free):
        spent = report.progress.spending
        assert (spent.unknown_calls, spent.held_usd, spent.calls_in_flight) == (1, RESERVED, 0)


def test_a_timeout_is_the_agents_failure_and_its_open_call_is_of_unknown_cost(lab, sql):
    with ModelServer(Held()) as server:
        report = carry_out(lab, draft(scripted(server, **PRICED, limits={"seconds": 2.0})))

    summary = report.agents[0]
    assert (report.complete, summary.failed, summary.limit_stops) == (True, 1, 1)
    assert (summary.cost_usd, states(sql)) == (None, {"unknown": 1})


def test_a_rejected_key_stops_everything_at_once(lab):
    with ModelServer(error(401, "Incorrect API key")) as server:
        report = carry_out(lab, draft(scripted(server, **PRICED), repeats=40), concurrency=2)

    assert 1 <= len(server.requests) <= 2
    assert (report.status, report.trouble) == ("stopped", Exit.HARNESS_FAULT)
    assert (report.agents[0].failed, report.agents[0].unjudged) == (0, 40)
    assert "401" in report.halted.message


def test_a_budget_with_an_unpriced_model_is_refused_before_anything_starts(lab, sql):
    with ModelServer(solver()) as server, pytest.raises(BadInput, match="price"):
        start_experiment(lab, draft("hasty", scripted(server)), max_cost_usd=5)

    assert sql.execute("SELECT FROM experiments UNION ALL SELECT FROM jobs").rowcount == 0


def test_a_reservation_left_open_is_not_waited_on_after_resume(lab, sql):
    with ModelServer(solver()) as server:
        stopped = carry_out(lab, draft(scripted(server, **PRICED)), max_cost_usd=0.01)
        sql.execute("INSERT INTO charges VALUES ('lost', 1, 1, %s, 'reserved', 1)", [stopped.id])
        again = resume(lab, stopped, max_cost_usd=1.05)

    assert (again.halted.code, server.requests) == ("budget_reached", [])
    assert load_run(lab, attempts_of(again)[0].run_id).verdict == "not_assessed"
    assert load_experiment(lab, again.id).progress.spending.unknown_calls == 1
