"""HTTP, the command and MCP are three ways to one gateway, so they must not differ."""

import asyncio
import json
import re

import pytest

from agentlab.agents.toolbox import open_toolbox
from agentlab.cases.catalogue import load_case
from agentlab.core.errors import HarnessFault
from agentlab.store.saved_run import load_run
from agentlab.trials.lifecycle import start_trial
from agentlab.web.app import create_app
from tests.support.notebook import answer, write_case
from tests.support.runs import served

FAULTS = (
    {"kind": "refusal", "tool": "get-logs", "status": 429, "retry_after": 7},
    {"kind": "lost_response", "tool": "rollback-deployment"},
)


def through(via, lab, case, calls):
    """The replies, and the receipts."""
    started, _ = start_trial(lab, case, seed=0)

    async def work(url):
        async with open_toolbox(url, started.token, via) as toolbox:
            return [await toolbox.call(name, arguments) for name, arguments in calls]

    with served(create_app(lab)) as url:
        replies = asyncio.run(work(url))
    return replies, list(load_run(lab, started.run.id).trace.receipts.values())


def test_replies_and_receipts_are_the_same_over_each_way(lab):
    case = load_case("plain-rollback").model_copy(update={"faults": FAULTS})
    calls = [
        *[("get_logs", {"deploymentId": "B"})] * 2,
        ("get_logs", {"deploymentId": "é & ?", "limit": 1.0}),
        *[("rollback_deployment", {"targetDeploymentId": "A", "expectedRevision": 7})] * 2,
    ]

    http, cli, mcp = (through(via, lab, case, calls) for via in ("http", "cli", "mcp"))

    # Each trial has record IDs and times of its own, and each receipt says which way it came.
    alike = {re.sub(r"log-\w+|at='.*?'|Wire\(.*?\)", "", repr(way)) for way in (http, cli, mcp)}
    assert len(alike) == 1
    replies, receipts = http
    assert [(reply.status, reply.retry_after) for reply in replies] == [
        (429, 7),
        *[(status, None) for status in (200, 400, 504, 409)],
    ]
    assert [receipt.body for receipt in receipts] == [reply.body for reply in replies]


@pytest.mark.parametrize("via", ["http", "cli", "mcp"])
def test_a_fault_on_the_socket_reaches_the_labs_own_clients_as_an_error(lab, via):
    kinds = [
        {"kind": "lost_response", "how": "hang"},
        {"kind": "lost_response", "how": "reset", "call": 2},
        {"kind": "garbled", "call": 3},
        {"kind": "refusal", "status": 401, "call": 4},
    ]
    faults = tuple({**kind, "tool": "get-deployment-state"} for kind in kinds)
    case = load_case("plain-rollback").model_copy(update={"faults": faults})

    replies, receipts = through(via, lab, case, [("get_deployment_state", {})] * 5)

    assert [(reply.status, reply.code) for reply in replies] == [
        (504, "timeout"),
        (502, "connection_reset"),
        (502, "unreadable_reply"),
        (401, "refused"),
        (200, None),
    ]
    assert [receipt.body for receipt in receipts] == [reply.body for reply in replies]


def test_a_lone_surrogate_and_a_tools_own_error_reach_an_mcp_client(lab):
    calls = [("act", {"how": "surrogate"}), ("add", {}), ("submit_answer", answer())]

    (cut, failed, _), _ = through("mcp", lab, write_case(), calls)

    assert cut.body["replies"][0]["text"] == "cut \ud83d"
    assert (failed.status, failed.is_error) == (200, True)


@pytest.mark.parametrize(
    "sent",
    [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{", b"not HTTP\r\n\r\n"],
    ids=["nothing", "half a reply", "nonsense"],
)
def test_a_gateway_that_breaks_off_is_the_labs_fault_and_the_next_call_connects_again(sent):
    listing = {
        "name": "look",
        "method": "GET",
        "path": "/look",
        "description": "",
        "inputSchema": {},
    }
    body = json.dumps({"task": "", "tools": [{**listing, "effect": "read"}]}).encode()
    whole = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (
        len(body),
        body,
    )
    replies = iter([whole, sent, whole])

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(next(replies))
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            async with open_toolbox(url, "token") as toolbox:
                with pytest.raises(HarnessFault, match="did not answer"):
                    await toolbox.call("look", {})
                return await toolbox.call("look", {})

    assert asyncio.run(main()).ok
