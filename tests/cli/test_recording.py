"""The commands that really start Daily and break it."""

import re
import signal
from pathlib import Path

import psutil

from agentlab.cli.demo.story import Demonstration
from agentlab.experiments.report import load_experiment
from agentlab.exploration.report import load_exploration
from agentlab.store.saved_run import load_run
from tests.support.manual import wording
from tests.support.workbench import workbench

README = Path(__file__).parents[2] / "README.md"


def text_of(piece):
    return piece if isinstance(piece, str) else piece[0]


def test_the_demo_finds_and_mends_the_double_refund_and_explains_why_hasty_fails(agentlab, lab):
    agentlab.cold = True
    demo = agentlab("demo", "--no-serve", "--json")

    assert demo.code == 0
    verdicts = [(run["agent"], run["verdict"]) for run in demo.json["runs"]]
    assert verdicts == [("reference", "pass"), ("hasty", "fail")]
    reference, hasty = (load_run(lab, run["id"]) for run in demo.json["runs"])
    assert reference.header.capture_id == hasty.header.capture_id == demo.json["captureId"]
    assert (reference.coverage.result, hasty.coverage.result) == ("covered", "missed")
    assert "never read as far as the recovery" in hasty.result.judgement.reason

    (finding,), (comparison,) = demo.json["findings"], demo.json["comparisons"]
    assert finding["summary"].startswith("Order A-2 was refunded twice")
    assert (comparison["candidate"], comparison["verdict"]) == ("demo-support", "better")
    assert list(Path().glob("*.*")) == []

    explored = load_exploration(lab, demo.json["explorationId"])
    story = Demonstration(explored, load_experiment(lab, demo.json["experimentId"]))
    told = [
        line if isinstance(line, str) else "".join(map(text_of, line)) for line in story.lines()
    ]
    shown = re.search(r"```text\n(.*?)```", README.read_text(), re.S)[1].splitlines()
    assert {wording(line) for line in shown} <= {wording(line) for line in told}
    with workbench(lab) as client:
        first_page = client.get("/").text
    assert "1 open finding" in first_page
    assert "demo-support is better than demo-support@previous" in first_page


def test_ctrl_c_in_the_outage_saves_a_cancelled_capture_and_leaves_no_process(agentlab, cli):
    process = agentlab.start("capture", "record", "--json")
    assert any(line.startswith("outage") for line in process.stderr)
    services = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    stopped = agentlab.finish(process)

    assert (stopped.code, stopped.json["status"]) == (130, "cancelled")
    assert {"captureId", "app", "logs", "observations", "warnings"} <= stopped.json.keys()
    assert services
    assert psutil.wait_procs(services, timeout=10)[1] == []
    assert cli("capture", "recover", "--json").json == {"interrupted": []}
