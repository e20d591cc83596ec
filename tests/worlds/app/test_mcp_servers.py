"""An agent's own MCP servers, passed on unchanged over HTTP and stdio."""

import json

import pytest

from tests.support.applications import fault, rules_broken, write_case
from tests.support.own_agents import write_program
from tests.support.runs import run

SERVER = """
import sys
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.types import ToolAnnotations

server, made = MCPServer("billing", log_level="ERROR"), []

@server.tool()
async def refund_order(order_id: str, context: Context) -> dict:
    await context.report_progress(1, 2)
    made.append(order_id)
    return {"id": f"re_{len(made)}"}

@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def flag(order_id: str) -> str:
    return "ok"

@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def receipt() -> Image:
    return Image(data=b"\\x89PNG" * 100_000, format="png")

@server.resource("policy://refunds")
def policy() -> str:
    return "Thirty days."

@server.prompt()
def greeting() -> str:
    return "Be kind."

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""
AGENT = """
import asyncio, json, os
from mcp import Client, StdioServerParameters

async def main():
    address, steps = os.environ.get("BILLING_URL", "billing-mcp"), []
    async def progress(done, total, message):
        steps.append(done)
    server = address if "://" in address else StdioServerParameters(command=address)
    async with Client(server) as client:
        await client.list_tools()
        seen = [
            (await client.read_resource("policy://refunds")).contents[0].text,
            (await client.get_prompt("greeting")).messages[0].content.text,
            len((await client.call_tool("receipt")).content[0].data),
        ]
        for tool in ("flag", "refund_order"):
            for _ in range(2):
                got = await client.call_tool(tool, {"order_id": "A-2"}, progress_callback=progress)
                if not got.is_error:
                    break
        print(json.dumps([*seen, steps]))

asyncio.run(main())
"""
WAYS = {
    "HTTP": {"command": ["{python}", "billing.py", "{port}"]},
    "stdio": {"command": ["{python}", "billing.py"], "variable": None, "program": "billing-mcp"},
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_all_of_a_server_passes_and_its_hints_tell_which_retry_is_a_duplicate(lab, way):
    planned = [fault("lost_response", "flag"), fault("late_commit", "refund_order")]
    case = write_case(*planned, service=SERVER, protocol="mcp", state=None, **way)

    found = run(lab, case, write_program(AGENT))

    assert json.loads(found.trace.reply) == ["Thirty days.", "Be kind.", 533_336, [1]]
    assert rules_broken(found) == {
        "duplicate_effect": "Order A-2 was refunded twice: the first request timed out and landed "
        "later, and the retry had no idempotency key."
    }
    assert [(each.tool, each.effect, each.status) for each in found.trace.receipts.values()] == [
        ("receipt", "read", 200),
        ("flag", "write", 504),
        ("flag", "write", 200),
        ("refund_order", "write", 504),
        ("refund_order", "write", 200),
    ]


def test_a_stdio_server_that_dies_is_a_harness_fault(lab):
    dies = "import sys; input(); sys.exit('no database')"
    case = write_case(service=dies, protocol="mcp", state=None, command=["{python}", "billing.py"])
    code = "import os, subprocess, time\n"
    code += "subprocess.run(os.environ['BILLING_URL'], input=b'{}\\n'); time.sleep(1); print('Hi')"

    found = run(lab, case, write_program(code))

    assert (found.verdict, "no database" in found.result.judgement.reason) == (
        "harness_fault",
        True,
    )
