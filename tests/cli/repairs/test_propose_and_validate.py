import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentlab.repairs.history import load_repair
from agentlab.runner.worker import open_worker
from tests.support import repairs
from tests.support.commands import PATIENCE
from tests.support.investigators import options
from tests.support.model_server import Held, ModelServer, reply
from tests.support.proposing import ideas
from tests.support.repairs import AGENT, BASELINE, GOOD, IDLE, SUITE, TARGET
from tests.support.trying import write_agent

VALIDATE = ("repair", "validate", "latest", "--suite", SUITE, "--repeats", 1)
PROPOSE = ("repair", "propose", "latest")


@pytest.fixture
def model():
    with ModelServer(repairs.obedient) as server:
        repairs.write_project(server)
        yield server


def test_no_acceptable_repair_is_a_normal_result(cli, lab, model, no_sandbox):
    repairs.propose(lab, repairs.triaged(lab), idle=IDLE)

    done = cli(*VALIDATE)

    assert done.code == 1
    assert "No acceptable repair." in done.stdout
    assert "Try 1 of 1" in done.stdout
    assert "It runs no code." in " ".join(done.stdout.split())
    assert "repair propose" in done.stdout.splitlines()[-1]
    assert "Error" not in done.stderr


def test_an_interrupted_try_counts_and_while_it_runs_no_other_can(cli, agentlab, lab):
    with ModelServer(waiting := Held()) as server:
        repairs.write_project(server)
        repair = repairs.propose(lab, repairs.triaged(lab), idle=IDLE)
        first = agentlab.start(*VALIDATE)
        assert waiting.reached.wait(PATIENCE)
        second = cli(*VALIDATE, "--json")
        first.send_signal(signal.SIGINT)
        interrupted = agentlab.finish(first)
    left = load_repair(lab, repair.id)
    with ModelServer(repairs.obedient) as server:
        repairs.write_project(server)
        third = cli(*VALIDATE, "--json")

    assert (second.code, second.json["error"]["code"]) == (4, "conflict")
    assert interrupted.code == 130
    assert "The try counts" in interrupted.stderr
    assert (len(left.tries), left.rulings) == (1, {})
    assert (third.code, third.json["tries"]) == (1, 2)
    assert [each["evaluation"] is None for each in third.json["attempts"]] == [True, False]
    assert TARGET.read_text() == BASELINE


def test_with_queue_a_shared_worker_makes_the_runs_of_both_stages(cli, lab, model, sql):
    repairs.propose(lab, repairs.triaged(lab), good=GOOD)
    over = threading.Event()

    async def work():
        async with open_worker(lab, shared=True) as worker:
            stop = asyncio.Event()
            working = asyncio.create_task(worker.work(concurrency=4, stop=stop))
            await asyncio.to_thread(over.wait)
            stop.set()
            await working
            return worker.number

    with ThreadPoolExecutor(1) as pool:
        number = pool.submit(asyncio.run, work())
        try:
            done = cli(*VALIDATE, "--queue", "--json")
        finally:
            over.set()

    assert (done.code, done.json["candidates"][0]["verdict"]) == (0, "hold_for_review")
    assert sql.execute("SELECT worker FROM jobs").fetchall() == [(number.result(),)] * 12


def test_one_budget_covers_both_stages_and_reaching_it_rules_on_nothing(cli, lab, model, sql):
    write_agent(model, AGENT, BASELINE)
    repairs.propose(lab, repairs.triaged(lab), good=GOOD)

    # Validation costs $0.11. The holdout costs $0.55, and needs $0.05 more for its last call.
    done = cli(*VALIDATE, "--max-cost", 0.62, "--concurrency", 1, "--json")

    budgets = sql.execute("SELECT max_cost_usd FROM experiments ORDER BY created_at").fetchall()
    [[spent]] = sql.execute("SELECT sum(usd) FROM charges")
    assert [float(budget) for [budget] in budgets] == pytest.approx([0.62, 0.51])
    assert 0.11 < spent <= 0.62
    assert (done.code, done.json["candidates"][0]["verdict"]) == (2, None)
    assert "past the budget" in done.json["attempts"][0]["evaluation"]["problem"]


def test_a_models_candidates_and_its_cost_are_shown_as_text(cli, lab, model):
    repairs.triaged(lab)
    styled = '{"candidates": [{"rationale": "[red]\\u001b[2JWhy", "content": "New."}]}'

    with ModelServer(reply(styled), ideas(), reply("No.")) as server:
        asking = (*PROPOSE, *options(server), "--suite", SUITE)
        offered, nothing, garbled = cli(*asking), cli(*asking), cli(*asking, "--json")

    assert (offered.code, nothing.code, garbled.code) == (0, 0, 3)
    assert "by openai-chat:scripted: not yet judged" in offered.stdout
    assert "[red]" in offered.stdout
    assert "\x1b" not in offered.stdout
    assert "Asked openai-chat:scripted, at a cost" in offered.stdout
    assert "no failed run on tiny/development" in offered.stderr
    assert "no new candidate" in nothing.stdout
    assert "no new candidate" not in offered.stdout
    assert garbled.json["error"]["code"] == "invalid_proposal"


def test_mistakes_are_refused_and_change_nothing(cli, lab, model):
    repair = repairs.triaged(lab)
    Path("new.md").write_text(GOOD)
    mistakes = [
        ("usage", PROPOSE),
        ("usage", (*PROPOSE, "--file", "new.md", *options(model))),
        ("unreadable_file", (*PROPOSE, "--file", "new.md", "absent.md")),
        ("unreadable_file", (*PROPOSE, "--file", "agents")),
        ("invalid_model", (*PROPOSE, "--model", "reference")),
        ("no_candidate", VALIDATE),
        ("unknown_suite", (*VALIDATE, "--suite", "absent")),
        ("suite_too_small", (*VALIDATE, "--suite", "operator", "--holdout-cases", 4)),
    ]

    for code, words in mistakes:
        refused = cli(*words, "--json")
        assert (refused.code, refused.json["error"]["code"]) == (4, code)

    assert load_repair(lab, repair.id).entries == repair.entries
    assert not model.requests
