"""The limits in docs/reference/tools.md, at their edges, on a trial that a person drives."""

import json
from urllib.parse import urljoin

from agentlab.cases.catalogue import load_case
from agentlab.core.canonical import MAX_DEPTH
from agentlab.gateway import transactions
from agentlab.gateway.calls import MAX_BODY_BYTES
from agentlab.gateway.mcp_route import MAX_MESSAGE_BYTES
from agentlab.store.saved_run import load_run
from agentlab.trials.verification import verify_trial
from tests.support.runs import as_person

ORDER = json.dumps({"targetDeploymentId": "A"})


def over_mcp(tools, arguments="{}", padding=0):
    call = f'{{"name": "get_deployment_state", "arguments": {arguments}}}'
    message = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {call}}}'
    headers = {"Accept": "application/json", "Content-Type": "application/json"}
    address = urljoin(str(tools.base_url), "/mcp")
    return tools.post(address, content=message.ljust(padding), headers=headers)


def test_size_and_nesting_are_bounded_over_http_and_mcp(lab):
    def nested(depth):
        return '{"a":' * depth + "1" + "}" * depth

    with as_person(lab) as (_, tools):
        bodies = (ORDER.ljust(MAX_BODY_BYTES + 1), ORDER.ljust(MAX_BODY_BYTES))
        sized = [tools.post("/rollback-deployment", content=each).status_code for each in bodies]
        sized += [over_mcp(tools, padding=MAX_MESSAGE_BYTES + n).status_code for n in (1, 0)]
        assert sized == [413, 200, 413, 200]
        for depth, refused in ((MAX_DEPTH, False), (MAX_DEPTH + 1, True)):
            by_http = tools.post("/rollback-deployment", content=nested(depth))
            for reply in (by_http, over_mcp(tools, nested(depth))):
                assert ("nested more than" in reply.text) == refused
        assert over_mcp(tools, nested(100_000)).status_code == 400


def test_calls_are_counted_together_over_http_and_mcp(lab):
    case = load_case("plain-rollback")
    few = case.model_copy(update={"limits": case.limits.model_copy(update={"tool_calls": 2})})
    with as_person(lab, few) as (run, tools):
        assert tools.get("/get-deployment-state").is_success
        assert not over_mcp(tools).json()["result"]["isError"]
        assert "limit_reached" in over_mcp(tools).text
        assert tools.get("/get-deployment-state").status_code == 429

    assert len(load_run(lab, run.id).trace.receipts) == 3


def test_calls_after_a_pass_are_bounded_too(lab, sql, monkeypatch):
    monkeypatch.setattr(transactions, "MOST_LATER_CALLS", 2)
    with as_person(lab) as (_, tools):
        tools.post("/rollback-deployment", content=ORDER)
        assert verify_trial(lab, "latest").sealed

        statuses = [tools.get("/get-deployment-state").status_code for _ in range(3)]

    assert (statuses, sql.execute("TABLE later_calls").rowcount) == ([200, 200, 409], 2)
