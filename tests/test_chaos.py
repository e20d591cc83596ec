"""The short form of `benchmarks.chaos`."""

from agentlab.core.errors import BadInput
from agentlab.process.sandbox.choice import find_sandbox
from benchmarks.chaos.audit import audit, table
from benchmarks.chaos.checks import OF_THE_MACHINE, OF_THE_RECORD, no_container_is_left
from benchmarks.chaos.progress import Progress
from benchmarks.chaos.storm import Weather, weathered
from tests.support.programs import missing


def test_an_experiment_survives_sigkills_and_each_check_catches_its_fault(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTLAB_SANDBOX", "bubblewrap")
    try:
        find_sandbox()
    except BadInput as error:
        missing(error.next_step)
    agents = ["openai-chat", "command", "isolated"]
    weather = Weather(seed=0, agents=agents, repeats=8, kills=5, sandboxes=["bubblewrap"])
    checks = [each for each in OF_THE_RECORD + OF_THE_MACHINE if each is not no_container_is_left]

    with weathered(weather, tmp_path.resolve(), Progress()) as storm:
        findings = audit(storm.lab, storm.testimony, checks)

    assert all(each.holds for each in findings), "\n".join(table(findings))
    assert storm.kills.keys() == {"worker", "PostgreSQL", "workbench"}
    assert len(storm.testimony.heard) > 3 * weather.runs, "no run was cut short"
