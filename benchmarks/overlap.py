"""Twenty parallel reads of a second each, and what they do to a run beside them.

python -m benchmarks.overlap
"""

import json
from statistics import median

from benchmarks.speed.rig import rig

READS, REPEATS = 20, 6

WORLD = '''
import time
from agentlab.extend import SimpleWorld, passed, read

class Slow(SimpleWorld):
    @read
    def wait(self, seconds: float) -> str:
        """Take this long."""
        time.sleep(seconds)
        return "waited"

    def check(self, run, expect):
        return passed("It waited.")
'''
SERVER = """
import anyio
from mcp.server import MCPServer

server = MCPServer("slow")

@server.tool()
async def wait(seconds: float) -> str:
    await anyio.sleep(seconds)
    return "waited"

server.run()
"""
AGENT = f"""
import sys, time
from concurrent.futures import ThreadPoolExecutor
from agentlab.agents.via.blocking import Tools

def wait(seconds):
    assert Tools.from_environment().call("wait", seconds=seconds).ok

began = time.monotonic()
if "slowly" in sys.argv[1]:
    list(ThreadPoolExecutor({READS}).map(wait, [1] * {READS}))
else:
    list(map(wait, [0.2] * 10))
took = str(time.monotonic() - began)
Tools.from_environment().call("submit_answer", diagnosis=took, conclusion="done")
"""
_SIMPLE = 'world = "slow.py:Slow"\n[setup]\n[expect]\n'
_SERVED = (
    'world = "mcp"\n[setup]\ncommand = ["{python}", "server.py"]\n'
    'conclusions = ["done", "not_done"]\n[expect]\nconclusion = "done"\n'
)
CASES = {
    "simple": ("Read slowly.", _SIMPLE),
    "served": ("Read slowly.", _SERVED),
    "neighbour": ("Read.", _SIMPLE),
}


def write_project(folder):
    files = {"scenarios/slow.py": WORLD, "scenarios/server.py": SERVER, "agents/reads.py": AGENT}
    files["agents/reads.toml"] = 'name = "reads"\ncommand = ["{python}", "reads.py", "{task}"]\n'
    for name, (task, world) in CASES.items():
        suites = [] if name == "served" else ["together"]
        files[f"scenarios/{name}.toml"] = (
            f'id = "{name}"\nversion = 1\ntitle = "Reads"\ntask = "{task}"\ntools = ["wait"]\n'
            f"suites = {json.dumps(suites)}\n{world}"
        )
    for name, text in files.items():
        (folder / name).write_text(text)


def seconds(lab, case, *what):
    """The median time that the agent's own calls took in the runs of a case, which all pass."""
    options = ("--agent", "reads", "--repeats", REPEATS, "--json")
    report = json.loads(lab.agentlab("run", *what, *options).output)
    [score] = (each["agents"][0] for each in report["cases"] if each["case"] == case)
    assert score["passed"] == REPEATS
    runs = (lab.agentlab("show", each["runId"], "--json") for each in score["attempts"])
    return median(float(json.loads(run.output)["answer"]["diagnosis"]) for run in runs)


def main():
    with rig() as lab:
        write_project(lab.folder)
        for case, where in (("simple", "a SimpleWorld"), ("served", "an MCP server")):
            took = seconds(lab, case, case, "--concurrency", 1)
            print(f"{READS} reads of 1 s in {where}: {took:.2f} s, {took / READS:.2f} of their sum")
        alone = seconds(lab, "neighbour", "neighbour", "--concurrency", 1)
        beside = seconds(lab, "neighbour", "--suite", "together", "--concurrency", 2)
        print(f"A neighbour: {alone:.2f} s alone, and {beside / alone:.2f} of that beside them")


if __name__ == "__main__":
    main()
