"""The commands that really start Daily and break it."""

import signal

import psutil

from agentlab.cli.demo import Demonstration
from agentlab.experiments.report import load_experiment
from agentlab.store.saved_run import load_run


def test_the_demo_passes_the_reference_and_explains_why_hasty_fails(agentlab, lab):
    agentlab.cold = True
    demo = agentlab("demo", "--no-serve", "--json")

    assert demo.code == 0
    verdicts = [(run["agent"], run["verdict"]) for run in demo.json["runs"]]
    assert verdicts == [("reference", "pass"), ("hasty", "fail")]
    reference, hasty = (load_run(lab, run["id"]) for run in demo.json["runs"])
    assert reference.header.capture_id == hasty.header.capture_id == demo.json["captureId"]
    assert (reference.coverage.result, hasty.coverage.result) == ("covered", "missed")
    assert "never read as far as the recovery" in hasty.result.judgement.reason

    (comparison,) = demo.json["comparisons"]
    assert (comparison["candidate"], comparison["verdict"]) == ("reference", "better")
    report = load_experiment(lab, demo.json["experimentId"])
    assert (report.complete, len(report.cases), len(report.seeds)) == (True, 20, 1)
    ending = list(Demonstration(demo.json["captureId"], [], report).lines())
    assert ending[-4] == "Try a real model next:"
    assert "agent new careful --model" in ending[-3]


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
