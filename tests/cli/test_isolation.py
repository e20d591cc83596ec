"""What the commands say about tampering, about where reports may go, and about the sandbox."""

import shutil
from pathlib import Path

import pytest

from tests.support.programs import missing
from tests.support.sandboxes import own_case, scripted_program

AGENT = "mine/agent.toml"
COMPARE = ("compare", "hasty", AGENT, "--case", "mine", "--repeats", "1")
TAMPERS = """
if not Path("did").exists():
    Path("did").touch()
    open("../scenarios/mine.toml", "a").write("# Edited.")
solve()
"""
UNCONFINED = "confine = false"


@pytest.fixture(autouse=True)
def _own_scenarios():
    own_case()


def test_a_tampered_run_exits_5_and_its_export_is_judged_the_same(cli):
    scripted_program(TAMPERS, UNCONFINED)

    finished = cli("run", "mine", "--agent", AGENT)
    cli("export", "latest", "--output", "run.json")
    verified = cli("verify", "run.json", "--json").json

    assert finished.code == 5
    assert "scenarios/mine.toml" in finished.stdout
    assert verified["integrity"]["status"] == "verified"
    assert verified["runs"][0]["verdict"] == verified["runs"][0]["recheck"]["verdict"] == "tampered"
    assert cli("evaluate", "latest").code == 5


def test_an_experiment_with_a_tampered_run_passes_no_gate(cli):
    scripted_program(TAMPERS, UNCONFINED)

    finished = cli(*COMPARE, "--margin", 0.5, "--json")

    assert (finished.code, finished.json["gate"]["passed"]) == (5, False)


def test_a_tampered_run_names_its_file_and_is_run_again_on_resuming(cli):
    scripted_program(TAMPERS, UNCONFINED)

    first = " ".join(cli(*COMPARE).stdout.split())
    resumed = cli("experiment", "resume", "latest")
    shown = cli("experiment", "show", "latest", "--json").json

    assert "scenarios/mine.toml" in first
    assert "experiment resume" in first
    assert (resumed.code, shown["complete"], shown["tamperedRuns"]) == (0, True, 1)
    assert "Run again after a guarded file changed: 1 run." in resumed.stdout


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
