"""Gemini, Azure OpenAI and Bedrock, in the shapes that their own SDKs declare."""

import json

import pytest

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import BadInput
from agentlab.llm.prices import Tokens
from agentlab.llm.providers import resolve
from agentlab.llm.tap.traffic import ReplyReader, read_request
from agentlab.llm.transport import ChatReasoning

GEMINI = {
    "candidates": [
        {
            "content": {
                "parts": [
                    {"text": "Hm", "thought": True},
                    {"functionCall": {"name": "f", "args": {"a": 1}}},
                ]
            },
            "finishReason": "STOP",
        }
    ],
    "usageMetadata": {"promptTokenCount": 9, "candidatesTokenCount": 2, "totalTokenCount": 15},
}
BEDROCK = {
    "output": {
        "message": {"content": [{"toolUse": {"toolUseId": "t", "name": "f", "input": {"a": 1}}}]}
    },
    "stopReason": "tool_use",
    "usage": {"inputTokens": 9, "outputTokens": 6},
}


@pytest.mark.parametrize(
    ("path", "settings", "body", "streamed"),
    [
        (
            "/v1beta/models/m:generateContent",
            {"generationConfig": {"maxOutputTokens": 7}},
            GEMINI,
            False,
        ),
        (
            "/v1beta/models/m:streamGenerateContent",
            {"generationConfig": {"maxOutputTokens": 7}},
            GEMINI,
            True,
        ),
        ("/model/m/converse", {"inferenceConfig": {"maxTokens": 7}}, BEDROCK, False),
    ],
)
def test_the_tap_reads_the_model_the_cap_the_calls_and_the_tokens(path, settings, body, streamed):
    asked = read_request("POST", path, json.dumps(settings).encode())
    reading = ReplyReader(asked.wire, streamed=streamed)

    reading.feed_event(json.dumps(body)) if streamed else reading.feed(json.dumps(body).encode())

    said = reading.finish()
    assert (asked.model, asked.output_tokens, said.tokens) == ("m", 7, Tokens(9, 6))
    assert (said.whole, said.empty, said.text, [*said.calls.values()]) == (
        True,
        False,
        "",
        [["f", '{"a": 1}']],
    )


@pytest.mark.parametrize(
    ("model", "variables", "path"),
    [
        ("gemini:m", {"GEMINI_API_KEY": "key"}, "googleapis.com/v1beta/openai"),
        (
            "azure:m",
            {"AZURE_OPENAI_API_KEY": "key", "AZURE_OPENAI_ENDPOINT": "https://a.example/"},
            "a.example/openai/v1",
        ),
        (
            "bedrock:m",
            {
                "AWS_BEARER_TOKEN_BEDROCK": "key",
                "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "https://b.example",
            },
            "b.example/openai/v1",
        ),
    ],
)
def test_a_model_agent_has_its_address_and_its_key_goes_nowhere_else(model, variables, path):
    endpoint = resolve(AgentDefinition(name="a", model=model), variables)

    assert (endpoint.url.endswith(path), endpoint.key) == (True, "key")
    with pytest.raises(BadInput, match="is not set"):
        resolve(AgentDefinition(name="a", model=model), {})
    elsewhere = AgentDefinition(name="a", model=model, base_url="http://127.0.0.1:9")
    assert resolve(elsewhere, variables).key is None


def test_geminis_signature_of_its_thoughts_is_sent_back():
    reasoning, signed = ChatReasoning(), {"google": {"thought_signature": "s"}}
    reasoning.keep({"tool_calls": [{"id": "c", "extra_content": signed}]})

    sent = reasoning.restore({"messages": [{"role": "assistant", "tool_calls": [{"id": "c"}]}]})

    assert reasoning.any_kept and sent["messages"][0]["tool_calls"][0]["extra_content"] == signed
