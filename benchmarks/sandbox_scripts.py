"""What one script costs in each sandbox, beside starting the same Python outside.

python -m benchmarks.sandbox_scripts
"""

import os
import statistics
import subprocess
import sys
import time

from agentlab.process.sandbox.script_run import Bounds, Script, run_script
from tests.support.images import python_image

MIB = 1024 * 1024
CALLS = 15
SCRIPT = Script(
    "main.py",
    {"main.py": b"import sqlite3", "table.csv": bytes(MIB)},
    {"source.sqlite": bytes(MIB)},
    Bounds(30, 512 * MIB, processes=32, disk_bytes=16 * MIB, output_bytes=MIB),
)


def outside():
    subprocess.run([sys.executable, "-c", SCRIPT.workspace["main.py"]], check=True)


def inside(kind):
    os.environ["AGENTLAB_SANDBOX"] = kind
    assert run_script(SCRIPT).status == 0


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main():
    calls = {"outside": outside}
    calls |= {kind: lambda kind=kind: inside(kind) for kind in ("bubblewrap", "docker")}
    with python_image() as image:
        os.environ["AGENTLAB_SANDBOX_IMAGE"] = image
        # The first round finds each sandbox, which a process does once.
        rounds = [[seconds(call) for call in calls.values()] for _ in range(CALLS + 1)][1:]
    medians = list(map(statistics.median, zip(*rounds, strict=True)))
    for name, median in zip(calls, medians, strict=True):
        print(f"{name:<11}{median:6.2f} s{median / medians[0]:6.1f} x")


if __name__ == "__main__":
    main()
