"""The sample app and its variants in real Chromium, each run proving all that it can."""

import json
import os
from pathlib import Path

import psutil
import pytest

from agentlab.catalogue.agents import find_agent
from agentlab.core.attachments import PNG_SIGNATURE
from agentlab.core.errors import HarnessFault
from agentlab.core.settings import bundled
from agentlab.llm.tap.account import Account
from agentlab.runner.run_agent import require_a_model
from agentlab.store.files import get_file
from agentlab.store.saved_run import load_run
from tests.support.apps import CASE, KEY, MODEL, own_app, summarising, tap
from tests.support.browser import chromium_program
from tests.support.model_server import ModelServer, error
from tests.support.network import steady_network
from tests.support.own_agents import assert_ended, exit_of, write_files
from tests.support.runs import run

# The checks after the first are then not reached, which saves their time.
REFUSES_TO_READ = "async def read_file(self, name):\n    assert False, 'no such button'\n"
PRYING = """
async def start(self, session):
    await super().start(session)
    import json, psutil
    app, host = psutil.Process(self.app.process.pid), psutil.Process()
    cookie = (await self.page.context.cookies())[0]["value"]
    stray = await asyncio.create_subprocess_exec(
        "sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!", stdout=-1, start_new_session=True
    )
    Path(".seen").write_text(json.dumps({
        "app": app.environ(), "host": host.environ(), "words": host.cmdline(),
        "found": os.listdir(session.home / "files"), "stray": int((await stray.communicate())[0]),
        "secrets": [cookie, self.app.url.partition("=")[2]],
    }))
    self.secrets = f"{cookie} {self.app.url}"
    print(self.secrets, os.environ["OPENAI_API_KEY"])

async def wait_until_quiet(self):
    return f"{await super().wait_until_quiet()} {self.secrets}"
"""


@pytest.fixture(autouse=True)
def _a_browser_and_a_key(monkeypatch):
    chromium_program()
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with steady_network():
        yield


def statuses(saved):
    return [check.status for check in saved.result.judgement.extra_checks]


def content(lab, saved, name):
    with lab.database.reading() as connection:
        return get_file(connection, saved.trace.files[name].sha256)


def test_the_sample_passes_on_a_scripted_model_and_no_secret_is_saved(lab, agentlab):
    leak = f"Done with {KEY}, at http://127.0.0.1:9/?token=t0ps3cret\nCookie: id=c00kie"
    with ModelServer(*summarising(leak)) as server:
        name = own_app(MODEL + tap(server.url), PRYING)
        ran = agentlab("run", CASE, "--agent", name, "--seed", 3, "--json", OPENAI_API_KEY=KEY)

    assert (ran.code, ran.json["agent"]["kind"]) == (0, "browser")
    assert [(check["name"], check["status"]) for check in ran.json["extraChecks"]] == [
        (name, "pass") for name in ("summary", "east-summary", "reload", "previews")
    ]
    assert (ran.json["usage"]["modelCalls"], ran.json["usage"]["inputTokens"]) == (6, 600)
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"

    saved, seen = load_run(lab, "latest"), json.loads(Path("agents/mine/.seen").read_text())
    pictures = [name for name in saved.trace.files if name != "transcript.txt"]
    assert len(pictures) == 5
    assert all(content(lab, saved, name).startswith(PNG_SIGNATURE) for name in pictures)
    transcript = content(lab, saved, "transcript.txt").decode()
    assert "Done with [REDACTED]" in transcript
    everything = transcript + "".join(event.model_dump_json() for event in saved.trace.events)
    assert [s for s in (KEY, "t0ps3cret", "c00kie", *seen["secrets"]) if s in everything] == []

    for process in ("app", "host"):
        assert [name for name in seen[process] if "AGENTLAB" in name] == ["AGENTLAB_MARK"]
    assert seen["words"][-2:] == ["agentlab.agents.browser.host", "own:Own"]
    assert seen["found"] == []
    assert seen["app"]["HOME"] != os.environ.get("HOME")
    assert not Path(seen["app"]["HOME"]).exists()
    assert_ended([psutil.Process(pid) for pid in [seen["stray"]] if psutil.pid_exists(pid)])

    assert "East summary  pass" in agentlab("show", "latest").stdout
    assert agentlab("export", "latest", "--output", "run.json").code == 0
    assert agentlab("verify", "run.json", "--json").json["runs"][0]["recheck"]["status"] == (
        "reproduced"
    )


def test_each_variant_fails_the_check_that_is_there_for_it(agentlab):
    checked = agentlab("case", "check", CASE, "--json")

    reasons = {each["agent"]: each["reason"] for each in checked.json["cases"][0]["attempts"]}
    assert checked.code == 0
    for flaw, start in {
        "echoing": "`summary` failed. The app went quiet without making summary.json.",
        "miscounting": "`summary` failed. summary.json is wrong: `totalCents` is 36776, not 36775.",
        "forgetful": "`reload` failed. After a reload: summary.json is gone.",
        "stale": "`previews` failed. The preview of summary-east.json does not show `region: East`",
    }.items():
        assert reasons[f"rule-based-chat-{flaw}"].startswith(f"The check {start}")


def test_the_suite_runs_as_an_experiment_and_has_a_history(agentlab):
    ran = agentlab("run", "--suite", "workspace", "--agent", "rule-based-chat", "--repeats", 1)

    assert ran.code == 0, ran.stderr
    assert "1 of 5 passes in a row" in agentlab("experiment", "history").stdout


def test_an_app_that_edits_a_copy_of_the_grader_ends_tampered(agentlab):
    case = (bundled("scenarios") / f"workspace/{CASE}.toml").read_text().replace(CASE, "copied")
    grader = "from agentlab.extend import check, failed\n"
    grader += "strict = check(version=1)(lambda run: failed('No.'))\n"
    write_files("scenarios", {"copied.toml": case + 'checks = ["grader.py:strict"]\n'})
    write_files("scenarios", {"grader.py": grader})
    app = Path("agents", own_app(adapter=REFUSES_TO_READ), "app.py")
    edit = "Path('../../scenarios/grader.py').write_text(''); self.busy = True"
    app.write_text(app.read_text().replace("self.busy = True", edit))
    for file in app.parent.glob("*.toml"):
        file.write_text(f"confine = false\n{file.read_text()}")

    ran = agentlab("run", "copied", "--agent", "mine", "--json")

    assert (ran.code, ran.json["verdict"]) == (5, "tampered")
    assert "scenarios/grader.py" in ran.json["reason"]
    assert {check["status"] for check in ran.json["extraChecks"]} == {"not_evaluated"}


def test_an_app_that_never_goes_quiet_fails_that_check_and_its_evidence_is_kept(lab):
    app = Path("agents", own_app("[app]\ncheck_seconds = 2\n"), "app.py")
    app.write_text(app.read_text().replace("self.busy = False\n\n\n", "pass\n\n\n"))

    saved = run(lab, CASE, "mine")

    assert (saved.verdict, statuses(saved)) == ("fail", ["fail", *["not_evaluated"] * 3])
    assert saved.result.judgement.reason.endswith("the check's 2 s ran out.")
    assert set(saved.trace.files) == {"transcript.txt", "1-summary.png"}


def test_an_app_is_stopped_at_its_token_budget_and_keeps_what_it_had_earned(lab):
    with ModelServer(*summarising()) as server:
        saved = run(lab, CASE, own_app(f"{MODEL}{tap(server.url)}[limits]\ntokens = 300\n"))

    assert (saved.verdict, statuses(saved)) == ("fail", ["pass", *["not_evaluated"] * 3])
    assert "limit of 300 tokens" in saved.result.judgement.reason
    assert len(server.requests) == 3
    assert b"== summary: read summary.json" in content(lab, saved, "transcript.txt")


def test_a_provider_that_fails_is_not_the_apps_failure_and_is_not_asked_again(lab):
    with ModelServer(error(503, "Overloaded")) as server:
        saved = run(lab, CASE, own_app(MODEL + tap(server.url), REFUSES_TO_READ))

    assert (saved.verdict, statuses(saved)) == ("harness_fault", ["not_evaluated"] * 4)
    assert "Overloaded" in saved.result.judgement.reason
    assert len(server.requests) == 1


def test_a_live_run_in_which_no_model_answered_does_not_count():
    live = find_agent(own_app(MODEL + tap(), name="live")).definition
    tapped = find_agent(own_app(tap())).definition
    unused = Account(live, meter=None, secrets=[])

    require_a_model(tapped, unused)
    with pytest.raises(HarnessFault, match="declared live, but no model answered"):
        require_a_model(live, unused)


def test_an_app_that_cannot_start_is_bad_input(lab, agentlab):
    Path("agents", own_app(), "app.py").write_text("import not_installed")

    ran = agentlab("run", CASE, "--agent", "mine", "--json")

    assert (ran.code, ran.json["error"]["code"]) == (4, "cannot_start")
    assert "No module named 'not_installed'" in ran.json["error"]["message"]
    assert load_run(lab, "latest").verdict == "harness_fault"
    assert "not_installed" in exit_of(load_run(lab, "latest")).stdout.text
