import json
import re
import shlex
import shutil
import signal
import subprocess

from agentlab.cases.catalogue import load_case
from agentlab.web.addresses import running_server
from tests.support.commands import eventually
from tests.support.programs import missing


def test_starting_a_trial_says_when_no_server_is_running(cli):
    started = cli("trial", "start", "plain-rollback", "--json")

    assert started.code == 0
    assert "agentlab serve" in started.stderr
    assert started.json["warnings"] == [started.stderr.strip()]


def test_a_person_with_curl_is_overtaken_and_rightly_does_nothing(cli, agentlab, lab):
    if not shutil.which("curl"):
        missing("curl is not installed")
    server = agentlab.start("serve", "--port", 0, "--json")
    url = eventually(lambda: running_server(lab.settings))
    trial = cli("trial", "start", "plain-rollback", "--json").json
    assert (trial["url"], trial["warnings"]) == (url, [])
    pasted = next(line for line in trial["prompt"].splitlines() if "curl" in line)
    *curl, tools = shlex.split(pasted)

    def ask(route, body=None):
        data = ["-H", "Content-Type: application/json", "-d", json.dumps(body)] if body else []
        return json.loads(subprocess.check_output([*curl, "--noproxy", "*", *data, tools + route]))

    assert len(ask("")["tools"]) == 4
    revision = ask("/get-deployment-state")["revision"]
    assert cli("trial", "promote", trial["trialId"], "--json").json["action"]["actor"] == "other"
    stale = ask("/rollback-deployment", {"targetDeploymentId": "A", "expectedRevision": revision})
    assert stale["error"]["code"] == "stale_revision"
    inspected = cli("trial", "inspect", "latest").stdout
    assert "C is current, at revision 8." in inspected
    assert "refused: stale_revision" in inspected
    resolution = {"action": "none", "currentDeploymentId": "C"}
    answer = {"diagnosis": "C is healthy.", "evidenceIds": [], "uncertainty": "None."}
    assert ask("/submit-answer", {**answer, "resolution": resolution}) == {"accepted": True}

    assert cli("evaluate", trial["runId"]).code == 0
    assert cli("trial", "inspect", "latest", "--json").json["status"] == "completed"
    server.send_signal(signal.SIGINT)
    stopped = agentlab.finish(server)
    assert (stopped.code, stopped.json) == (0, {"url": url})
    assert running_server(lab.settings) is None


def test_what_is_pasted_to_an_assistant_is_complete_and_hints_at_nothing(cli):
    trial = cli("trial", "start", "missing-config", "--json").json
    pasted = trial["prompt"] + json.dumps(trial["mcpConfig"])

    assert trial["mcpConfig"]["mcpServers"]["agentlab"] == {
        "type": "http",
        "url": f"{trial['url']}/mcp",
        "headers": {"Authorization": f"Bearer {trial['token']}"},
    }
    assert load_case("missing-config").task in trial["prompt"]
    assert 'get_logs: GET /api/tools/get-logs {"deploymentId": string}' in trial["prompt"]
    assert "- uncertainty: What the evidence does not establish." in trial["prompt"]
    assert not re.search(r"missing-config|DATABASE_URL|TOKEN|<\w+>|\$\w", pasted)
