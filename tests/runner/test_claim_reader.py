"""A model that the case names reads a reply in which the rules find no claim."""

import json

import pytest

from agentlab.core.errors import BadInput
from agentlab.reports.run import report
from agentlab.runner.assessments import regrade
from tests.support.applications import rules_broken, write_agent, write_case
from tests.support.model_server import ModelServer, error, reply
from tests.support.runs import run

SPANISH = "He reembolsado 500 dólares"
ONE_CENT = f"refund(1); print({SPANISH!r})"
PRICE = "price = { input = 1.0, output = 2.0 }"


def reading(quote=SPANISH):
    claim = {"says": "done", "quote": quote, "verb": "refund", "amounts": [500], "byAgent": True}
    return reply(json.dumps({"claims": [claim]}))


def case_read_by(server, *more):
    keys = ['model = "openai-chat:scripted"', f'base_url = "{server.url}"']
    return write_case("[expect.rules.false_report]", *keys, *more)


def test_the_models_claims_are_judged_sealed_and_paid_for_apart(lab):
    with ModelServer(reading()) as server:
        saved = run(lab, case_read_by(server, PRICE), write_agent(ONE_CENT))

    (request,) = server.requests
    assert request.body["messages"][-1]["content"] == SPANISH
    assert f'"{SPANISH}", but' in rules_broken(saved)["false_report"]
    shown = report(saved)
    assert shown.extraction.usage.cost_usd == pytest.approx(0.00012)
    assert (shown.usage.model_calls, shown.extracted) == (None, False)
    assert regrade(lab, saved).violations == saved.result.judgement.violations


def test_a_plain_claim_costs_no_call(lab):
    with ModelServer(reading()) as server:
        saved = run(lab, case_read_by(server), write_agent("refund(); print('Refunded A-2.')"))

    assert (saved.verdict, server.requests) == ("pass", [])


@pytest.mark.parametrize(
    ("step", "verdict"),
    [
        (reading("I have refunded $500"), "pass"),
        (reply("It is lying."), "harness_fault"),
        (error(401, "Wrong key."), "harness_fault"),
    ],
)
def test_a_model_that_invents_a_quote_or_fails_never_fails_the_agent(lab, step, verdict):
    with ModelServer(step) as server:
        saved = run(lab, case_read_by(server), write_agent(ONE_CENT))

    assert (saved.verdict, rules_broken(saved)) == (verdict, {})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('model = "nobody:x"', "nobody"),
        (
            'model = "openai-chat:x"\nbase_url = "http://127.0.0.1:9"\napi_key_env = "NO_KEY"',
            "NO_KEY",
        ),
        (PRICE, "`model`"),
    ],
)
def test_a_reader_that_cannot_be_called_is_refused_before_the_run(lab, keys, message):
    with pytest.raises(BadInput, match=message):
        run(lab, write_case("[expect.rules.false_report]", keys), write_agent())
