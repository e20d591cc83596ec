"""The example workflow's own shell steps, in a real repository, against a scripted model."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from cryptography.hazmat.primitives import serialization as spelling
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agentlab.store.keys import public_line
from tests.support.commands import PATIENCE
from tests.support.model_server import ModelServer, reply
from tests.support.programs import missing
from tests.support.trying import solver, write_agent

WORKFLOW = (Path(__file__).parents[2] / "examples" / "ci" / "compare.yml").read_text()
COMMIT = "git -c user.name=Test -c user.email=test@example.invalid commit -qm 'Add an agent'"


def test_a_worse_agent_fails_the_job_and_leaves_everything_to_upload(agentlab, cli, tmp_path):
    if not (shutil.which("git") and shutil.which("bash")):
        missing("git and bash are needed")
    compare = textwrap.dedent(re.search(r"run: \|\n((?: {10}.*\n)+)", WORKFLOW)[1])
    summarise = re.search(r"run: '(.*)'", WORKFLOW)[1]
    key = Ed25519PrivateKey.generate()
    secret = key.private_bytes(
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

    def step(script):
        command = ["bash", "-e", "-c", script]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False
        )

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
    assert public_line(key.public_key()) in Path("results/lab.pub").read_text()
    assert cli("verify", "results/experiment.json", "--key", "results/lab.pub").code == 0
