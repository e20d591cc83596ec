import asyncio

from agentlab.experiments.lifecycle import start_experiment
from agentlab.runner.pacing import wait_for_turn
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer
from tests.support.rationing import Rationed
from tests.support.trying import PRICED, carry_out, draft, solver


def test_an_experiment_far_over_its_providers_rate_ends_with_every_run_judged(lab, sql):
    model = Rationed(solver(), per_second=8)
    with ModelServer(model) as server:
        report = carry_out(lab, draft(scripted(server, **PRICED), repeats=20), concurrency=20)

    assert (report.agents[0].passed, len(model.served)) == (20, 40)
    assert model.refused
    assert sql.execute("SELECT FROM paces").rowcount == 1


def test_refusals_of_calls_that_were_sent_together_slow_it_once(lab, sql):
    name = start_experiment(lab, draft("hasty")).id

    async def refuse(calls):
        paced = [await wait_for_turn(lab.database, name, "model") for _ in range(calls)]
        for each in paced:
            await each.refused()
        return sql.execute("SELECT slowdowns FROM paces").fetchone()[0]

    assert [asyncio.run(refuse(calls)) for calls in (3, 2, 1)] == [0, 1, 2]
