"""What a tapped program is billed, when it is stopped, and whose fault it is when it gives up."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from agentlab.core.events import ModelRequested
from agentlab.gateway.listener import bind, url_of
from tests.support.commands import PATIENCE, eventually
from tests.support.model_server import (
    BODIES,
    PROTOCOLS,
    Held,
    ModelServer,
    Raw,
    Usage,
    error,
    events,
    reply,
    stream,
)
from tests.support.tapped import puppet

OK = reply("Fine.", usage=Usage(input=100, output=10))
# Only output is priced, so a call that asks for ten tokens reserves what it then costs.
FORTY_CENTS = "[price]\ninput = 0.0\noutput = 40000.0\n"
PROMPT = {"input": "word " * 80, "max_tokens": 10}
OVERLOADED = b'data: {"type": "error", "error": {"type": "overloaded_error"}}\n\n'


def has_exited(sql):
    return sql.execute("SELECT 1 FROM events WHERE kind = 'exit'").fetchone()


@pytest.mark.parametrize(
    ("keys", "at_once", "calls", "named"),
    [
        ("[limits]\nmodel_calls = 2", 1, 2, "2 model calls"),
        ("[limits]\nmodel_calls = 2", 6, 2, "2 model calls"),
        ("[limits]\ninput_tokens = 200", 6, 2, "200 input tokens"),
        ("[limits]\noutput_tokens = 25", 1, 3, "25 output tokens"),
        (FORTY_CENTS, 1, 3, "$1"),
        (f"{FORTY_CENTS}[limits]\ncost_usd = 0.5", 6, 2, "$0.5"),
    ],
)
def test_a_limit_stops_the_program_with_nothing_more_sent(lab, keys, at_once, calls, named):
    def ask(_):
        with suppress(httpx2.TransportError):  # The run may be over by then.
            agent.ask(**PROMPT)

    with ModelServer(OK) as server, puppet(lab, server.url, keys) as agent:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(ask, range(6)))
        assert agent.ending == ("fail", "limit_reached")

    assert named in agent.saved.result.judgement.reason
    assert len(server.requests) == agent.usage.model_calls == calls
    assert agent.usage.output_tokens == 10 * calls


def test_calls_within_the_limits_overlap(lab):
    held = [Held(OK) for _ in range(3)]
    with ModelServer(*held) as server, puppet(lab, server.url) as agent:
        with ThreadPoolExecutor(3) as pool:
            replies = [pool.submit(agent.ask) for _ in held]
            assert all(each.reached.wait(PATIENCE) for each in held)
            for each in held:
                each.release()
        assert [each.result().status_code for each in replies] == [200] * 3

    assert agent.usage.input_tokens == 300


def test_an_unpriced_model_under_a_cost_limit_is_refused_before_it_is_sent(lab):
    with ModelServer(OK) as server, puppet(lab, server.url, max_cost_usd=5) as agent:
        refusal = agent.ask()

    assert (refusal.status_code, server.requests) == (402, [])
    assert "The price of scripted is unknown" in refusal.json()["error"]["message"]
    assert agent.ending == ("harness_fault", "cost_unknown")


def test_a_limit_that_allows_no_call_is_not_the_programs_failure(lab):
    with ModelServer(OK) as server, puppet(lab, server.url, FORTY_CENTS, max_cost_usd=0) as agent:
        agent.ask()

    assert (agent.ending, server.requests) == (("harness_fault", "invalid_limit"), [])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_without_usage_costs_an_unknown_amount_so_a_cost_limit_stops_there(lab, protocol):
    with (
        ModelServer(reply("Fine.", usage=None)) as server,
        puppet(lab, server.url, FORTY_CENTS, max_cost_usd=5) as agent,
    ):
        assert [agent.ask(protocol, stream=True).status_code for _ in range(2)] == [200, 402]

    assert agent.ending == ("harness_fault", "cost_unknown")
    assert (agent.usage.model_calls, agent.usage.output_tokens) == (1, None)
    assert agent.usage.cost_usd is None


@pytest.mark.parametrize(
    ("step", "ending", "cost"),
    [
        (error(500, "Oops"), ("harness_fault", "model_unavailable"), 0),
        (error(429, "Slow down"), ("harness_fault", "model_unavailable"), 0),
        (error(401, "Wrong key"), ("harness_fault", "model_misconfigured"), 0),
        (error(400, "Your credit balance is low"), ("harness_fault", "model_misconfigured"), 0),
        (error(504, "Too slow"), ("harness_fault", "model_unavailable"), None),
        (Raw(None), ("harness_fault", "model_unavailable"), None),
        (Raw(200, b"<h1>Sign in</h1>"), ("harness_fault", "model_unavailable"), None),
        (
            stream(*events("openai-chat", OK)[:2], OVERLOADED),
            ("harness_fault", "model_unavailable"),
            None,
        ),
        (error(400, "messages must not be empty"), ("harness_fault", "model_rejected"), 0),
        (error(400, "max_tokens must be positive"), ("harness_fault", "model_misconfigured"), 0),
        (error(400, "prompt is too long"), ("fail", "context_overflow"), 0),
    ],
)
def test_giving_up_is_the_programs_failure_only_if_the_reply_shows_it(lab, step, ending, cost):
    with ModelServer(step) as server, puppet(lab, server.url, FORTY_CENTS) as agent:
        agent.ask()

    assert (agent.ending, agent.usage.cost_usd) == (ending, cost)


@pytest.mark.parametrize(("method", "path"), [("POST", "/responses"), ("GET", "/models")])
def test_an_unreachable_upstream_is_a_harness_fault(lab, method, path):
    with bind("127.0.0.1", 0) as listener:
        closed = url_of(listener)
    with puppet(lab, closed) as agent:
        assert agent.http.request(method, agent.url + path).status_code == 502

    assert agent.ending == ("harness_fault", "model_unavailable")


def test_a_retry_is_the_same_call_and_clears_the_providers_fault(lab):
    busy = error(429, "Slow down", headers={"Retry-After": "7"})
    with (
        ModelServer(busy, error(503, "Away"), OK) as server,
        puppet(lab, server.url, f"{FORTY_CENTS}[limits]\nmodel_calls = 1") as agent,
    ):
        replies = [agent.ask() for _ in range(3)]

    assert [each.status_code for each in replies] == [429, 503, 200]
    assert replies[0].headers["Retry-After"] == "7"
    assert [(e.call, e.attempt) for e in agent.events(ModelRequested)] == [(1, 1), (1, 2), (1, 3)]
    assert (agent.ending, agent.usage.cost_usd) == (("fail", "no_answer"), 0.4)


def test_a_parallel_call_that_succeeds_does_not_clear_the_providers_fault(lab):
    slow = Held(OK)
    with (
        ModelServer(slow, error(500, "Oops")) as server,
        puppet(lab, server.url) as agent,
        ThreadPoolExecutor(1) as pool,
    ):
        pool.submit(agent.ask, input="first")
        assert slow.reached.wait(PATIENCE)
        agent.ask(input="second")
        slow.release()

    assert agent.ending == ("harness_fault", "model_unavailable")


@pytest.mark.parametrize("answers", [True, False])
def test_after_a_providers_fault_only_a_printed_answer_is_judged(lab, answers):
    with (
        ModelServer(error(500, "Oops")) as server,
        puppet(lab, server.url, 'answer = "stdout"') as agent,
    ):
        refusal = agent.ask()
        agent.exit(json.dumps(agent.right_answer()) if answers else refusal.text)

    assert agent.saved.verdict == ("pass" if answers else "harness_fault")


@pytest.mark.parametrize(
    ("step", "verdict", "tokens"),
    [(error(500, "Oops"), "harness_fault", 0), (Held(), "fail", None)],
)
def test_time_that_runs_out_is_the_programs_unless_the_provider_was_failing(
    lab, step, verdict, tokens
):
    with ModelServer(step) as server, puppet(lab, server.url, "[limits]\nseconds = 4") as agent:
        agent.ask()
        assert (agent.saved.verdict, agent.usage.input_tokens) == (verdict, tokens)


@pytest.mark.parametrize("answers", [True, False])
def test_a_call_in_flight_when_the_program_ends_is_still_billed(lab, sql, answers):
    (first, *rest), pause = events("openai-chat", OK), Held()
    with (
        ModelServer(stream(first, pause, *rest)) as server,
        puppet(lab, server.url, FORTY_CENTS) as agent,
    ):
        with agent.http.stream("POST", f"{agent.url}/chat/completions", json={}):
            pass
        if answers:
            agent.solve()
        agent.exit()
        eventually(lambda: has_exited(sql))
        pause.release()

        assert (agent.saved.verdict, agent.usage.cost_usd) == ("pass" if answers else "fail", 0.4)


def test_a_call_that_was_waiting_its_turn_when_the_program_ended_is_never_sent(lab, sql):
    slow = Held(OK)
    with (
        ModelServer(slow, OK) as server,
        ThreadPoolExecutor(2) as pool,
        puppet(lab, server.url, FORTY_CENTS) as agent,
    ):
        pool.submit(agent.ask)  # With no cap, it could spend all that the run may.
        assert slow.reached.wait(PATIENCE)
        waiting = pool.submit(agent.ask)
        agent.exit()
        assert waiting.result().status_code == 402
        slow.release()

        assert (agent.ending, len(server.requests)) == (("fail", "no_answer"), 1)


@pytest.mark.parametrize("protocol", ["openai-responses", "anthropic"])
def test_a_providers_web_search_is_not_taken_to_be_free(lab, protocol):
    body = BODIES[protocol](OK)
    if protocol == "anthropic":
        body["usage"]["server_tool_use"] = {"web_search_requests": 2}
    else:
        body["output"].insert(0, {"type": "web_search_call"})
    with ModelServer(body) as server, puppet(lab, server.url, FORTY_CENTS) as agent:
        agent.ask(protocol)

    assert (agent.usage.output_tokens, agent.usage.cost_usd) == (10, None)


def test_a_tap_that_met_no_call_does_not_claim_that_nothing_was_spent(lab):
    with ModelServer(Raw(200, {"data": []})) as server, puppet(lab, server.url) as agent:
        assert agent.http.get(f"{agent.url}/models").status_code == 404
        agent.solve()

    assert (agent.saved.verdict, agent.usage.cost_usd) == ("pass", None)
    assert [request.path for request in server.requests] == ["/v1/models"]


@pytest.mark.parametrize("recording", ["receipt", "model_request", "model_reply"])
def test_a_fault_of_the_lab_that_leaves_no_record_is_not_blamed_on_the_program(lab, sql, recording):
    sql.execute(f"ALTER TABLE events ADD CONSTRAINT broken CHECK (kind <> '{recording}')")
    with ModelServer(OK) as server, puppet(lab, server.url, FORTY_CENTS) as agent:
        refusal = (
            agent.tool("get-logs", deploymentId="B") if recording == "receipt" else agent.ask()
        )

    assert not refusal.is_success
    assert agent.saved.verdict == "harness_fault"
    assert len(server.requests) == (recording == "model_reply")
    assert agent.usage.cost_usd is None
