"""Names, pages, cancellation and binary content, as the MCP specification has them."""

import asyncio
import base64
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from starlette.requests import Request
from starlette.responses import Response

from agentlab.agents.toolbox import open_toolbox
from agentlab.web.offline import run_html
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.notebook import answer, marks, open_trial, write_case
from tests.support.runs import run, served
from tests.support.tiny_mcp import Notebook

NAMES = ["github/create_issue", "github_create_issue", "x" * 75, "x" * 74 + "y", "../a b"]
JPEG = base64.b64encode(b"\xff\xd8\xff" + bytes(range(256)) * 1200).decode()
SOUND = base64.b64encode(b"OggS" * 1000).decode()
MEDIA = [
    {"type": "image", "data": JPEG, "mimeType": "image/jpeg"},
    {"type": "audio", "data": SOUND, "mimeType": "audio/ogg"},
    {"type": "resource", "resource": {"uri": "file:///a.bin", "blob": SOUND}},
]


@pytest.fixture
def screenshot():
    """A case whose tool `act`, with `how = "file"`, replies with `MEDIA`."""
    Path("reply.json").write_text(
        json.dumps({"result": {"content": MEDIA, "structuredContent": {"image": JPEG}}})
    )
    return write_case()


def test_any_tool_name_is_offered_to_a_model_under_one_that_providers_take(lab, monkeypatch):
    monkeypatch.setenv("MORE", json.dumps(NAMES))
    rules = ", ".join(f'{{ tool = "{name}", count = 1 }}' for name in NAMES)
    lost = f'[[faults]]\nkind = "lost_response"\ntool = "{NAMES[0]}"'
    case = write_case(lost, tools=NAMES, env=["MORE"], expect=f"calls = [{rules}]")

    def call_each(request):
        offered = [tool["function"]["name"] for tool in request.body["tools"]][:-1]
        assert all(re.fullmatch(r"[\w-]{1,64}", name) for name in offered)
        return reply(*(call(name, {}) for name in offered))

    with ModelServer(call_each, reply(call("submit_answer", answer()))) as server:
        assert run(lab, case, scripted(server)).verdict == "pass"

    lost_reply, *results = server.requests[-1].results
    assert lost_reply["error"]["code"] == "timeout"
    assert [each["replies"][0]["text"] for each in results] == NAMES[1:]


def test_an_empty_cursor_leads_to_the_next_page(lab, monkeypatch):
    monkeypatch.setenv("EMPTY_CURSOR", "1")
    with open_trial(lab, write_case(env=["EMPTY_CURSOR"])) as trial:
        assert trial.call("notes.count")["text"] == "1"


def test_a_call_that_times_out_is_cancelled(lab):
    with open_trial(lab, write_case(timeout=0.2)) as trial:
        trial.send("act", how="ignore")

        assert trial.answer().verdict == "harness_fault"
    assert len(marks("cancelled")) == 1


def test_a_call_that_times_out_at_an_address_is_cancelled_too(lab):
    heard = []

    async def app(scope, receive, send):
        request = Request(scope, receive)
        message = await request.json() if request.method == "POST" else {}
        heard.append(message.get("method"))
        if heard[-1] == "tools/call":
            await receive()  # Until the client goes.
        reply = Notebook().answer(message) if "id" in message else None
        status = 200 if reply else 202 if message else 405
        await Response(reply, status, media_type="application/json")(scope, receive, send)

    with served(app) as url:
        case = write_case(command=None, env=None, url=url, timeout=0.2)
        with open_trial(lab, case) as trial:
            trial.send("read")

    assert heard.count("notifications/cancelled") == 1


def test_a_model_gets_an_image_as_an_image_and_no_base64_as_text(lab, screenshot):
    steps = reply(call("act", {"how": "file"})), reply(call("submit_answer", answer()))
    with ModelServer(*steps) as server:
        saved = run(lab, screenshot, scripted(server))

    sent = json.dumps(server.requests[-1].body)
    assert saved.verdict == "pass"
    assert (sent.count(JPEG), sent.count(f"data:image/jpeg;base64,{JPEG}")) == (1, 1)
    assert SOUND not in sent
    assert f'src="data:image/jpeg;base64,{JPEG}' in run_html(lab, saved.header.id)


def test_an_mcp_client_gets_binary_content_in_blocks_of_its_own(lab, screenshot):
    async def through_the_sdk(url, token):
        async with open_toolbox(url, token, "mcp") as toolbox:
            return (await toolbox.call("act", {"how": "file"})).body["replies"][0]["attachments"]

    params = {"name": "act", "arguments": {"how": "file"}}
    with open_trial(lab, screenshot) as trial:
        url = f"http://{urlsplit(str(trial.http.base_url)).netloc}"
        result = trial.http.post(
            f"{url}/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            headers={"Accept": "application/json, text/event-stream"},
        ).json()["result"]
        token = trial.http.headers["Authorization"].split()[1]

        assert asyncio.run(through_the_sdk(url, token)) == MEDIA

    assert result["content"][1:] == MEDIA
    assert len(json.dumps([result["content"][0], result["structuredContent"]])) < 2000
