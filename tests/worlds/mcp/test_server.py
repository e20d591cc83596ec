import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.server import MCPServer
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import Response

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.redaction import Redactor
from agentlab.trials.lifecycle import start_trial
from agentlab.worlds.mcp import server
from agentlab.worlds.mcp.piped import Stdout
from tests.support.commands import eventually
from tests.support.notebook import (
    COMMAND,
    is_running,
    left_behind,
    marks,
    model_calling,
    open_trial,
    write_case,
)
from tests.support.runs import run, served
from tests.support.trying import carry_out, draft
from tests.support.workbench import configured

TOKEN = "s3cret-s3cret"


def test_each_trial_has_a_server_and_a_folder_of_its_own_and_leaves_neither(lab):
    case = write_case()
    with open_trial(lab, case) as one, open_trial(lab, case) as other:
        one.call("add", text="Hello")
        stray = int(one.call("act", how="spawn")["text"])

        assert [trial.call("notes.count")["text"] for trial in (one, other)] == ["2", "1"]
        assert json.loads(other.call("where")["text"])["files"] == ["tiny_mcp.py"]
        assert len(left_behind()) == 2
    run(lab, case, "constant")

    assert left_behind() == []
    eventually(lambda: not is_running(stray))
    assert not Path("scenarios/written").exists()


def test_a_server_ends_by_itself_when_its_trial_is_abandoned(lab, monkeypatch):
    with open_trial(lab, write_case()) as trial:
        monkeypatch.setattr(server, "LIFETIME_SECONDS", 0)
        trial.send("read")
        eventually(lambda: not left_behind())

        assert "has gone" in trial.send("read").text


@pytest.mark.parametrize("manner", ["strict", "modern"])
def test_a_server_may_insist_on_the_handshake_or_know_none(lab, manner):
    with open_trial(lab, write_case(command=[*COMMAND, manner])) as trial:
        assert trial.call("notes.count")["text"] == "1"
        assert sum(is_running(each["pid"]) for each in left_behind()) == 1


def test_prepare_runs_first_in_the_servers_folder(lab):
    Path("scenarios").mkdir()
    Path("scenarios/seed.txt").write_text("A seed")
    case = write_case(prepare=["sh", "-c", "mv seed.txt grown.txt"], files=["*.txt"])

    with open_trial(lab, case) as trial:
        assert json.loads(trial.call("where")["text"])["files"] == ["grown.txt", "tiny_mcp.py"]


@pytest.mark.parametrize(
    ("setup", "told"),
    [
        ({"command": [*COMMAND, "die"]}, r"failed to start \(it exited\).*Out of ink in pot"),
        ({"command": ["sleep", "600"], "start_timeout": 0.2}, "not start within.*`start_timeout`"),
        ({"command": ["echo", "Usage: notes"]}, "not MCP: “Usage: notes”"),
        ({"prepare": ["sh", "-c", "echo No seed >&2; exit 3"]}, "exited with 3.*No seed"),
        ({"prepare": ["sleep", "600"], "start_timeout": 0.2}, "did not start within 0.2 s"),
    ],
)
def test_a_server_that_never_starts_is_a_harness_fault_that_says_why(lab, setup, told):
    with pytest.raises(HarnessFault, match=told):
        start_trial(lab, write_case(**setup), seed=0)


@pytest.mark.parametrize(
    ("how", "timeout", "told"),
    [
        ("die", 60, "failed to answer act (it exited)"),
        ("junk", 1, "within 1 s. It printed this, which is not MCP: “<html>Oops</html>”"),
        ("flood", 60, "a line of over 32 MiB"),
        ("nan", 60, "cannot be saved"),
    ],
)
def test_a_server_that_breaks_is_a_harness_fault_whatever_the_agent_answers(
    lab, how, timeout, told
):
    with open_trial(lab, write_case(timeout=timeout)) as trial:
        assert trial.send("act", how=how).headers["Agentlab-Fault"] == "lab"
        judged = trial.answer()

    assert judged.verdict == "harness_fault"
    assert told in judged.reason
    assert left_behind() == []


@pytest.mark.parametrize("setup", [{"timeout": 1}, {"command": [*COMMAND, "die"]}])
def test_a_broken_server_counts_neither_for_nor_against_an_agent_in_an_experiment(lab, setup):
    with model_calling("act", how="hang") as (agent, _):
        [score] = carry_out(lab, draft(agent, cases=[write_case(**setup)])).agents

    assert (score.passed, score.failed, score.unjudged) == (0, 0, 1)
    assert left_behind() == []


def test_a_lab_that_only_shows_starts_no_server_for_a_persons_trial(lab):
    with open_trial(configured(lab, local_execution=False), write_case()) as trial:
        started = marks()

        assert "starts no MCP server" in trial.send("read").text
        assert marks() == started


@contextmanager
def counter(outages, **setup):
    """A case on a server of the official SDK at an address, which `outages` can take down."""
    counting, seen = MCPServer("counter", log_level="ERROR"), []

    @counting.tool()
    def count() -> str:
        seen.append(1)
        return f"{len(seen)}, for {TOKEN}"

    async def app(scope, receive, send):
        if outages or Headers(scope=scope).get("authorization") != f"Bearer {TOKEN}":
            return await Response(status_code=outages[0] if outages else 401)(scope, receive, send)
        manager = StreamableHTTPSessionManager(counting._lowlevel_server, stateless=True)
        async with manager.run():
            return await manager.handle_request(scope, receive, send)

    with served(app) as url:
        yield write_case(
            tools=["count"], command=None, env=None, url=url, token_env="COUNTER", **setup
        )


def test_a_server_at_an_address_gets_its_token_and_is_shared_between_trials(lab, monkeypatch):
    monkeypatch.setenv("COUNTER", f"{TOKEN}\n")
    outages = []
    with counter(outages) as case:
        with open_trial(lab, case) as trial:
            assert trial.call("count")["text"] == "1, for [REDACTED]"
            assert trial.answer().verdict == "pass"
        with open_trial(lab, case) as trial:
            assert trial.call("count")["text"] == "2, for [REDACTED]"
            outages.append(502)
            trial.send("count")
            judged = trial.answer()

    assert (judged.verdict, "HTTP 502" in judged.reason) == ("harness_fault", True)


def test_a_missing_or_wrong_token_and_a_closed_port_are_each_named(lab, monkeypatch):
    with counter([]) as case:
        monkeypatch.setenv("COUNTER", " ")
        with pytest.raises(BadInput, match="COUNTER is not set"):
            start_trial(lab, case, seed=0)
        monkeypatch.setenv("COUNTER", "another")
        with pytest.raises(HarnessFault, match="HTTP 401"):
            start_trial(lab, case, seed=0)
    with pytest.raises(HarnessFault, match=r"failed to start.*connect"):
        start_trial(lab, case, seed=0)


@settings(max_examples=30)
@given(st.lists(st.text(), max_size=4), st.integers(1, 60), st.sampled_from(["\n", "\r\n"]))
def test_messages_are_found_among_junk_wherever_the_output_is_cut(texts, size, newline):
    results = [{"jsonrpc": "2.0", "id": 1, "result": {"text": text}} for text in texts]
    lines = [line for each in results for line in ("{junk", json.dumps(each, ensure_ascii=False))]
    printed, stdout = "".join(line + newline for line in lines).encode(), Stdout()

    for start in range(0, len(printed), size):
        stdout.add(printed[start : start + size])

    with stdout.sink, stdout.messages as messages:
        assert [messages.receive_nowait().message.result["text"] for _ in texts] == texts
    assert stdout.saved(Redactor()).text.split() == ["{junk"] * len(texts)
