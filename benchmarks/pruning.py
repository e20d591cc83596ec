"""What `prune` gives back of the lab's home, as `du` counts it, when nine runs in ten go.

python -m benchmarks.pruning [RUNS]
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

from agentlab.core.settings import Settings
from agentlab.runner.recovery import open_lab
from agentlab.store.postgres import embedded
from tests.support.commands import Commands
from tests.support.trying import carry_out, draft


def megabytes(folder):
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / 1e6


def main(count=1000):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        home = Path(folder, "home")

        def report(when):
            log = megabytes(home / "postgres/data/pg_wal")
            print(f"{when:14} {megabytes(home):6.0f} MB, of which {log:.0f} are PostgreSQL's log")

        try:
            lab = open_lab(Settings(home=home))
            report("empty")
            old, kept = (
                carry_out(lab, draft("reference", cases=["daily-recovery"], repeats=repeats)).id
                for repeats in (count - count // 10, count // 10)
            )
            report(f"{count:,} runs")
            with Commands(lab.settings) as agentlab:
                print(agentlab("prune", old, "--yes").stdout, end="")
                report("pruned")
                shown = agentlab("experiment", "show", kept, "--json").json
            print(f"What stays is {shown['integrity']['status']}.")
        finally:
            embedded.stop(home)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
