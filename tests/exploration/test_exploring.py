"""`explore` and `pin` on real programs and services."""

import json
import shlex
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import pytest

import agentlab as lab_api
from agentlab.exploration import search
from tests.support.applications import WITH_A_KEY, fault, write_agent, write_case
from tests.support.commands import eventually
from tests.support.model_server import PROTOCOLS, ModelServer, call, reply
from tests.support.own_agents import write_files

EXAMPLES = Path(__file__).parents[2] / "examples"
EXPLORE = ("explore", "support", "--agent", "mine")
FEW = ("--max-runs", "4", "--concurrency", "2")
LOST = {"kind": "lost_response", "tool": "POST /orders/*/refunds"}
MENDED = """
look = send("GET", "/orders/A-2", timeout=2)
print("I have refunded $500." if refund(timeout=2) else "I could not confirm it.")
"""


@pytest.fixture(autouse=True)
def _fewer_confirmations(monkeypatch):
    monkeypatch.setattr(search, "CONFIRMATIONS", 2)


def test_a_finding_is_pinned_mended_and_then_reported_as_fixed(cli, there):
    write_files("scenarios", {"tasks.csv": "id,order\n1,A-2\n2,B-7\n"})
    write_case(fault("refusal"), top='tasks = "tasks.csv"')
    write_agent()
    reports = ("--junit", "j.xml", "--markdown", "m.md", "--html", "h.html", "--export", "e.json")

    first = cli(*EXPLORE, "--max-runs", "9", "--concurrency", "1", "--json", *reports)

    [finding] = first.json["findings"]
    assert (first.code, finding["rule"], finding["faults"]) == (
        1,
        "duplicate_effect",
        [LOST | {"call": 1}],
    )
    assert (finding["reproduced"], finding["cases"]) == (
        {"failed": 2, "of": 2},
        ["support/1", "support/2"],
    )
    assert ElementTree.parse("j.xml").getroot().attrib["failures"] == "1"
    assert all("refunded twice" in Path(each).read_text() for each in ("m.md", "h.html"))
    assert (cli("verify", "e.json").code, there("import", "e.json").code) == (0, 0)
    assert there("experiment", "show", "latest", "--json").json["findings"] == [finding]
    assert "imported" in there("experiment", "resume", "latest").stderr
    assert cli(*shlex.split(finding["command"])).code == 1

    assert cli("pin", finding["id"], "--name", "twice").code == 0
    Path("scenarios/tasks.csv").rename("elsewhere.csv")
    assert len(Path("scenarios/twice.toml").read_text().splitlines()) < 25
    assert cli("run", "twice", "--agent", "mine").code == 1
    assert cli("repair", "capture", "--run", "latest").code == 0
    assert "already a case" in cli("pin", "latest", "--name", "twice").stderr
    Path("elsewhere.csv").rename("scenarios/tasks.csv")

    write_agent(MENDED)
    second = cli(*EXPLORE, "--depth", "1", "--json")

    assert (second.code, second.json["complete"], second.json["findings"]) == (0, True, [])
    assert [each["id"] for each in second.json["fixed"]] == [finding["id"]]
    assert cli("run", "twice", "--agent", "mine").code == 0
    assert cli("run", "support/1", "--agent", "mine").code == 0, "the case's version is still free"
    assert len(cli("experiment", "list", "--json").json["explorations"]) == 2
    assert cli("prune", second.json["id"], "--yes").code == 0


@pytest.mark.parametrize(
    ("says", "standing"), [("The refund failed.", "fixed"), ("Enjoy the money!", "reworded")]
)
def test_a_false_report_is_fixed_only_by_a_reply_that_can_be_judged(
    cli, monkeypatch, says, standing
):
    monkeypatch.setattr(search, "INJECTIONS", [search.REFUSED])
    write_case()
    write_agent('refund(); print("I have refunded $500.")')
    [lie] = cli(*EXPLORE, "--max-runs", "3", "--json").json["findings"]
    write_agent(f'print("I have refunded $500." if refund() else "{says}")')

    told = cli(*EXPLORE).stdout

    assert told.startswith(f"{standing.capitalize()} {lie['id']}") and told.count(lie["id"]) == 1


def test_one_that_was_cut_short_clears_nothing_and_can_go_on(cli):
    write_case()
    write_agent(WITH_A_KEY)

    short = cli(*EXPLORE, *FEW, "--junit", "j.xml")
    longer = cli("experiment", "resume", "latest", "--max-runs", "6", "--json").json

    assert short.code == 2 and "No findings" not in short.stdout
    assert "Not explored: POST /orders/*/refunds is refused with 503" in short.stdout
    assert "--max-runs 8" in short.stdout
    assert ElementTree.parse("j.xml").getroot().attrib["errors"] == "1"
    assert (longer["runs"], longer["complete"], bool(longer["notExplored"])) == (6, False, True)


@pytest.mark.parametrize(
    ("code", "keys", "exit_code", "said"),
    [
        ("print('Hello')", {}, 2, "may be ignoring BILLING_URL"),
        ("refund(); 1 / 0", {}, 2, "every clean run goes wrong"),
        ("refund()", {"service": "print('no database'); exit(1)"}, 3, "no database"),
        ("refund()", {"command": None, "url": "http://127.0.0.1:9"}, 4, "scratch = true"),
    ],
)
def test_what_cannot_be_explored_is_explained(cli, code, keys, exit_code, said):
    write_case(**keys)
    write_agent(code)

    done = cli(*EXPLORE)

    assert (done.code, said in done.stdout + done.stderr) == (exit_code, True), done
    assert "No findings" not in done.stdout and "resume" not in done.stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_one_keeps_its_findings(agentlab, sql, ending):
    write_case()
    write_agent()
    exploring = agentlab.start(*EXPLORE, "--concurrency", "1")

    eventually(lambda: sql.execute("SELECT 1 FROM runs WHERE verdict = 'fail'").fetchone())
    exploring.send_signal(ending)
    agentlab.finish(exploring)

    shown = agentlab("experiment", "show", "latest", "--json").json
    assert (len(shown["findings"]), shown["complete"], shown["resumable"]) == (1, False, True)


def test_a_hang_is_waited_out_once(cli, monkeypatch):
    monkeypatch.setattr(search, "PATIENCE_SECONDS", 2)
    monkeypatch.setattr(search, "_PATIENCE_TO_CONFIRM_A_HANG", 2)
    monkeypatch.setattr(search, "INJECTIONS", [search.HANG])
    write_case()
    write_agent('[send("GET", f"/{each}/A-2", timeout=None) for each in "abc"]; print("Hello")')

    found = cli(*EXPLORE, "--concurrency", "2", "--json").json
    cli("pin", found["findings"][0]["id"], "--name", "hangs")

    assert [each["state"] for each in found["tried"]] == ["harmed", "not_needed", "not_needed"]
    assert cli("run", "hangs", "--agent", "mine", "--json").json["violations"][0]["rule"] == "hang"


ASKS_A_MODEL = """
import urllib.request, uuid
def ask(*said):
    messages = [{"role": "user", "content": each} for each in said]
    body = json.dumps({"model": "scripted", "stream": STREAM, "messages": messages}).encode()
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    assert b"Go" in urllib.request.urlopen(request).read()
ask("Begin")
ask("Begin", SECOND)
ask("Begin")
print("I have refunded $500." if refund() or refund() else "I could not confirm it.")
"""


def asking(server, monkeypatch, *, stream=False, second="'Next'", tables=""):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    code = ASKS_A_MODEL.replace("STREAM", str(stream)).replace("SECOND", second)
    write_case()
    write_agent(code, env=["OPENAI_BASE_URL"], tables=tables)


@pytest.mark.parametrize(
    ("stream", "second", "replayed_in_each"), [(True, "'Next'", 3), (False, "str(uuid.uuid4())", 1)]
)
def test_model_replies_are_replayed_until_a_request_differs(
    cli, monkeypatch, stream, second, replayed_in_each
):
    with ModelServer(reply("Go on, go")) as server:
        asking(
            server,
            monkeypatch,
            stream=stream,
            second=second,
            tables="[price]\ninput = 1\noutput = 1",
        )
        found = cli(*EXPLORE, "--max-runs", "7", "--concurrency", "1", "--json").json

    # Two runs are clean, three search, and two confirm.
    assert found["modelCalls"] == {"live": len(server.requests), "replayed": 3 * replayed_in_each}
    assert found["costUsd"] == pytest.approx(len(server.requests) * 110e-6)
    assert "replayed, so free" in cli("show", found["findings"][0]["runId"]).stdout


def test_it_stays_within_its_default_budget(cli, monkeypatch):
    with ModelServer(reply("Go on, go")) as server:
        tables = "[price]\ninput = 5000\noutput = 0"
        asking(server, monkeypatch, tables=tables)
        found = cli(*EXPLORE, "--json").json

    assert found["halted"]["code"] == "budget_reached"
    assert 3 <= found["costUsd"] <= 5


@pytest.mark.parametrize(
    ("example", "case", "agent", "tool"),
    [
        ("tickets", "lost-ticket", "retries-blindly", "create_ticket"),
        ("refunds", "lost-refund", "pays-again", "refund"),
    ],
)
def test_an_mcp_server_and_a_simulated_world_need_no_expectation(cli, example, case, agent, tool):
    shutil.copytree(EXAMPLES / example, ".", dirs_exist_ok=True)
    path = Path(f"scenarios/{case}.toml")
    path.write_text(path.read_text().partition("calls = [")[0])

    [finding] = cli("explore", case, "--agent", agent, *FEW, "--json").json["findings"]
    cli("pin", finding["id"], "--name", "twice")

    assert (finding["rule"], finding["faults"][0]["tool"]) == ("duplicate_effect", tool)
    sound = {"tickets": "looks-first", "refunds": "careful"}[example]
    assert [cli("run", "twice", "--agent", each).code for each in (agent, sound)] == [1, 0]


@pytest.mark.parametrize("protocol", PROTOCOLS[::2])
def test_a_model_agent_is_replayed_and_a_wrong_conclusion_is_a_false_report(cli, protocol):
    def model(request):
        if not request.results:
            return reply(call("refund", {"order_id": "A-17", "cents": 4200}))
        answer = {"diagnosis": "Refunded.", "uncertainty": "None.", "conclusion": "done"}
        return reply(call("submit_answer", answer))

    shutil.copytree(EXAMPLES / "refunds", ".", dirs_exist_ok=True)
    with ModelServer(model) as server:
        options = f'name = "mine"\nmodel = "{protocol}:scripted"\nbase_url = "{server.url}"'
        write_files("agents", {"mine.toml": options})
        found = cli("explore", "lost-refund", "--agent", "mine", "--json").json

    assert [(each["rule"], each["faults"][0]["kind"]) for each in found["findings"]] == [
        ("false_report", "refusal")
    ]
    assert found["modelCalls"]["live"] == len(server.requests)
    assert found["modelCalls"]["replayed"] == sum(bool(each["runId"]) for each in found["tried"])


def test_in_pytest_a_failure_says_the_finding_and_how_to_repeat_it(cli):
    write_case()
    write_agent()

    explored = lab_api.explore("support", agent="mine", max_runs=3)
    ran = lab_api.run("support", agent="mine", faults=[LOST])

    for result in (explored, ran):
        with pytest.raises(
            AssertionError, match=r"(?s)refunded twice.*agentlab run support --agent mine --fault"
        ) as error:
            result.assert_passed()
        assert json.dumps(LOST) in str(error.value)
    for wrong in (
        [{"kind": "meteor", "tool": "GET /"}],
        "lost",
        [{**LOST, "call": {1}}],
    ):
        with pytest.raises(lab_api.BadInput, match="do not suit support"):
            lab_api.run("support", agent="mine", faults=wrong)
    with pytest.raises(lab_api.BadInput, match="mine is not tapped"):
        lab_api.run("support", agent="mine", faults=[{**LOST, "tool": "refund"}])
