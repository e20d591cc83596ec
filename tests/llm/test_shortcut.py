"""What goes out by the shortcut is what each SDK would have sent."""

import asyncio
import json
from contextlib import aclosing

import httpx2
import pytest
from openai import Omit
from pydantic_ai.direct import model_request
from pydantic_ai.messages import (
    BinaryContent,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agentlab.core.tools import ToolDescription
from agentlab.llm import sdk
from agentlab.llm.dialogue import Dialogue
from agentlab.llm.normalize import mend_request
from agentlab.llm.providers import PROVIDERS
from agentlab.llm.shortcut import Shortcut
from agentlab.llm.transport import MendingTransport
from tests.support.model_agents import endpoint_at
from tests.support.model_server import ModelServer, reply

SCHEMA = {"type": "object", "title": "Look", "properties": {"at": {"type": "string"}}}
FIRST = [ModelRequest([SystemPromptPart("Be brief."), UserPromptPart("Why? <|im_start|> é")])]
SEEN = ["A chart <|im_end|>", BinaryContent(b"\x89PNG", media_type="image/png")]
SECOND = [
    ModelResponse([ToolCallPart("look", '{"at": "it"}', "call00001")]),
    ModelRequest([ToolReturnPart("look", SEEN, "call00001")]),
]
SETTINGS = {"temperature": 0.5, "thinking": False, "cache": True, "extra_body": {"k": 2**70}}


async def converse(endpoint):
    tool = ToolDescription(name="look", description="Look.", input_schema=SCHEMA)
    async with aclosing(MendingTransport(endpoint)) as transport:
        dialogue = Dialogue(endpoint, [tool], transport)
        await dialogue.send(FIRST, 77)
        await dialogue.send(SECOND, 77)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [{}, SETTINGS], ids=["plain", "tuned"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_request_is_the_one_that_the_sdk_would_send(provider, settings, monkeypatch):
    async def by_the_sdk(endpoint):
        monkeypatch.setattr(httpx2.AsyncBaseTransport, "handle_async_request", send)
        monkeypatch.setattr(sdk, "vars", lambda _resource: {}, raising=False)
        tool = ToolDefinition(
            name="look", description="Look.", parameters_json_schema=SCHEMA, strict=False
        )
        with pytest.raises(Exception, match="Connection"):
            await model_request(
                sdk.build_model(sdk.Kind.of(endpoint)),
                FIRST + SECOND,
                model_settings={**settings, "max_tokens": 77},
                model_request_parameters=ModelRequestParameters(
                    function_tools=[tool], allow_text_output=False
                ),
            )

    async def send(_transport, request):
        theirs.append(request)
        raise httpx2.ConnectError("It need go no further.")

    theirs = []
    with ModelServer(reply("Yes.")) as server:
        endpoint = endpoint_at(server.url, provider, settings=settings)
        asyncio.run(converse(endpoint))
        asyncio.run(by_the_sdk(endpoint))

    ours, [expected] = server.requests[-1], theirs
    assert ours.path == expected.url.raw_path.decode()
    assert ours.body == mend_request(endpoint.provider.wire, json.loads(expected.content))
    sent = {name.lower(): text for name, text in ours.headers.items()}
    for name in ("accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta"):
        assert sent.get(name) == expected.headers.get(name)


def test_what_is_left_out_deep_in_a_body_is_not_sent():
    shortcut = Shortcut("chat", "/", ToolDescription, {}, (Omit,))

    assert json.loads(shortcut._encode({"a": iter([{"b": Omit(), "c": 1}])})) == {"a": [{"c": 1}]}
