"""How much of a scripted model's fixed rate an experiment uses, on two workers of 32 slots each.

python -m benchmarks.pacing
"""

import json
import subprocess
import sys
from contextlib import ExitStack, chdir
from pathlib import Path

from benchmarks.speed.rig import rig
from tests.support.model_server import ModelServer
from tests.support.rationing import Rationed
from tests.support.trying import CASE, solver, write_agent

SECONDS = 30


def measure(made, rate):
    model = Rationed(solver(), rate)
    with ModelServer(model) as server, chdir(made.folder), ExitStack() as stack:
        agents = [write_agent(server, name) for name in ("one", "other")]
        for _ in range(2):
            command = [Path(sys.executable).with_name("agentlab-worker"), "--concurrency", "32"]
            worker = subprocess.Popen(command, env=made.variables, stderr=subprocess.PIPE)
            stack.enter_context(worker).stderr.readline()
            stack.callback(worker.terminate)
        repeats = ("--repeats", rate * SECONDS // 4)
        made.agentlab("compare", *agents, *CASE, *repeats, "--all-runs", "--queue")
        report = json.loads(
            made.agentlab("experiment", "show", "latest", "--wait", "--json").output
        )
    # The bucket is full at first, and that second's worth is no part of the rate.
    used = (len(model.served) - rate) / (model.served[-1] - model.served[0]) / rate
    unjudged = sum(agent["unjudged"] for agent in report["agents"])
    refused = f"{len(model.refused)} refusals for {len(model.served)} calls"
    print(f"{rate} a second: {used:.0%} used, {refused}, {unjudged} runs unjudged", flush=True)


if __name__ == "__main__":
    with rig() as made:
        for rate in (3, 10):
            measure(made, rate)
