"""What the commands say about tampering, about where reports may go, and about the sandbox."""

import shutil
from pathlib import Path

import pytest

from tests.support.programs import missing
from tests.support.sandboxes import scripted_program

AGENT = "mine/agent.toml"
COMPARE = ("compare", "hasty", AGENT, "--case", "missing-config", "--repeats", "1")
TAMPERS = "Path('../scenarios/notes.txt').write_text('edited'); solve()"


@pytest.fixture(autouse=True)
def _own_scenarios():
    Path("scenarios").mkdir()


def test_a_tampered_run_exits_5_and_its_export_is_judged_the_same(cli):
    scripted_program(TAMPERS)

    finished = cli("run", "missing-config", "--agent", AGENT)
    cli("export", "latest", "--output", "run.json")
    verified = cli("verify", "run.json", "--json").json

    assert finished.code == 5
    assert "scenarios/notes.txt" in finished.stdout
    assert verified["integrity"]["status"] == "verified"
    assert verified["runs"][0]["verdict"] == verified["runs"][0]["recheck"]["verdict"] == "tampered"
    assert cli("evaluate", "latest").code == 5


def test_an_experiment_with_a_tampered_run_passes_no_gate(cli):
    scripted_program(TAMPERS)

    finished = cli(*COMPARE, "--margin", 0.5, "--json")

    assert (finished.code, finished.json["gate"]["passed"]) == (5, False)


def test_resuming_does_not_clear_a_tampered_run(cli):
    scripted_program(TAMPERS)
    cli(*COMPARE)

    resumed = cli("experiment", "resume", "latest", "--margin", 0.5, "--json")

    assert (resumed.code, resumed.json["gate"]["passed"]) == (5, False)


@pytest.mark.parametrize("option", ["--export", "--junit", "--html", "--markdown"])
def test_a_report_that_is_a_link_or_is_guarded_is_refused_before_any_run(cli, option):
    scripted_program("solve()")
    Path("link").symlink_to("elsewhere")
    Path("alias").symlink_to("scenarios")

    for path in ("link", "scenarios/report", "alias/report"):
        refused = cli(*COMPARE, option, path, "--json")
        assert (refused.code, refused.json["error"]["code"]) == (4, "guarded_path")
    assert cli("experiment", "list", "--json").json["experiments"] == []


def test_a_link_that_appears_during_the_runs_is_not_written_through(cli):
    scripted_program("Path('../report.xml').symlink_to('precious'); solve()")
    Path("precious").write_text("kept")

    assert cli(*COMPARE, "--junit", "report.xml").code == 4
    assert Path("precious").read_text() == "kept"


@pytest.mark.usefixtures("no_sandbox")
def test_with_no_sandbox_an_isolated_agent_is_refused_and_never_run(cli, tmp_path):
    scripted_program(f"Path('{tmp_path}/ran').touch()", "isolate = true")

    refused = cli("run", "missing-config", "--agent", AGENT, "--json")

    assert (refused.code, refused.json["error"]["code"]) == (4, "no_sandbox")
    assert not Path("ran").exists()


@pytest.mark.usefixtures("no_sandbox")
def test_doctor_says_how_to_get_a_sandbox_and_does_not_fail(offline):
    scripted_program("solve()", "isolate = true", folder="agents")

    found = offline("doctor")

    assert found.code == 0
    assert "install Docker" in " ".join(found.stdout.split())


def test_doctor_names_the_sandbox_in_use(offline):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed.")

    checks = offline("doctor", "--json").json["checks"]

    assert next(c["detail"] for c in checks if c["name"] == "Sandbox").startswith("bubblewrap 0.")


@pytest.mark.parametrize("setting", [{"SANDBOX": "none"}, {"SANDBOX_IMAGE": "--privileged"}])
def test_a_sandbox_setting_that_makes_no_sense_is_refused(offline, setting):
    found = offline("doctor", **{f"AGENTLAB_{name}": value for name, value in setting.items()})

    assert found.code == 4
    assert "AGENTLAB_SANDBOX" in found.stdout + found.stderr
