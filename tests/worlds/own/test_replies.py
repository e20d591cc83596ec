"""A world with no `submit_answer`: the agent's text is its reply, and the world's checks decide."""

import re
import shutil
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.errors import BadInput
from agentlab.trials.lifecycle import start_trial
from agentlab.web.offline import run_html
from tests.support.investigators import options
from tests.support.model_server import ModelServer, call, reply
from tests.support.own_agents import exit_of, write_program
from tests.support.runs import run

MANUAL = (Path(__file__).parents[3] / "docs/reference/extending.md").read_text()
HOURS = re.search(r"`scenarios/hours.py`:\s+```python\n(.*?)```", MANUAL, re.DOTALL)[1]
WHOLE = """
from agentlab.extend import Snapshot, World, failed, passed
class Hours(World):
    version, tool_names, takes_stages = 1, None, True
    def validate(self, case): pass
    def open(self, case, seed, settings, called_off=None):
        return Snapshot(case=case, seed=seed, task=case.task, state={}, expectation=case.expect)
    def tools(self, trial): return []
    def observe(self, trial): return {}
    def check(self, snapshot, trace, observed):
        return passed("Right.") if snapshot.expectation["says"] in trace.reply else failed("Wrong.")
"""


def write_case(source=HOURS, *, world="hours.py:Hours", top="", says="9:30", end=""):
    Path("scenarios").mkdir(exist_ok=True)
    Path("scenarios/hours.py").write_text(source)
    Path("scenarios/hours.toml").write_text(
        f'{top}\nid = "hours"\nversion = 1\ntitle = "Hours"\nworld = "{world}"\n'
        f'task = "When do you open?"\ntools = ["opening_time"]\n[expect]\nsays = "{says}"\n{end}'
    )
    return "hours"


@pytest.mark.parametrize("source", [HOURS, WHOLE], ids=["SimpleWorld", "World"])
@pytest.mark.parametrize(("time", "code", "verdict"), [("9:30", 0, "pass"), ("8:00", 1, "fail")])
def test_what_a_program_prints_is_judged_and_shown(cli, lab, source, time, code, verdict):
    said = f"We open at {time}."

    ran = cli("run", write_case(source), "--agent", write_program(f"print({said!r})"), "--json")

    assert (ran.code, ran.json["verdict"], ran.json["answer"]) == (code, verdict, {"reply": said})
    assert ran.json["reason"] == ran.json["outcome"]["reason"]
    assert list(ran.json["evidence"]["checks"]) == ["execution", "answer", "toolTrace"]
    for shown in (cli("show", "latest").stdout, run_html(lab, ran.json["id"])):
        assert "Reply" in shown and said in shown
        assert not re.search("Citations|Diagnosis|Retrieval|Uncertainty", shown)
    assert cli("export", "latest", "--output", "run.json").code == 0
    verified = cli("verify", "run.json", "--json")
    assert (verified.code, verified.json["runs"][0]["answer"]) == (0, {"reply": said})
    assert cli("evaluate", "latest", "--current", "--json").json["changed"] == []


def test_an_export_is_judged_again_where_the_world_is_installed(cli, monkeypatch):
    write_case(world="opening-hours")
    metadata = Path("site/acme_hours-1.dist-info")
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: acme-hours\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[agentlab.worlds]\nopening-hours = acme_hours:Hours"
    )
    shutil.move("scenarios/hours.py", "site/acme_hours.py")
    monkeypatch.syspath_prepend(Path("site").resolve())
    assert cli("run", "hours", "--agent", write_program("print('At 9:30.')")).code == 0
    cli("export", "latest", "--output", "run.json")

    [verified] = cli("verify", "run.json", "--json").json["runs"]

    assert (verified["recheck"]["status"], verified["recheck"]["verdict"]) == ("reproduced", "pass")


def test_the_last_message_of_a_model_is_its_reply(cli):
    def tell(request):
        assert "This task has no submit_answer" in str(request.body)
        return reply(f"At {request.results[-1]['records'][0]['value']}.")

    with ModelServer(reply("Let me look.", call("opening_time", {})), tell) as server:
        ran = cli("run", write_case(), *options(server), "--json").json

    assert (ran["verdict"], ran["answer"]) == ("pass", {"reply": "At 9:30."})


def test_the_text_that_a_function_returns_is_its_reply(lab):
    agent = write_program("def run(task): return 'At 9:30.'", python="agent:run")

    saved = run(lab, write_case(), agent)

    assert (saved.verdict, exit_of(saved).stderr.text) == ("pass", "")


@pytest.mark.parametrize("program", ["pass", "print('9:30'); exit(1)", "print('9:30' * 99_999)"])
def test_a_program_that_is_silent_or_crashes_or_floods_gives_no_reply(lab, program):
    saved = run(lab, write_case(), write_program(program))

    assert (saved.verdict, saved.result.ending.error.code) == ("fail", "no_answer")


def test_the_constant_agent_replies_without_looking(lab):
    saved = run(lab, write_case(), "constant")

    assert (saved.verdict, saved.trace.reply) == ("fail", "Done.")


def test_no_tool_or_stage_speaks_of_submitting(lab):
    case = write_case(WHOLE, says="", end='[[stages]]\ntask = "And close?"\nexpect.says = "17"')
    program = """
from agentlab.agents.via.blocking import Tools
tools = Tools.from_environment()
assert "submit" not in str([tools.briefing, tools.call("next_stage", finished=1).body])
assert tools.call("submit-answer").status == 404
print("At 17.")
"""
    assert run(lab, case, write_program(program)).verdict == "pass"


def test_a_person_ends_a_trial_by_verifying_it(cli, lab):
    _, briefing = start_trial(lab, load_case(write_case(WHOLE, says="")), 0)

    assert briefing.tools == []
    assert cli("trial", "verify", "latest", "--json").json["verdict"] == "pass"


@pytest.mark.parametrize("source", [HOURS, WHOLE], ids=["SimpleWorld", "World"])
def test_a_case_cannot_ask_a_plain_reply_for_citations(source):
    with pytest.raises(BadInput, match="`citations`"):
        load_case(write_case(source, top="citations = true"))
