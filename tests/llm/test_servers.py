"""What the model client sends to servers with limits and habits of their own."""

import pytest

from agentlab.llm import failures
from tests.support.model_agents import ANSWER, READ, endpoint_at, run
from tests.support.model_server import anthropic_body, chat_body, error, reply

CONTEXT, PROMPT = 3_000, 900


@pytest.mark.parametrize("settings", [{}, {"max_tokens": 4_000}], ids=["default", "chosen"])
@pytest.mark.parametrize(
    "wording",
    [
        "This model's maximum context length is 3000 tokens. However, you requested {total} tokens "
        "(900 in the messages, {cap} in the completion). Please reduce the length of the messages.",
        "'max_tokens' or 'max_completion_tokens' is too large: {cap}. This model's maximum context "
        "length is 3000 tokens and your request has 900 input tokens ({cap} > 3000 - 900).",
        "This model's maximum context length is 3000 tokens. However, you requested {cap} output "
        "tokens and your prompt contains at least 1 input tokens.",
        "input length and `max_tokens` exceed context limit: 900 + {cap} > 3000",
        "`inputs` tokens + `max_new_tokens` must be <= 3000. Given: 900 `inputs` tokens",
        "The prompt plus max_tokens exceeds the context window.",
    ],
    ids=lambda wording: wording[-24:],
)
def test_a_cap_that_does_not_fit_beside_the_prompt_is_lowered(wording, settings):
    def server(request):
        cap = request.output_caps["max_tokens"]
        fits = PROMPT + cap <= CONTEXT
        return ANSWER if fits else error(400, wording.format(cap=cap, total=PROMPT + cap))

    done = run("openai-chat", server, settings=settings)

    assert done.error is None
    assert done.requests[-1].output_caps["max_tokens"] >= 2_000


def test_the_default_cap_gives_way_to_a_models_largest_and_a_chosen_one_does_not():
    def server(request):
        fits = request.output_caps["max_tokens"] <= 2_048
        return ANSWER if fits else error(400, "The valid range of max_tokens is [1, 2048]")

    assert run("openai-chat", server).requests[1].output_caps == {"max_tokens": 2_048}
    assert run("openai-chat", server, settings={"max_tokens": 9_000}).error.next_step


@pytest.mark.parametrize("headers", [{}, {"retry-after": "1"}])
def test_a_rate_limit_is_waited_out_for_over_a_minute(headers):
    busy = failures.refusal(endpoint_at("http://127.0.0.1:1/v1"), 429, headers, "")
    waits = [busy.wait_after(attempt) for attempt in range(1, 100)]

    assert 60 < sum(waits[: waits.index(None)]) < 120


@pytest.mark.parametrize("said", [reply(READ), reply("Hm.")], ids=["call", "prose"])
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": ""},
        {"reasoning_content": "First the logs."},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]},
    ],
)
def test_reasoning_goes_back_as_it_came(said, fields):
    body = chat_body(said)
    body["choices"][0]["message"] |= fields
    done = run("openai-chat", body, reply(READ), ANSWER)

    for request in done.requests[1:]:
        assert request.body["messages"][2].items() >= fields.items()


def test_a_signature_on_a_tool_call_goes_back():
    body, signed = chat_body(reply(READ)), {"google": {"thought_signature": "abc"}}
    body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signed
    done = run("openai-chat", body, ANSWER)

    assert done.requests[1].body["messages"][2]["tool_calls"][0]["extra_content"] == signed


@pytest.mark.filterwarnings("ignore:Model .* is deprecated")
@pytest.mark.parametrize("settings", [{}, {"max_tokens": 4_096}], ids=["default", "small cap"])
def test_claudes_thinking_budget_rises_with_the_setting(settings):
    sent = [
        run("anthropic", ANSWER, name="claude-sonnet-4-5", settings=settings | {"thinking": level})
        .requests[0]
        .body
        for level in ("minimal", "low", "medium", "high", "xhigh", "max")
    ]

    budgets = [body["thinking"]["budget_tokens"] for body in sent]
    assert budgets == sorted(set(budgets))
    assert all(body["thinking"]["budget_tokens"] < body["max_tokens"] for body in sent)


@pytest.mark.parametrize(
    ("price", "hour", "per_million"),
    [({}, 0, 12.5), ({}, 1_000, 20), ({"cache_write": 30.0}, 0, 30)],
)
def test_cache_writes_have_their_own_price(price, hour, per_million):
    used = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 1_000}
    used["cache_creation"] = {"ephemeral_1h_input_tokens": hour}
    body = anthropic_body(ANSWER) | {"usage": used}
    done = run("anthropic", body, price={"input": 10.0, "output": 50.0, **price})

    assert done.of("model_reply")[0].usage.cost_usd == pytest.approx(per_million / 1_000)
