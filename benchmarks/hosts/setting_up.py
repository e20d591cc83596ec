"""Bringing the deployment up, with a claim, a figure and whether it holds for each promise."""

import json
from contextlib import suppress

import httpx2

from benchmarks.hosts.faults import CONCURRENCY
from tests.support.commands import eventually

_SHARED = {"/home/lab/state/captures", "/run/secrets/signing-key"}
_A_LOG = "echo '2026-01-01T00:00:00Z ERROR The disk is full.' >app.log"


def set_up(deployment, say):
    deployment.compose("up", "--detach")
    alone = [
        each.inspect()["Config"]["Labels"]["com.docker.compose.service"]
        for each in deployment.containers()
    ]
    say("Building the image")
    deployment.set(
        COMPOSE_PROFILES="lab",
        AGENTLAB_OPERATOR_TOKEN=deployment.token,
        AGENTLAB_SIGNING_KEY_FILE=deployment.key,
        AGENTLAB_WORKBENCH_PORT=deployment.port,
        AGENTLAB_WORKER_CONCURRENCY=CONCURRENCY,
    )
    deployment.compose("build", "worker")  # Or both services would do the same work at once.
    deployment.compose("up", "--detach", "--scale", "worker=3")
    eventually(lambda: _status(deployment, "/healthz") == 200)
    [workbench], workers = deployment.containers("workbench"), deployment.containers("worker")
    users = {each.run("python3", "-c", "import os; print(os.getuid())") for each in workers}
    mounts = {mount["Destination"] for each in workers for mount in each.inspect()["Mounts"]}
    statuses = [_status(deployment, "/runs", token) for token in (None, deployment.token)]
    workbench.run("sh", "-c", f"{_A_LOG} && agentlab capture import app.log --name shared")
    listed = json.loads(workers[0].run("agentlab", "capture", "list", "--json"))
    shared = '"shared"' in json.dumps(listed)
    return [
        ("Services without the profile", ", ".join(alone), alone == ["postgres"]),
        ("The workers' user", ", ".join(users), "0" not in users),
        ("Their mounts: the captures and the key", str(len(mounts)), mounts == _SHARED),
        ("A worker has the workbench's capture", "yes" if shared else "no", shared),
        ("The workbench, without and with its token", str(statuses)[1:-1], statuses == [401, 200]),
    ]


def _status(deployment, path, token=None):
    url, auth = f"http://127.0.0.1:{deployment.port}{path}", token and ("any", token)
    with suppress(httpx2.TransportError):
        return httpx2.get(url, auth=auth, trust_env=False, timeout=60).status_code
