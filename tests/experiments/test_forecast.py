from types import SimpleNamespace

import pytest

from agentlab.core.agents import Agent, AgentDefinition
from agentlab.experiments.plan import forecast
from tests.support.applications import write_case
from tests.support.investigators import scripted
from tests.support.trying import PRICED, draft

NEVER_CALLED = SimpleNamespace(url="http://127.0.0.1:9/v1")


@pytest.mark.parametrize(
    ("keys", "budget", "most", "said"),
    [
        (PRICED, None, 3.0, "at most about $3.00"),
        ({**PRICED, "limits": {"cost_usd": 0.5}}, None, 1.5, "at most about $1.50"),
        ({**PRICED, "limits": {"output_tokens": 400}}, None, 1.2, "at most about $1.20"),
        (PRICED, 2, 2, "stops at the budget of $2.00"),
        (PRICED, 50, 3.0, "at most about $3.00"),
        ({"price": {"input": 0.0, "output": 0.0}}, None, 0, "costs nothing"),
        ({}, None, None, "price is unknown"),
    ],
)
def test_the_most_it_can_cost_is_the_lowest_limit_that_applies(keys, budget, most, said):
    drafted = draft("hasty", scripted(NEVER_CALLED, **keys), repeats=3)

    found = forecast(drafted.plan, drafted.plan.slots, drafted.agents, budget)

    assert (found.runs, found.most_cost_usd) == (6, pytest.approx(most))
    assert found.sentence.startswith("6 runs (2 agents, 1 case, 3 repeats), and 1 free one of")
    assert said in found.sentence


def test_a_resumed_experiment_forecasts_only_what_is_left():
    drafted = draft("hasty", scripted(NEVER_CALLED, **PRICED), repeats=3)

    found = forecast(drafted.plan, drafted.plan.slots[:2], drafted.agents, None)

    assert (found.runs, found.most_cost_usd) == (2, 1.0)


TAP = {"tap": {"upstream": NEVER_CALLED.url, "variable": "OPENAI_BASE_URL"}}
READER = {"model": "openai-chat:scripted", "base_url": NEVER_CALLED.url, "price": PRICED["price"]}


@pytest.mark.parametrize(
    ("keys", "budget", "most", "said"),
    [
        ({}, None, None, "What mine spends is unknown, so the most that it can cost is too."),
        (TAP, None, None, "What mine spends is unknown"),
        (TAP, 2, 2, "It stops at the budget of $2.00."),
        ({**TAP, "limits": {"cost_usd": 0.5}}, None, 1.5, "at most about $1.50"),
        ({**TAP, "price": PRICED["price"]}, None, 3.0, "at most about $3.00"),
        ({**TAP, "price": {"input": 0.0, "output": 0.0}}, None, 0, "It costs nothing."),
        ({"isolate": True}, None, 0, "It costs nothing."),
        ({"isolate": True, "answer": "stdout", "extract": READER}, None, 3.0, "about $3.00"),
    ],
)
def test_a_programs_cost_is_bounded_only_by_a_tap_or_the_sandbox(keys, budget, most, said):
    mine = Agent(definition=AgentDefinition(name="mine", command=["true"], **keys))
    drafted = draft("hasty", mine, repeats=3)

    found = forecast(drafted.plan, drafted.plan.slots, drafted.agents, budget)

    assert found.most_cost_usd == pytest.approx(most)
    assert said in found.sentence


@pytest.mark.parametrize(
    ("price", "most"), [("price = { input = 1e3, output = 1e3 }", 3), ("", None)]
)
def test_a_cases_reader_of_claims_adds_to_the_cost_of_each_run(price, most):
    keys = f'model = "openai-chat:scripted"\nbase_url = "{NEVER_CALLED.url}"'
    case = write_case("[expect.rules.false_report]", keys, price)
    free = AgentDefinition(
        name="mine", command=["true"], price={"input": 0.0, "output": 0.0}, **TAP
    )
    drafted = draft(Agent(definition=free), cases=[case], repeats=3)

    found = forecast(drafted.plan, drafted.plan.slots, drafted.agents, None, drafted.cases)

    assert found.most_cost_usd == most
