"""From a capture to a user's own case, and that case wherever a case can go."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.model_server import ModelServer, call, reply
from tests.support.workbench import workbench, working

CAUSE = "The certificate expired"
LOG = "".join(f"2026-01-02 03:04:{n:02d},120 - INFO - Served page {n}\n" for n in range(30))
LOG += "2026-01-02 03:04:31,007 - ERROR - certificate has expired\n"


def fill_in(path):
    text = path.read_text().replace("FILL IN: the true cause", CAUSE)
    text = text.replace("FILL IN: words in them", "certificate").replace("FILL IN: ", "")
    path.write_text(text)


def answer(request):
    cited = [each["id"] for each in request.results[-1]["logs"]]
    said = {"diagnosis": "TLS.", "evidenceIds": cited, "uncertainty": "", "conclusion": CAUSE}
    return reply(call("submit_answer", said))


def search_then_answer(request):
    search = call("get_daily_logs", {"messageContains": "expired"})
    return answer(request) if request.results else reply(search)


@pytest.fixture
def model():
    with ModelServer(search_then_answer) as server:
        Path("agents").mkdir(exist_ok=True)
        keys = f'name = "mine"\nmodel = "openai-chat:scripted"\nbase_url = "{server.url}"\n'
        Path("agents/mine.toml").write_text(keys)
        yield


@pytest.fixture
def draft(cli):
    Path("api.log").write_text(LOG)
    capture = cli("capture", "import", "api.log", "--name", "daily", "--json").json["captureId"]
    return Path(cli("case", "new", "tls", "--capture", capture, "--json").json["path"])


@pytest.fixture
def case(draft):
    fill_in(draft)
    return draft


def test_a_new_case_is_short_and_is_refused_until_it_is_filled_in(cli, draft):
    refused = cli("case", "check", "tls")

    assert len(draft.read_text().splitlines()) < 25
    assert refused.code == 4
    for named in ("tls.toml", "FILL IN", "`setup.conclusions`", "`expect.facts.0.text`"):
        assert named in refused.stderr


def test_the_check_derives_a_right_answer_and_wrong_ones(cli):
    assert cli("case", "new", "example").code == 0

    [checked] = cli("case", "check", "example", "--via", "mcp", "--json").json["cases"]

    verdicts = {each["agent"]: each["verdict"] for each in checked["attempts"]}
    assert verdicts.pop("right-answer") == "pass"
    assert {"wrong-conclusion", "padded", "without-fact-1", "without-fact-2"} < set(verdicts)
    assert set(verdicts.values()) == {"fail"}


def test_a_case_asks_for_an_agent_and_is_never_overwritten(cli, case):
    before, capture = case.read_text(), next(case.parent.glob("*Z-*"))

    refused = cli("run", "tls")
    again = cli("case", "new", "tls", "--capture", capture.name)
    shutil.rmtree(capture)
    beside_a_download = cli("case", "new", "tls", "--capture", capture.name)

    assert (refused.code, again.code, beside_a_download.code) == (4, 4, 0)
    assert "--agent" in refused.stderr
    assert "--model" in refused.stderr
    assert case.read_text() == before
    assert (capture / "evidence.jsonl").exists()


def test_only_a_judged_run_holds_a_case_to_its_version(cli, case, model):
    def change(old, new):
        case.write_text(case.read_text().replace(old, new, 1))

    change("[setup]", 'reference = "constant"\n[setup]')
    assert cli("case", "check", "tls").code == 1  # It keeps the run that went the wrong way.
    change("Find out", "Say")
    assert cli("run", "tls", "--agent", "mine").code == 0
    change("An incident", "A renamed incident")
    assert cli("run", "tls", "--agent", "mine").code == 0
    change("Say", "Tell us")

    for command in ("run tls --agent mine", "compare mine constant --case tls", "trial start tls"):
        refused = cli(*command.split())
        assert refused.code == 4
        assert "changed in `task`" in refused.stderr
        assert "Raise `version` to 2" in refused.stderr
    change("version = 1", "version = 2")
    assert cli("run", "tls", "--agent", "mine").code == 0


def test_a_fresh_clone_runs_in_an_empty_lab_and_its_export_in_another(
    cli, there, lab, second_lab, case, model, tmp_path, monkeypatch
):
    git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=t", "-c", "user.email=t@t.invalid"]
    Path(".gitignore").write_text("*.jsonl\n")
    for words in ("init", "add scenarios agents", "commit -m case", f"clone . {tmp_path}/clone"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    monkeypatch.chdir(tmp_path / "clone")
    shutil.rmtree(lab.settings.captures)
    assert b"\r\n" in case.read_bytes()

    with workbench(second_lab) as browser, working(second_lab):
        assert "Choose an agent" in browser.order(caseId="tls").json()["error"]["message"]
        job = browser.ended(browser.launch(caseId="tls", agent="mine"))
        page = browser.get(f"/runs/{job['runId']}", params={"record": "log-api-0002"}).text
        assert browser.run(job)["verdict"] == "pass"
    compared = there("compare", "mine", "constant", "--case", "tls", "--repeats", 1, "--json").json
    there("export", compared["id"], "--output", "all.json")
    shutil.rmtree("scenarios")

    assert "In recording; not retrieved" in page
    assert "lane-logs" in page
    assert [agent["passed"] for agent in compared["agents"]] == [1, 0]
    assert str(tmp_path) not in page + Path("all.json").read_text()
    assert there("verify", "all.json").code == 0
    assert cli("import", "all.json", "--json").json["captures"] != []


def test_a_converted_capture_is_refused_even_where_the_lab_has_a_good_copy(cli, there, case):
    evidence = next(case.parent.glob("*/evidence.jsonl"))
    evidence.write_bytes(evidence.read_bytes().replace(b"\n", b"\r\n"))

    for command in (cli, there):
        refused = command("case", "check", "tls")
        assert refused.code == 4
        assert re.search("line endings.*gitattributes", refused.stderr)
