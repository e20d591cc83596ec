"""Experiments in real processes: stopped by signals, and shared among workers."""

import signal
from pathlib import Path

import pytest

from tests.support.commands import eventually
from tests.support.model_server import Held, ModelServer
from tests.support.trying import BILLED, CASE, RESERVED, scores, solver, write_agent


@pytest.mark.parametrize(
    ("number", "code", "afterwards"),
    [(signal.SIGINT, 130, 2), (signal.SIGTERM, 143, 2), (signal.SIGKILL, -9, 3)],
    ids=["SIGINT", "SIGTERM", "SIGKILL"],
)
def test_a_signal_keeps_finished_runs_and_resume_runs_only_the_rest(
    agentlab, cli, sql, number, code, afterwards
):
    held, solve = Held(), solver()
    with ModelServer(solve, solve, solve, held, solve) as server:
        process = agentlab.start(
            *("compare", write_agent(server), "silent", *CASE, "--repeats", 3, "--concurrency", 1),
            *("--max-cost", 5, "--margin", 0.5, "--export", "bundle.json"),
        )
        eventually(held.reached.is_set)
        process.send_signal(number)
        assert agentlab.finish(process).code == code
        locks = "SELECT FROM pg_locks JOIN pg_database ON oid = database AND locktype = 'advisory'"
        eventually(lambda: not sql.execute(f"{locks} AND datname = current_database()").rowcount)
        kept = cli("experiment", "show", "latest", "--json")
        assert Path("bundle.json").exists() == (number != signal.SIGKILL)
        resumed = cli("experiment", "resume", "latest", "--json")

    assert kept.code == afterwards
    assert scores(kept.json) == {"careful": (1, 0, 2), "silent": (0, 2, 1)}
    assert (resumed.code, scores(resumed.json)) == (0, {"careful": (3, 0, 0), "silent": (0, 3, 0)})
    assert len(server.requests) == 4 + 2 * 2
    assert resumed.json["agents"][0]["costUsd"] is None
    assert resumed.json["progress"]["spending"] == {
        "settledUsd": pytest.approx(7 * BILLED),
        "heldUsd": pytest.approx(RESERVED),
        "callsInFlight": 0,
        "unknownCalls": 1,
    }
    assert "spent $0.3500 and 1 call of unknown cost" in cli("experiment", "show", "latest").stdout


def test_two_workers_share_a_queued_experiment_its_budget_and_its_cancellation(agentlab, cli, sql):
    def status():
        return cli("experiment", "list", "--json").json["experiments"][0]["status"]

    first = [Held(solver()) for _ in range(4)]
    with ModelServer(*first, solver()) as server:
        twins = (write_agent(server), "careful", *CASE, "--queue", "--json")
        queued = cli("compare", *twins, "--max-cost", 0.62)
        assert (queued.code, queued.json["progress"]["stalled"], status()) == (0, True, "running")
        for _ in range(2):
            agentlab.start("--concurrency", 2, program="agentlab-worker")
        for held in first:
            eventually(held.reached.is_set)
        assert sql.execute("SELECT DISTINCT worker FROM jobs WHERE worker > 0").rowcount == 2
        for held in first:
            held.release()
        ended = cli("experiment", "show", "latest", "--wait", "--json")

    assert (ended.code, ended.json["halted"]["code"], status()) == (2, "budget_reached", "stopped")
    assert 0.62 - RESERVED < len(server.requests) * BILLED <= 0.62
    spent = ended.json["progress"]["spending"]
    assert (spent["settledUsd"], spent["heldUsd"]) == (
        pytest.approx(len(server.requests) * BILLED),
        0,
    )
    assert [failed for _, failed, _ in scores(ended.json).values()] == [0, 0]

    held = Held()
    with ModelServer(held) as server:
        cli("compare", write_agent(server), "careful", *CASE, "--queue")
        eventually(held.reached.is_set)
        assert cli("experiment", "cancel", "latest", "--json").json["cancelled"]
        assert (cli("experiment", "show", "latest", "--wait").code, status()) == (2, "cancelled")
        assert not cli("experiment", "cancel", "latest", "--json").json["cancelled"]
