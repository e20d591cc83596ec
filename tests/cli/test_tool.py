import asyncio
import io
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from starlette.responses import JSONResponse

from agentlab.cases.catalogue import load_case
from agentlab.trials.lifecycle import start_trial
from agentlab.web.app import create_app
from tests.support.investigators import right_answer
from tests.support.notebook import answer, write_case
from tests.support.runs import served

LOOK = '{"deploymentId": "B"}'


@pytest.fixture
def join(lab, monkeypatch):
    """Starts a trial and exports its variables."""
    with served(create_app(lab)) as url:

        def start(case):
            variables = {"AGENTLAB_URL": url, "AGENTLAB_TOKEN": start_trial(lab, case, 0)[0].token}
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            return variables

        yield start


def test_input_may_be_an_argument_a_file_from_windows_or_stdin(offline, join, monkeypatch):
    join(load_case("missing-config"))
    Path("look.json").write_text(f"{LOOK}\r\n", encoding="utf-8-sig")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LOOK.encode("utf-8-sig"))))

    given = [offline("tool", "call", "get_logs", way) for way in (LOOK, "@look.json", "-")]
    given.append(offline("tool", "call", "get-logs", LOOK))

    assert {(each.code, each.stdout) for each in given} == {(0, given[0].stdout)}
    assert "DATABASE_URL" in given[0].stdout


def test_a_refusal_exits_1_and_unusable_input_4(offline, join):
    join(load_case("missing-config"))

    for line, status in [("get_logs", 400), ("no/such", 404), ("submit_answer '{\"a\":NaN}'", 400)]:
        refused = offline("tool", "call", *shlex.split(line))
        assert (refused.code, refused.json["error"]["status"]) == (1, status)
    for given in ("{deploymentId: B}", "[]", '{"a": 1, "a": 2}', "@missing.json", "[" * 10**5):
        assert offline("tool", "call", "get_logs", given).code == 4


def test_wrong_variables_are_named(offline, join):
    assert "Export AGENTLAB_URL and AGENTLAB_TOKEN" in offline("tool", "list").stderr
    url = join(load_case("missing-config"))["AGENTLAB_URL"]

    def outcome(**variables):
        finished = offline("tool", "list", "--json", **variables)
        return finished.code, finished.json.get("error", {}).get("code")

    assert outcome(AGENTLAB_URL=f"{url}/mcp/") == (0, None)
    assert outcome(AGENTLAB_TOKEN="lab_unknown") == (4, "unauthorized")
    assert outcome(AGENTLAB_URL=url.removeprefix("http://")) == (4, "invalid_setting")
    with served(JSONResponse({"status": "ok"})) as other:
        assert outcome(AGENTLAB_URL=other) == (4, "invalid_setting")
    assert outcome(AGENTLAB_URL=other) == (3, "tools_unreachable")


def test_what_a_case_or_its_server_says_cannot_drive_the_terminal(offline, join):
    join(write_case().model_copy(update={"task": "Look\x1b[2J"}))

    listed = offline("tool", "list").stdout
    echoed = offline("tool", "call", "add", json.dumps({"text": "\x1b[2J\x9b\u202e"}))
    codes = [offline("tool", "call", *call).code for call in (["add"], ["act", '{"how": "die"}'])]
    offline("tool", "call", "submit_answer", json.dumps(answer()))

    assert "Look\\x1b[2J" in listed
    assert 'notes_count {"text"?: string}' in listed
    assert re.fullmatch(r"[ -~\n]+", listed + echoed.stdout)
    assert [echoed.code, *codes] == [0, 1, 3]


def test_the_bridge_answers_every_request_that_was_piped_in_before_it_leaves(join):
    join(load_case("missing-config"))
    about = {"capabilities": {}, "clientInfo": {"name": "pipe", "version": "1"}}
    look = {"method": "tools/call", "params": {"name": "get_logs", "arguments": json.loads(LOOK)}}
    sent = [
        {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18", **about}},
        {"method": "notifications/initialized"},
        {"id": "dropped", **look},
        {"method": "notifications/cancelled", "params": {"requestId": "dropped"}},
        {"id": 2, "method": "no/such"},
        {"id": 3, **look},
    ]
    piped = "".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in sent)

    words = [sys.executable, "-m", "agentlab", "tool", "mcp"]
    printed = subprocess.check_output(words, input=piped, text=True, timeout=120)

    replies = {reply["id"]: reply for reply in map(json.loads, printed.splitlines())}
    assert replies.keys() >= {1, 2, 3}
    assert len(replies[3]["result"]["structuredContent"]["logs"]) == 3


def test_the_official_client_solves_a_case_through_the_stdio_bridge(cli, join):
    variables = join(load_case("missing-config"))
    words = ["-m", "agentlab", "tool", "mcp"]

    async def solve():
        bridge = StdioServerParameters(command=sys.executable, args=words, env=variables)
        async with Client(bridge) as client:
            assert (await client.call_tool("get_logs", {})).is_error
            logs = (await client.call_tool("get_logs", json.loads(LOOK))).structured_content["logs"]
            errors = [log["id"] for log in logs if log["level"] == "error"]
            await client.call_tool("submit_answer", right_answer(errors))

    asyncio.run(solve())

    assert cli("evaluate", "latest").code == 0
