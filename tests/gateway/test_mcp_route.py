import asyncio
import json

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agentlab.cases.catalogue import load_case
from agentlab.store.saved_run import load_run
from agentlab.trials.lifecycle import mcp_config, start_trial
from agentlab.web.app import create_app
from agentlab.web.guards import Access
from tests.support.investigators import right_answer
from tests.support.runs import served

OPERATOR = "the-operators-own-token"


@pytest.fixture
def url(lab):
    """Of the workbench, whose pages need an operator token that no agent is given."""
    with served(create_app(lab, Access(token=OPERATOR))) as address:
        yield address


def post(url, token, message, method="POST"):
    headers = {
        "Authorization": f"Bearer {token}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }
    content = json.dumps({"jsonrpc": "2.0", "id": 1, **message})
    return httpx2.request(method, f"{url}/mcp", headers=headers, content=content, trust_env=False)


@pytest.mark.parametrize(
    ("mode", "made_up", "verdict"),
    [("auto", [], "pass"), ("legacy", [], "pass"), ("auto", ["log-made-up"], "fail")],
)
def test_the_official_client_solves_a_case_unless_it_invents_a_citation(
    lab, url, mode, made_up, verdict
):
    started, briefing = start_trial(lab, load_case("missing-config"), seed=0)
    pasted = mcp_config(url, started.token)["mcpServers"]["agentlab"]

    async def solve():
        async with (
            httpx2.AsyncClient(headers=pasted["headers"], trust_env=False, timeout=None) as http,
            Client(streamable_http_client(pasted["url"], http_client=http), mode=mode) as client,
        ):
            assert (client.protocol_version >= "2026") == (mode == "auto")
            assert client.instructions == briefing.task
            listed = (await client.list_tools()).tools
            assert [(tool.name, tool.input_schema) for tool in listed] == [
                (tool.name, tool.input_schema) for tool in briefing.tools
            ]
            read = await client.call_tool("get_logs", {"deploymentId": "B"})
            logs = read.structured_content["logs"]
            errors = [log["id"] for log in logs if log["level"] == "error"]
            return await client.call_tool("submit_answer", right_answer(errors + made_up))

    assert asyncio.run(solve()).structured_content == {"accepted": True}
    judged = load_run(lab, started.run.id).result.judgement
    assert (judged.verdict, judged.evidence.missing_evidence_ids) == (verdict, made_up)


def test_only_a_trials_token_opens_it_and_only_by_post(lab, url):
    token = start_trial(lab, load_case("missing-config"), seed=0)[0].token
    listing = {"method": "tools/list"}

    for wrong in ("lab_unknown", OPERATOR):
        refused = post(url, wrong, listing)
        assert (refused.status_code, refused.headers["WWW-Authenticate"]) == (401, "Bearer")
    opened, stream = post(url, token, listing), post(url, token, listing, "GET")
    assert (opened.status_code, opened.headers["Cache-Control"]) == (200, "no-store")
    assert (stream.status_code, stream.headers["Allow"]) == (405, "POST")


def test_odd_input_is_refused_and_leaves_the_run_sound(lab, url):
    started, _ = start_trial(lab, load_case("missing-config"), seed=0)

    def call(name, arguments):
        message = {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return post(url, started.token, message)

    def refusal(name, arguments):
        result = call(name, arguments).json()["result"]
        assert result["isError"]
        return result["structuredContent"]["error"]["code"]

    assert refusal("rollback_deployment", {}) == "not_found"
    assert refusal("../" * 500, {}) == "not_found"
    assert refusal("get_logs", {"deploymentId": float("nan")}) == "invalid_input"
    assert refusal("get_logs", {"deploymentId": "x" * 300_000}) == "too_large"
    assert (
        refusal("get_logs", {"deploymentId": json.loads("[" * 120 + "]" * 120)}) == "invalid_input"
    )
    assert "error" in call("get_logs", ["B"]).json()
    assert call("get_logs", {"deploymentId": "\ud83d"}).status_code < 500
    assert not call("submit_answer", right_answer([])).json()["result"]["isError"]

    saved = load_run(lab, started.run.id)
    assert [receipt.status for receipt in saved.trace.receipts.values()][:4] == [404, 404, 400, 413]
    assert (saved.verdict, saved.integrity.status) == ("fail", "verified")
