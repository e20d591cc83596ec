"""A model agent and a tapped program get the same verdict for the same reply."""

import json
import time

import pytest

from agentlab.core.events import ModelFailed
from agentlab.llm import failures
from tests.support.investigators import LOOK, scripted, solving
from tests.support.model_server import BODIES, ModelServer, Raw, Usage, error, reply
from tests.support.runs import run
from tests.support.tapped import puppet

ASK = [{"role": "user", "content": "Why did B fail?"}]
LONGER = [*ASK, {"role": "assistant", "content": "Looking."}, {"role": "tool", "content": "Logs."}]
GEMINI_KEY = {
    "code": 400,
    "message": "Please pass something valid.",
    "details": [{"reason": "API_KEY_INVALID"}],
}
GROQ_CALL = {
    "message": "Failed to call a function.",
    "code": "tool_use_failed",
    "failed_generation": "<function=get_logs rate limit exceeded",
}
ECHO = {"detail": [{"msg": "Field required", "input": "log: the prompt is too long"}]}
NO_ROOM = "maximum context length is 4096 tokens. However, you requested {} tokens ({} in the messages, 4096 in the completion)."  # noqa: E501


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_WAIT_SECONDS", 0.0001)


def ending(reason, protocol="openai-chat"):
    body = BODIES[protocol](reply("It was"))
    if protocol == "openai-chat":
        body["choices"][0]["finish_reason"] = reason
    elif protocol == "anthropic":
        body["stop_reason"] = reason
    else:
        body |= {"status": "incomplete", "incomplete_details": reason and {"reason": reason}}
    return body


def row(name, step, code, named, protocol="openai-chat", verdict="harness_fault"):
    return pytest.param(protocol, step, verdict, code, named, id=name)


@pytest.mark.parametrize(
    ("protocol", "step", "verdict", "code", "named"),
    [
        row("key in a list", Raw(400, [{"error": GEMINI_KEY}]), "model_misconfigured", "valid."),
        row(
            "spending cap",
            error(400, "You have reached your specified API usage limits."),
            "model_misconfigured",
            "usage limits",
            "anthropic",
        ),
        row("new wording", error(400, "Region is asleep"), "model_rejected", "Region is asleep"),
        row("echoed request", Raw(422, ECHO), "model_rejected", "Field required"),
        row("413", error(413, "Too big", code="rate_limit_exceeded"), "model_unavailable", "big"),
        row("proxy's 413", Raw(413, b"<h1>Entity Too Large</h1>"), "model_rejected", "Entity"),
        row("cap", error(400, NO_ROOM.format(4996, 900)), "model_rejected", "max_tokens"),
        row("filter 400", error(400, "No.", code="content_filter"), "content_filter", "filter"),
        row("filter end", ending("content_filter"), "content_filter", "content filter"),
        row("refusal", ending("refusal", "anthropic"), "content_filter", "filter", "anthropic"),
        row("abort", ending("insufficient_system_resource"), "model_unavailable", "insufficient"),
        row("new abort", ending("moon_phase"), "model_unavailable", "moon_phase"),
        row(
            "incomplete",
            ending(None, "openai-responses"),
            "model_unavailable",
            "incomplete",
            "openai-responses",
        ),
        row("no choices", {"choices": []}, "model_unavailable", "no reply"),
        row("cap that nobody set", ending("length"), "output_cap", "did not set"),
        row(
            "full context",
            error(400, NO_ROOM.format(9096, 5000)),
            "context_overflow",
            "4096",
            verdict="fail",
        ),
    ],
)
def test_both_kinds_of_agent_get_one_verdict(lab, protocol, step, verdict, code, named):
    with ModelServer(step) as server:
        model = run(lab, agent=scripted(server, protocol))
        with puppet(lab, server.url) as program:
            program.ask(protocol, messages=ASK)

    for saved in (model, program.saved):
        assert (saved.verdict, saved.result.ending.error.code) == (verdict, code)
        assert named in saved.result.judgement.reason


def test_a_malformed_call_that_the_server_refuses_is_the_models_own(lab):
    broken = Raw(400, {"error": GROQ_CALL})
    with ModelServer(broken, *solving()) as recovering, ModelServer(broken) as hopeless:
        assert run(lab, agent=scripted(recovering)).verdict == "pass"
        model = run(lab, agent=scripted(hopeless, limits={"model_calls": 4}))
        with puppet(lab, hopeless.url) as program:
            program.ask()

    assert "Failed to call a function" in recovering.requests[1].body["messages"][-1]["content"]
    assert (model.verdict, program.saved.verdict) == ("fail", "fail")


def test_an_aborted_reply_is_asked_for_again_and_paid_for(lab):
    aborted = BODIES["openai-chat"](reply(LOOK))
    aborted["choices"][0]["finish_reason"] = "insufficient_system_resource"
    with ModelServer(aborted, *solving()) as server:
        saved = run(lab, agent=scripted(server, price={"input": 1e3, "output": 0.0}))

    assert server.requests[0].body == server.requests[1].body
    assert (saved.verdict, saved.result.usage.tool_calls) == ("pass", 1)
    assert saved.result.usage.cost_usd == pytest.approx(0.3)


def test_a_server_that_drops_messages_is_a_harness_fault(lab):
    steps = [reply(LOOK, usage=Usage(input=tokens)) for tokens in (3_900, 2_100)]
    with ModelServer(*steps) as server:
        model = run(lab, agent=scripted(server))
    with ModelServer(*steps) as server, puppet(lab, server.url) as program:
        program.ask(messages=ASK)
        program.ask(messages=LONGER)
        program.answer_that_it_does_not_know()

    for saved in (model, program.saved):
        assert saved.verdict == "harness_fault"
        assert "context size" in saved.result.judgement.reason


@pytest.mark.parametrize(
    "second",
    [
        {"messages": LONGER[1:]},
        {"messages": LONGER, "tools": []},
        {"messages": [*LONGER, {"role": "assistant", "reasoning_content": "Hm."}, *ASK]},
    ],
    ids=["another conversation", "other tools", "reasoning that a new turn drops"],
)
def test_fewer_tokens_for_another_prompt_are_no_fault(lab, second):
    steps = [reply("Fine.", usage=Usage(input=tokens)) for tokens in (3_900, 2_100)]
    with ModelServer(*steps) as server, puppet(lab, server.url) as program:
        program.ask(messages=ASK)
        program.ask(**second)
        program.solve()

    assert program.saved.verdict == "pass"


@pytest.mark.parametrize(
    ("then", "verdict"),
    [
        (None, "harness_fault"),
        ({"messages": [{"role": "user", "content": "Apologise."}]}, "harness_fault"),
        ({"messages": ASK}, "fail"),
        ({"messages": ASK, "model": "a-fallback"}, "fail"),
    ],
    ids=["nothing more", "another question", "a retry", "a fallback"],
)
def test_a_wrong_answer_after_an_outage_fails_only_if_the_call_was_made_good(lab, then, verdict):
    with (
        ModelServer(error(503, "Away"), reply("Fine.")) as server,
        puppet(lab, server.url) as agent,
    ):
        agent.ask(messages=ASK)
        if then:
            agent.ask(**then)
        agent.answer_that_it_does_not_know()

    assert agent.saved.verdict == verdict
    assert ("Away" in agent.saved.result.judgement.reason) == (verdict == "harness_fault")


def test_a_printed_wrong_answer_after_a_bad_key_ends_as_a_fault_that_stops_experiments(lab):
    with (
        ModelServer(Raw(400, [{"error": GEMINI_KEY}])) as server,
        puppet(lab, server.url, 'answer = "stdout"') as agent,
    ):
        agent.ask()
        agent.exit(json.dumps(agent.right_answer() | {"evidenceIds": []}))

    assert agent.ending == ("harness_fault", "model_misconfigured")


def test_a_cap_that_the_agent_set_is_its_own_failure(lab):
    with ModelServer(ending("length")) as server:
        model = run(lab, agent=scripted(server, settings={"max_tokens": 50}))
        with puppet(lab, server.url) as program:
            program.ask(max_tokens=50)

    assert (model.verdict, program.saved.verdict) == ("fail", "fail")


def test_a_reasoning_model_gets_the_room_that_it_needs(lab):
    def thinking(step):
        def respond(request):
            cap = request.output_caps["max_tokens"]
            used = {"prompt_tokens": 100, "completion_tokens": cap}
            return step if cap >= 25_000 else ending("length") | {"usage": used}

        return respond

    look, answer = solving(usage=Usage(output=25_000))
    with ModelServer(thinking(look), thinking(look), thinking(answer)) as server:
        assert run(lab, agent=scripted(server)).verdict == "pass"


def test_the_models_clock_stops_while_the_lab_waits(lab):
    busy = error(429, "Slow down", headers={"Retry-After": "0.9"})
    with ModelServer(busy, busy, busy, *solving()) as server:
        assert run(lab, agent=scripted(server, limits={"seconds": 2.5})).verdict == "pass"


def test_a_programs_clock_stops_while_it_waits_as_told(lab):
    busy = error(429, "Slow down", headers={"Retry-After": "3"})
    with (
        ModelServer(busy, reply("Fine.")) as server,
        puppet(lab, server.url, "[limits]\nseconds = 2.5") as agent,
    ):
        time.sleep(float(agent.ask().headers["Retry-After"]))
        agent.ask()
        agent.solve()

    assert (agent.saved.verdict, len(agent.events(ModelFailed))) == ("pass", 1)
