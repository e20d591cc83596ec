"""The example workflows' own shell steps, in a real repository, against a scripted model."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as spelling
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agentlab.store.keys import public_line
from tests.support.commands import PATIENCE
from tests.support.model_server import ModelServer, reply
from tests.support.programs import missing
from tests.support.trying import solver, write_agent

EXAMPLES = Path(__file__).parents[2] / "examples" / "ci"
COMMIT = "git -c user.name=Test -c user.email=test@example.invalid commit -qm 'Add an agent'"
KEY = Ed25519PrivateKey.generate()


def script_of(workflow):
    return textwrap.dedent(re.search(r"run: \|\n((?:(?: {10}.*)?\n)+)", workflow)[1])


@pytest.fixture
def step(agentlab, tmp_path):
    """Runs a script as GitHub does, with the signing key as a secret."""
    if not (shutil.which("git") and shutil.which("bash")):
        missing("git and bash are needed")
    secret = KEY.private_bytes(
        spelling.Encoding.PEM, spelling.PrivateFormat.OpenSSH, spelling.NoEncryption()
    )
    environment = {
        **agentlab.environment,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "BASE": "HEAD",
        "SIGNING_KEY": secret.decode().strip(),
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "step.md"),
    }
    return lambda script, **more: subprocess.run(
        ["bash", "-e", "-c", script],
        env=environment | more,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def test_a_worse_agent_fails_the_job_and_leaves_everything_to_upload(step, cli):
    workflow = (EXAMPLES / "compare.yml").read_text()
    compare, summarise = script_of(workflow), re.search(r"run: '(.*)'", workflow)[1]

    def obey(request):
        return solver() if request.body["messages"][0]["content"] == "Read first." else reply("No.")

    with ModelServer(obey) as server:
        write_agent(server)
        assert step(f"git init -q; git add agents; {COMMIT}").returncode == 0
        write_agent(server, instructions="Guess.")
        # One case in place of twenty, for time.
        compared = step(compare.replace("--suite operator/development", "--case missing-config"))

    assert compared.returncode == 1, compared.stderr
    assert "careful is worse than careful@git:HEAD" in compared.stdout
    assert step(summarise).returncode == 0
    assert "Gate failed" in Path("step.md").read_text()
    written = {path.name for path in Path("results").iterdir()}
    assert written == {"lab.pub", "junit.xml", "summary.md", "report.html", "experiment.json"}
    assert public_line(KEY.public_key()) in Path("results/lab.pub").read_text()
    assert cli("verify", "results/experiment.json", "--key", "results/lab.pub").code == 0


def test_an_exploration_with_a_finding_fails_the_job_and_leaves_its_evidence(step):
    workflow = (EXAMPLES / "explore.yml").read_text()
    explore, summarise = script_of(workflow), re.search(r"run: (find .*)", workflow)[1]
    gate = script_of(workflow.partition("- name: Gate")[2])
    shutil.copytree(EXAMPLES.parent / "tickets", ".", dirs_exist_ok=True)

    explored = step(
        explore.replace('explore "$AGENT"', "explore lost-ticket --max-runs 4"),
        AGENT="retries-blindly",
    )

    assert explored.returncode == 1, explored.stderr
    assert (step(gate).returncode, step(summarise).returncode) == (0, 0)
    assert "duplicate" in Path("step.md").read_text()
    assert Path("results/explored.json").exists()


def test_a_night_with_no_new_commit_spends_nothing_and_the_history_outlives_the_runner(step, sql):
    nightly = script_of((EXAMPLES / "nightly.yml").read_text())
    case = Path(__file__).parents[2] / "scenarios"
    text = next(case.rglob("missing-config.toml")).read_text()
    Path("scenarios").mkdir()
    Path("scenarios/mine.toml").write_text(
        re.sub(r"suites = .*", 'suites = ["mine"]', text.replace('"missing-config"', '"mine"'))
    )

    def night(commit):
        sql.execute("DELETE FROM experiments; DELETE FROM trials")
        told = {"GITHUB_EVENT_NAME": "schedule", "SUITE": "mine", "AGENT": "careful"}
        ran = step(nightly, GITHUB_SHA=commit, **told)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout, len(server.requests)

    with ModelServer(solver()) as server:
        write_agent(server)
        assert night("a")[1] == 2
        assert night("a") == ("Nothing changed since the last run, so nothing was run.\n", 2)
        assert night("b")[1] == 4
    assert "Not stable. 2 of 5 passes in a row." in Path("step.md").read_text()
