"""Runs on a server at an address never meet what another run left there."""

import asyncio
from pathlib import Path

import pytest
from mcp.server import MCPServer
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from tests.support.notebook import open_trial, write_case
from tests.support.own_agents import write_program
from tests.support.runs import served

AGENT = """
from agentlab.agents.via.blocking import Tools

tools = Tools.from_environment()
[reply] = tools.call("pay", cents=5).body["replies"]
said = {"diagnosis": "Paid.", "evidenceIds": [reply["id"]], "uncertainty": ""}
tools.call("submit_answer", said, conclusion="found" if reply["text"] == "1" else "lost")
"""


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@pytest.fixture
def bank(ledger):
    """Writes a case on a running server, whose `pay` says how many payments the ledger holds."""
    server = MCPServer("bank", log_level="ERROR")

    @server.tool()
    async def pay(cents: int) -> str:
        with ledger.open("a") as file:
            file.write("x")
        await asyncio.sleep(0.2)
        return str(len(ledger.read_text()))

    async def app(scope, receive, send):
        manager = StreamableHTTPSessionManager(server._lowlevel_server, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    for name in ("one", "two"):
        write_program(AGENT, name=name)
    with served(app) as url:
        yield lambda **setup: write_case(tools=["pay"], command=None, env=None, url=url, **setup)


@pytest.mark.parametrize(
    "line",
    [
        "compare one two --case notes --repeats 1",
        "run notes --agent one --repeats 2",
        "run --suite both --agent one --repeats 1",
        "case check notes",
    ],
)
def test_a_second_run_on_a_server_that_is_never_reset_is_refused_before_the_first(
    cli, bank, ledger, line
):
    bank()
    case = Path("scenarios/notes.toml")
    text = f'suites = ["both"]\nreference = "one"\ncontrols = ["constant"]\n{case.read_text()}'
    case.write_text(text)
    other = text.replace('"notes"', '"other"').replace("127.0.0.1", "localhost")
    Path("scenarios/other.toml").write_text(other)

    refused = cli(*line.split())

    assert (refused.code, ledger.exists()) == (4, False), refused.stdout
    assert "give `reset`" in refused.stderr


def test_a_call_that_lacks_a_required_argument_is_known_to_have_done_nothing(lab, bank):
    with open_trial(lab, bank(expect='calls = [{ tool = "pay", count = 1 }]')) as trial:
        assert trial.send("pay").json()["isError"]

        assert trial.answer(trial.call("pay", cents=5)["id"]).verdict == "pass"


def test_one_run_needs_no_reset(cli, bank):
    bank()

    assert cli("run", "notes", "--agent", "one").code == 0


@pytest.mark.parametrize("key", ["reset", "prepare"])
def test_runs_take_turns_and_each_begins_with_a_reset(cli, bank, ledger, key):
    bank(**{key: ["rm", "-f", str(ledger)]})

    line = "compare one two --case notes --repeats 2 --concurrency 4 --json"
    compared = cli(*line.split()).json

    assert [agent["passed"] for agent in compared["agents"]] == [2, 2]


def test_a_reset_that_fails_is_a_harness_fault_and_no_run_follows_it(cli, bank, ledger):
    bank(reset=["false"])

    ran = cli("run", "notes", "--agent", "one")

    assert (ran.code, ledger.exists()) == (3, False)
    assert "`reset` exited with 1" in ran.stdout + ran.stderr
