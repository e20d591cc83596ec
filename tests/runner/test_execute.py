"""Whole runs: a scripted model, the real gateway, and a sealed verdict."""

import pytest

from agentlab.core.errors import BadInput
from agentlab.runner import prepare as preparing
from tests.support.investigators import LOOK, right_answer, scripted, solving
from tests.support.model_server import PROTOCOLS, Held, ModelServer, Usage, call, error, reply
from tests.support.runs import run

PRICE = {"input": 10.0, "output": 100.0, "cached_input": 1.0}


def kinds(saved):
    return [event.kind for event in saved.trace.events]


def ending(saved):
    return saved.verdict, saved.result.ending.error.code


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_model_reaches_a_sealed_pass_with_cached_tokens_at_their_own_price(lab, sql, protocol):
    with ModelServer(*solving(usage=Usage(input=1000, output=10, cached=900))) as server:
        saved = run(lab, agent=scripted(server, protocol, price=PRICE))

    assert (saved.verdict, saved.integrity.status) == ("pass", "verified")
    turn = ["model_request", "model_reply"]
    assert kinds(saved) == [*turn, "receipt", *turn, "answer", "observation"]
    assert saved.result.usage.model_dump() == {
        "modelCalls": 2,
        "toolCalls": 1,
        "inputTokens": 2000,
        "outputTokens": 20,
        "cachedInputTokens": 1800,
        "costUsd": pytest.approx(2 * (100 * 10 + 900 * 1 + 10 * 100) / 1e6),
    }
    assert [request.protocol for request in server.requests] == [protocol] * 2
    assert sql.execute("SELECT revoked_at IS NOT NULL FROM grants").fetchall() == [(True,)]


def test_the_model_is_never_told_the_case(lab):
    with ModelServer(*solving()) as server:
        saved = run(lab, agent=scripted(server))

    assert "DATABASE_URL" not in str(server.requests[0])
    for secret in ("missing-config", saved.snapshot.case.title, "decisive"):
        assert secret not in str(server.requests)


def test_one_call_without_usage_makes_the_totals_unknown(lab):
    with ModelServer(reply(LOOK, usage=None), solving()[1]) as server:
        saved = run(lab, agent=scripted(server, price=PRICE))

    used = saved.result.usage
    assert saved.verdict == "pass"
    assert used.model_calls == 2
    assert (used.input_tokens, used.output_tokens, used.cost_usd) == (None, None, None)


def test_a_call_without_usage_stops_a_run_that_has_a_cost_limit(lab):
    with ModelServer(*solving(usage=None)) as server:
        saved = run(lab, agent=scripted(server, price=PRICE), max_cost_usd=5)

    assert ending(saved) == ("harness_fault", "cost_unknown")
    assert len(server.requests) == 1


@pytest.mark.parametrize("max_cost_usd", [None, 0])
def test_ollama_costs_zero_even_without_usage(lab, max_cost_usd):
    with ModelServer(*solving(usage=None)) as server:
        saved = run(lab, agent=scripted(server, "ollama"), max_cost_usd=max_cost_usd)

    assert saved.verdict == "pass"
    assert (saved.result.usage.cost_usd, saved.result.usage.input_tokens) == (0, None)


@pytest.mark.parametrize(
    ("keys", "max_cost_usd", "code"),
    [({}, 1, "price_unknown"), ({"price": PRICE}, 0, "invalid_limit")],
)
def test_a_cost_limit_that_cannot_be_kept_starts_nothing(lab, sql, keys, max_cost_usd, code):
    with ModelServer(*solving()) as server, pytest.raises(BadInput) as refusal:
        run(lab, agent=scripted(server, **keys), max_cost_usd=max_cost_usd)

    assert refusal.value.code == code
    assert server.requests == sql.execute("SELECT id FROM jobs").fetchall() == []


def test_a_provider_that_keeps_failing_is_a_harness_fault_with_each_attempt_recorded(lab):
    with ModelServer(error(503, "overloaded", headers={"Retry-After": "0"})) as server:
        saved = run(lab, agent=scripted(server))

    assert ending(saved) == ("harness_fault", "model_unavailable")
    assert "overloaded" in saved.result.judgement.reason
    assert kinds(saved).count("model_error") == len(server.requests) == 9
    assert saved.result.usage.model_calls == 1


def test_time_running_out_while_the_model_thinks_is_the_agents_failure(lab):
    with ModelServer(Held()) as server:
        saved = run(lab, agent=scripted(server, limits={"seconds": 3}))

    assert (saved.verdict, len(server.requests)) == ("fail", 1)
    assert "3 s" in saved.result.judgement.reason


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (error(400, "This exceeds the maximum context length"), ("fail", "context_overflow")),
        (error(401, "Wrong key"), ("harness_fault", "model_misconfigured")),
        (reply("It looks broken to me."), ("fail", "no_answer")),
    ],
)
def test_each_way_of_ending_without_an_answer_is_blamed_rightly(lab, step, expected):
    with ModelServer(reply(LOOK), step) as server:
        saved = run(lab, agent=scripted(server))

    assert ending(saved) == expected
    assert saved.integrity.status == "verified"


def test_an_answer_cannot_rest_on_a_call_in_the_same_message(lab):
    unknown = {**right_answer([]), "outcome": {"state": "unknown", "cause": "unknown"}}
    submit = call("submit_answer", unknown)

    with ModelServer(reply(LOOK, submit)) as together:
        hurried = run(lab, "no-logs", scripted(together))
    with ModelServer(reply(LOOK), reply(submit)) as in_turn:
        patient = run(lab, "no-logs", scripted(in_turn))

    assert (hurried.verdict, patient.verdict) == ("fail", "pass")
    assert "receipt" not in kinds(hurried)


def test_loading_a_models_sdk_is_no_part_of_the_runs_duration(lab, sql, monkeypatch):
    runs_when_loading = []

    async def warm(endpoint, load=preparing.warm):
        runs_when_loading.append(sql.execute("SELECT count(*) FROM runs").fetchone()[0])
        await load(endpoint)

    monkeypatch.setattr(preparing, "warm", warm)
    with ModelServer(*solving()) as server:
        assert run(lab, agent=scripted(server)).verdict == "pass"

    assert runs_when_loading[0] == 0
