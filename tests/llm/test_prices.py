import pytest
from genai_prices import Usage as Listed
from genai_prices import calc_price

from agentlab.core.agents import AgentDefinition
from agentlab.llm.normalize import read_usage
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import resolve
from tests.support.model_agents import ANSWER, READ, SUBMIT, every_protocol, run
from tests.support.model_server import Usage, chat_body, reply

CACHED = reply(SUBMIT, usage=Usage(input=1000, output=50, cached=900))
COUNTS = {"prompt_tokens": 10, "completion_tokens": 2}


def usage_of(done):
    return done.of("model_reply")[0].usage


@every_protocol
def test_cached_tokens_are_part_of_the_input_at_their_own_price(protocol):
    usage = usage_of(run(protocol, CACHED, price={"input": 10, "output": 40, "cached_input": 1}))

    assert (usage.input_tokens, usage.cached_input_tokens, usage.output_tokens) == (1000, 900, 50)
    assert usage.cost_usd == pytest.approx((100 * 10 + 900 * 1 + 50 * 40) / 1e6)


@pytest.mark.parametrize(
    ("provider", "name"), [("openai", "gpt-6.1-terra"), ("anthropic", "claude-sonnet-4-6")]
)
def test_a_listed_model_costs_its_list_price(provider, name):
    listed = calc_price(Listed(input_tokens=1000, cache_read_tokens=900, output_tokens=50), name)

    assert usage_of(run(provider, CACHED, name=name)).cost_usd == float(listed.total_price) > 0


def test_an_unlisted_model_has_no_cost_and_ollama_costs_zero():
    assert usage_of(run("openai-chat", ANSWER)).cost_usd is None
    assert usage_of(run("ollama", ANSWER)).cost_usd == 0


@pytest.mark.parametrize(
    ("provider", "reported", "cost"),
    [
        ("openrouter", {"cost": 0.25}, 0.25),
        ("vercel", {"cost": 0.25}, 0.25),
        (
            "openrouter",
            {"cost": 1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}},
            3,
        ),
        ("vercel", {"cost": 0, "is_byok": True}, None),
        ("openrouter", {"cost": -1}, None),
        ("openai-chat", {"cost": 0}, None),
    ],
)
def test_a_gateways_own_account_of_the_cost_is_used(provider, reported, cost):
    body = chat_body(ANSWER) | {"usage": COUNTS | reported}

    assert usage_of(run(provider, body, name="maker/scripted")).cost_usd == cost


@every_protocol
def test_a_reply_without_usage_is_unknown_and_the_run_goes_on(protocol):
    done = run(protocol, reply(READ, usage=None), ANSWER)

    assert done.error is None
    assert [event.usage is None for event in done.of("model_reply")] == [True, False]
    first, second = (event.estimated_input_tokens for event in done.of("model_request"))
    assert second > first > 0


@pytest.mark.parametrize(
    "usage",
    [
        {},
        "n/a",
        {"prompt_tokens": 10},
        {"prompt_tokens": 0, "completion_tokens": 0},
        COUNTS | {"completion_tokens": None},
        COUNTS | {"completion_tokens": -1},
        COUNTS | {"prompt_tokens": float("nan")},
        COUNTS | {"prompt_tokens_details": {"cached_tokens": 11}},
    ],
)
def test_partial_or_impossible_usage_is_unknown(usage):
    assert read_usage("chat", {"usage": usage}) is None


def test_tokens_that_are_reported_apart_are_counted():
    assert read_usage("chat", {"usage": COUNTS | {"total_tokens": 50}}) == Tokens(10, 40)
    written = {"input_tokens": 5, "output_tokens": 1, "cache_creation_input_tokens": 20}
    assert read_usage("anthropic", {"usage": written}) == Tokens(25, 1, cache_write=20)


@pytest.mark.parametrize(
    ("model", "priced", "free"),
    [
        ("openai:gpt-6.1-terra", True, False),
        ("anthropic:claude-sonnet-4-6", True, False),
        ("openrouter:openai/gpt-6.1-terra", True, False),
        ("vercel:openai/gpt-6.1-terra", True, False),
        ("vercel:nobody/nothing", False, False),
        ("openai-chat:nothing", False, False),
        ("ollama:qwen3:8b", True, True),
        ("ollama:gpt-oss:120b-cloud", False, False),
    ],
)
def test_whether_cost_will_be_known_is_told_beforehand(model, priced, free):
    endpoint = resolve(AgentDefinition(name="a", model=model, api_key_env="K"), {"K": "k"})

    assert (endpoint.priced, endpoint.free) == (priced, free)
