import asyncio
import socket

import pytest

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.llm.client import open_client
from agentlab.llm.messages import Prompt
from agentlab.llm.model_call import probe
from agentlab.llm.providers import resolve
from tests.support.model_agents import ANSWER, AT_ONCE, READ, RecordingMeter, every_protocol, run
from tests.support.model_server import ModelServer, call, error, reply


def definition(protocol, server):
    return AgentDefinition(name="a", model=f"{protocol}:scripted", base_url=server.url)


def ask_once(protocol, server):
    async def ask():
        endpoint = resolve(definition(protocol, server), {})
        async with open_client(endpoint, RecordingMeter()) as client:
            return await client.ask([Prompt("user", "Review this.")], retry=False)

    return asyncio.run(ask())


@every_protocol
def test_a_call_needs_no_tools(protocol):
    with ModelServer(reply("Sound.")) as server:
        assert ask_once(protocol, server).text == "Sound."

    assert not {"tools", "tool_choice"} & set(server.requests[0].body)


@every_protocol
def test_retries_can_be_turned_off(protocol):
    with ModelServer(error(500, "oops", headers=AT_ONCE)) as server, pytest.raises(HarnessFault):
        ask_once(protocol, server)

    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("provider", "settings", "field"),
    [
        ("openai-chat", {}, "max_tokens"),
        ("openai-chat", {"max_tokens_field": "max_completion_tokens"}, "max_completion_tokens"),
        ("ollama", {}, "max_tokens"),
        ("openrouter", {}, "max_tokens"),
        ("vercel", {}, "max_tokens"),
        ("openai-responses", {}, "max_output_tokens"),
        ("anthropic", {}, "max_tokens"),
    ],
)
def test_exactly_the_meters_cap_is_sent_under_one_name(provider, settings, field):
    done = run(provider, ANSWER, name="a/b", settings=settings, meter=RecordingMeter(cap=77))

    assert done.requests[0].output_caps == {field: 77}


def test_a_refused_cap_is_never_dropped_and_the_other_name_is_offered():
    done = run("openai-chat", error(400, "Unsupported parameter: 'max_tokens'"), ANSWER)

    assert [request.output_caps for request in done.requests] == [{"max_tokens": 16_384}]
    assert 'max_tokens_field = "max_completion_tokens"' in done.error.next_step


def test_a_refusal_of_the_little_that_is_left_is_the_agents_limit():
    too_small = error(400, "Invalid 'max_output_tokens': integer below minimum value.")
    done = run("openai", reply(READ), too_small, meter=RecordingMeter(cap=9))

    assert isinstance(done.error, AgentFailure) and done.error.code == "limit_reached"


def test_a_large_cap_does_not_turn_into_a_stream():
    done = run("anthropic", ANSWER, settings={"max_tokens": 60_000, "timeout": 600})

    assert done.error is None
    assert done.requests[0].output_caps == {"max_tokens": 60_000}
    assert not done.requests[0].body.get("stream")


@every_protocol
def test_a_temperature_is_sent_in_every_protocol(protocol):
    done = run(protocol, ANSWER, settings={"temperature": 0})

    assert done.requests[0].body["temperature"] == 0


def test_settings_reach_the_server():
    plain = {"reasoning_effort": "low", "seed": 3, "tool_choice": "auto"}
    done = run("openai-chat", ANSWER, settings=plain | {"extra_body": {"top_k": 5}})

    assert done.requests[0].body.items() >= (plain | {"top_k": 5}).items()


@pytest.mark.parametrize(
    ("provider", "name", "field", "sent"),
    [
        ("openai", "gpt-6.1-terra", "reasoning", {"effort": "low"}),
        ("anthropic", "claude-sonnet-4-6", "output_config", {"effort": "low"}),
    ],
)
def test_reasoning_effort_is_spelt_for_each_protocol(provider, name, field, sent):
    done = run(provider, ANSWER, name=name, settings={"reasoning_effort": "low"})

    assert sent.items() <= done.requests[0].body[field].items()


@every_protocol
def test_the_process_environment_adds_nothing_to_a_request(protocol, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Secret: ambient")
    [request] = run(protocol, ANSWER).requests

    assert "ambient" not in repr(request)
    assert not {"authorization", "x-api-key"} & set(request.headers)


def test_a_loopback_server_is_reached_although_a_proxy_is_set(monkeypatch):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{dead.getsockname()[1]}"
        monkeypatch.setenv("HTTP_PROXY", proxy)

        assert run("openai-chat", ANSWER, environment={"HTTP_PROXY": proxy}).error is None


@every_protocol
def test_the_probe_reports_a_tool_call(protocol):
    with ModelServer(reply(call("report_status", {"status": "ready"}))) as server:
        sentence = asyncio.run(probe(definition(protocol, server), {}))

    assert "called a tool" in sentence and "110 tokens" in sentence and "unknown" in sentence


@pytest.mark.parametrize(
    "step",
    [reply("Ready."), reply(call("other")), reply(call("report_status", "{")), error(500, "")],
)
def test_the_probe_makes_one_call_and_fails_without_a_usable_tool_call(step):
    with ModelServer(step) as server, pytest.raises(HarnessFault):
        asyncio.run(probe(definition("openai-chat", server), {}))

    assert len(server.requests) == 1
