"""Each provider's SDK sends the whole conversation through the lab's transport."""

import asyncio
import json

import pytest

from agentlab.core.attachments import Picture
from agentlab.core.tools import ToolDescription
from agentlab.llm.client import open_client
from agentlab.llm.messages import Prompt, ToolResult
from agentlab.llm.providers import PROVIDERS
from tests.support.model_agents import RecordingMeter, endpoint_at
from tests.support.model_server import ModelServer, call, reply

SCHEMA = {"type": "object", "title": "Look", "properties": {"at": {"type": "string"}}}
SETTINGS = {"temperature": 0.5, "thinking": False, "cache": True, "extra_body": {"k": 2**70}}


def second_request(provider, description="Look.", **keys):
    async def converse(endpoint):
        tool = ToolDescription(name="look", description=description, input_schema=SCHEMA)
        picture = Picture(media_type="image/png", data="iVBORw==")
        async with open_client(endpoint, RecordingMeter(), [tool]) as client:
            first = await client.ask([Prompt("system", "Be brief."), Prompt("user", "Why? é")])
            await client.ask([ToolResult(first.tool_calls[0].id, "A chart", pictures=[picture])])

    with ModelServer(reply(call("look", {"at": "it"})), reply("Yes.")) as server:
        asyncio.run(converse(endpoint_at(server.url, provider, **keys)))
    return server.requests[1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [{}, SETTINGS], ids=["plain", "tuned"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_later_request_holds_each_earlier_message_once(provider, settings):
    request = second_request(provider, settings=settings)

    sent = json.dumps(request.body, ensure_ascii=False)
    assert [sent.count(text) for text in ("Be brief.", "Why? é", "A chart", "iVBORw==")] == [1] * 4
    assert request.result_ids == [each.id for each in request.calls] != []
    assert request.body.get("k") == settings.get("extra_body", {}).get("k")
    assert request.headers["content-type"] == request.headers["accept"] == "application/json"


@pytest.mark.parametrize("provider", ["openai", "openai-chat", "anthropic"])
def test_a_tool_whose_description_holds_a_lone_surrogate_can_be_offered(provider):
    [tool] = second_request(provider, "half \ud800").body["tools"]

    assert tool.get("function", tool)["description"] == "half \\ud800"
