"""A planned fault that never fired is named wherever a verdict is."""

from pathlib import Path

from tests.support.notebook import open_trial, write_case
from tests.support.own_agents import write_program

FAULT = '[[faults]]\nkind = "lost_response"\ntool = "add"\ncall = {}\n'
NAMED = "lost_response on call 3 of add"
AGENT = """
from agentlab.agents.via.blocking import Tools

tools = Tools.from_environment()
tools.call("add", text="Once")
said = {"diagnosis": "Done.", "evidenceIds": [], "uncertainty": "", "conclusion": "found"}
tools.call("read")
tools.call("submit_answer", said)
"""


def test_a_run_names_the_fault_that_never_fired_and_not_the_one_that_did(cli):
    write_case(FAULT.format(1) + FAULT.format(3))
    write_program(AGENT)

    ran = cli("run", "notes", "--agent", "mine", "--json")
    shown = cli("show", "latest").stdout
    cli("show", "latest", "--html", "run.html")

    assert (ran.code, ran.json["unfiredFaults"]) == (
        0,
        [{"kind": "lost_response", "tool": "add", "call": 3}],
    )
    assert cli("show", "latest", "--json").json["unfiredFaults"] == ran.json["unfiredFaults"]
    assert f"1 planned fault never fired: {NAMED}." in shown.partition("Passed.")[2]
    assert NAMED in Path("run.html").read_text()


def test_an_experiments_summary_and_every_report_name_it(cli):
    write_case(FAULT.format(3))
    write_program(AGENT)
    reports = ["--junit", "r.xml", "--markdown", "r.md", "--html", "r.html"]

    compared = cli("compare", "constant", "mine", "--case", "notes", "--repeats", "2", *reports)

    assert f"in 2 runs of mine, of which 2 passed: {NAMED} in notes." in compared.stdout
    for name in reports[1::2]:
        assert NAMED in Path(name).read_text().replace("\\", "")


def test_an_open_trial_does_not_give_its_faults_away(cli, lab):
    with open_trial(lab, write_case(FAULT.format(3))):
        assert cli("show", "latest", "--json").json["unfiredFaults"] == []
