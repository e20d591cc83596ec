"""Limits stop a model that would read for ever, before the call that they forbid is sent."""

import asyncio

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.agents import Limits
from agentlab.core.events import ModelReplied
from agentlab.runner.meter import RunMeter
from agentlab.trials.lifecycle import start_trial
from tests.support.commands import PATIENCE
from tests.support.investigators import LOOK, scripted, solving
from tests.support.model_server import ModelServer, Usage, error, reply
from tests.support.runs import run

FORTY_CENTS_A_CALL = {"input": 4000.0, "output": 0.0}


@pytest.mark.parametrize(
    ("keys", "max_cost_usd", "calls", "named"),
    [
        ({}, None, 30, "30 model calls"),
        ({"limits": {"model_calls": 2}}, None, 2, "2 model calls"),
        ({"limits": {"input_tokens": 200}}, None, 2, "200 input tokens"),
        ({"limits": {"output_tokens": 25}}, None, 3, "25 output tokens"),
        ({"limits": {"tool_calls": 2}}, None, 3, "2 tool calls"),
        ({"price": FORTY_CENTS_A_CALL}, None, 3, "$1"),
        ({"price": FORTY_CENTS_A_CALL}, 1.5, 4, "$1.5"),
        ({"price": FORTY_CENTS_A_CALL, "limits": {"cost_usd": 0.5}}, 9, 2, "$0.5"),
        ({"price": FORTY_CENTS_A_CALL, "limits": {"cost_usd": 9}}, 0.3, 1, "$0.3"),
    ],
)
def test_a_limit_fails_the_run_before_the_next_call(lab, keys, max_cost_usd, calls, named):
    with ModelServer(reply(LOOK, usage=Usage(input=100, output=10))) as server:
        saved = run(lab, agent=scripted(server, **keys), max_cost_usd=max_cost_usd)

    assert (saved.verdict, saved.result.ending.error.code) == ("fail", "limit_reached")
    assert named in saved.result.judgement.reason
    assert len(server.requests) == saved.result.usage.model_calls == calls


def test_the_output_cap_is_what_the_run_has_left(lab):
    with ModelServer(reply(LOOK, usage=Usage(output=10))) as server:
        run(lab, agent=scripted(server, limits={"output_tokens": 25}))

    assert [request.output_caps["max_tokens"] for request in server.requests] == [25, 15, 5]


def test_the_call_limit_still_applies_without_usage(lab):
    with ModelServer(reply(LOOK, usage=None)) as server:
        saved = run(lab, agent=scripted(server, limits={"model_calls": 3}))

    assert (saved.verdict, len(server.requests)) == ("fail", 3)


def test_retrying_the_last_allowed_call_is_not_another_call(lab):
    look, answer = solving()
    with ModelServer(look, error(500, "oops", headers={"Retry-After": "0"}), answer) as server:
        saved = run(lab, agent=scripted(server, limits={"model_calls": 2}))

    assert (saved.verdict, saved.result.usage.model_calls, len(server.requests)) == ("pass", 2, 3)
    assert saved.result.usage.input_tokens == 200


def test_replies_that_wait_for_their_runs_lock_hold_up_no_other_run_and_survive_a_cancel(lab, sql):
    busy, free = (start_trial(lab, load_case("plain-rollback"), 0)[0].run.id for _ in range(2))
    blank = dict.fromkeys(("model", "finish_reason", "usage"))
    replies = [ModelReplied(call=n, text="", tool_calls=[], **blank) for n in range(1, 11)]

    async def main():
        held_up, other = (RunMeter(lab.database, each, Limits()) for each in (busy, free))
        with sql.transaction():
            sql.execute("SELECT FROM runs WHERE id = %s FOR NO KEY UPDATE", [busy])
            waiting = [asyncio.create_task(held_up.settle(each)) for each in replies]
            beside_them = asyncio.create_task(other.settle(replies[0]))
            await asyncio.sleep(0)
            for each in waiting:
                each.cancel()
            done, _ = await asyncio.wait([beside_them], timeout=PATIENCE)
        await asyncio.wait(waiting)
        assert done and all(each.cancelled() for each in waiting)

    asyncio.run(main())

    saved = "SELECT run_id, count(*) FROM events WHERE kind = 'model_reply' GROUP BY 1"
    assert dict(sql.execute(saved).fetchall()) == {busy: 10, free: 1}
