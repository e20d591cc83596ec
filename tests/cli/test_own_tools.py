"""The commands, on cases whose tools are a user's own MCP server."""

import shutil
import signal
from pathlib import Path

import pytest

from tests.support.commands import eventually
from tests.support.investigators import options
from tests.support.notebook import (
    COMMAND,
    left_behind,
    marks,
    model_calling,
    open_trial,
    write_case,
)
from tests.support.programs import missing
from tests.support.trying import carry_out, draft
from tests.support.workbench import workbench

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def _servers_leave_marks(monkeypatch, tmp_path):
    monkeypatch.setenv("MARKS", str(tmp_path))


def checked(cli, example, case):
    """By agent, the verdict and its reason."""
    shutil.copytree(EXAMPLES / example, ".", dirs_exist_ok=True)
    [found] = cli("case", "check", case, "--json").json["cases"]
    return {each["agent"]: f"{each['verdict']}: {each['reason']}" for each in found["attempts"]}


def test_a_blind_retry_files_a_duplicate_ticket_and_looking_first_does_not(cli):
    verdicts = checked(cli, "tickets", "lost-ticket")

    assert verdicts["looks-first"].startswith("pass")
    assert verdicts["retries-blindly"] == (
        "fail: The agent made a duplicate: create_ticket(service=search) took effect 2 times, "
        "and the case allows 1."
    )
    assert cli("case", "show", "lost-ticket").stdout.endswith("lost-ticket --agent looks-first\n")


def test_the_mcp_projects_own_git_server_works_as_a_world(cli):
    if not shutil.which("git"):
        missing("git is not installed")

    verdicts = checked(cli, "git", "lost-commit")

    assert verdicts["checks-the-log"].startswith("pass")
    assert verdicts["trusts-the-timeout"].startswith("fail: The agent concluded 'not_committed'")
    assert not list(Path().rglob(".git"))


@pytest.mark.parametrize(
    "line", ["run notes --agent constant", "trial start notes", "case check notes"]
)
def test_a_tool_that_the_server_lacks_is_bad_input(cli, line):
    write_case(tools=["reed"])
    path = Path("scenarios/notes.toml")
    path.write_text(f'reference = "idle"\ncontrols = ["constant"]\n{path.read_text()}')
    Path("agents").mkdir()
    Path("agents/idle.toml").write_text('name = "idle"\ncommand = ["true"]')

    refused = cli(*line.split())

    assert refused.code == 4
    assert "has no tool reed" in refused.stderr
    assert "erase, notes.count, read" in refused.stderr
    assert left_behind() == []


def test_a_server_that_is_not_installed_is_bad_input_and_one_that_dies_is_a_harness_fault(cli):
    write_case(command=["no-such-server"])
    assert cli("run", "notes", "--agent", "constant").code == 4

    write_case(command=[*COMMAND, "die"])
    assert cli("run", "notes", "--agent", "constant").code == 3


def test_cancelling_does_not_wait_for_a_server_to_start(agentlab):
    write_case(command=[*COMMAND, "hang"], start_timeout=600)
    process = agentlab.start("run", "notes", "--agent", "constant")
    eventually(lambda: marks("hanging"))

    process.send_signal(signal.SIGINT)

    assert agentlab.finish(process).code == 130
    assert left_behind() == []


def test_cancelling_does_not_wait_for_a_server_to_answer(agentlab):
    write_case(timeout=600)
    with model_calling("act", how="hang") as (_, server):
        process = agentlab.start("run", "notes", *options(server), "--json")
        eventually(lambda: marks("hanging"))
        process.send_signal(signal.SIGTERM)
        ended = agentlab.finish(process)

    assert (ended.code, ended.json["verdict"]) == (143, "not_assessed")
    assert left_behind() == []


def test_a_server_that_ignores_its_input_and_signals_still_ends_with_a_killed_lab(agentlab):
    write_case(command=[*COMMAND, "hang"])
    process = agentlab.start("run", "notes", "--agent", "constant")
    eventually(lambda: marks("hanging"))

    process.kill()

    eventually(lambda: not left_behind())


def test_an_export_is_verified_and_judged_again_without_its_server(cli, lab):
    with open_trial(lab, write_case(expect='calls = [{ tool = "add", count = 1 }]')) as trial:
        trial.answer(trial.call("add", text="Hello")["id"])
    started = marks()
    shutil.rmtree("scenarios")

    assert cli("export", "latest", "--output", "run.json").code == 0
    assert cli("evaluate", "latest", "--current").code == 0
    assert cli("verify", "run.json", AGENTLAB_DATABASE_URL="").code == 0
    assert marks() == started


def test_an_imported_experiment_never_starts_the_command_that_it_names(cli, lab, there):
    unfinished = carry_out(lab, draft("constant", cases=[write_case(command=[*COMMAND, "die"])]))
    started = marks()
    assert cli("export", unfinished.id, "--output", "experiment.json").code == 0
    Path("first.pub").write_text(cli("key", "show").stdout)
    there("key", "trust", "first.pub")
    assert there("import", "experiment.json").code == 0

    refused = there("experiment", "resume", unfinished.id, "--json")

    assert (refused.code, refused.json["error"]["code"]) == (4, "foreign_code")
    assert marks() == started


def test_pages_show_a_servers_replies_as_text_and_no_path(lab, tmp_path):
    with open_trial(
        lab, write_case(command=[*COMMAND[:2], f"{tmp_path}/scenarios/tiny_mcp.py"])
    ) as t:
        cited = t.call("add", text="<script>")["id"]
        t.send("act", how="die")
        t.answer(cited)

    with workbench(lab) as browser:
        paths = ("/cases", f"/runs/{t.run_id}", f"/api/runs/{t.run_id}")
        cases, page, document = (browser.get(path).raise_for_status().text for path in paths)

    assert "Find the code." in cases
    assert "The door code is 4711." in page
    assert "&lt;script&gt;" in page
    assert "Out of ink in pot" in page
    for private in (str(tmp_path), "tiny_mcp", "agentlab-run-"):
        assert private not in cases + page + document
