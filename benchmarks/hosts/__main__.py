"""Spread an experiment over three workers' containers, break them, and measure PostgreSQL's share.

Run it from the checkout's root: .venv/bin/python -m benchmarks.hosts

It pulls no image. Its bases are made from this machine's Python and PostgreSQL, unless
AGENTLAB_PYTHON_IMAGE and AGENTLAB_POSTGRES_IMAGE name others. The model is scripted.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.audit import audit, table, tally
from benchmarks.chaos.cast import write_agents
from benchmarks.chaos.checks import OF_THE_RECORD
from benchmarks.chaos.progress import Progress
from benchmarks.hosts.deployment import deployed
from benchmarks.hosts.faults import withstand
from benchmarks.hosts.host import Host
from benchmarks.hosts.model import PORT
from benchmarks.hosts.setting_up import set_up
from benchmarks.hosts.share import measure

_MODELS = ["openai-chat"] * 3


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=100, help="of each agent; at least 50")
    repeats, say = parser.parse_args().repeats, Progress()
    say("Making the base images, and fetching wheels")
    with tempfile.TemporaryDirectory() as folder, deployed(Path(folder).resolve()) as deployment:
        version = deployment.compose("version", "--short").strip()
        rows = set_up(deployment, say)
        hosts = list(map(Host, deployment.containers("worker")))
        url = f"http://127.0.0.1:{PORT}/v1"
        agents = write_agents(deployment.folder, [*_MODELS, "command"], url, deployment.name)
        testimony, outcomes = withstand(deployment, hosts, agents, repeats, say)
        findings = audit(deployment.lab, testimony, OF_THE_RECORD)
        counts = tally(deployment.lab, testimony)
        say("Measuring PostgreSQL's share")
        figures = measure(deployment, hosts, agents[: len(_MODELS)], repeats, say)
    print(f"{len(agents) * repeats:,} planned runs on Compose {version}, in {say.seconds:.0f} s")
    print(*counts, "", sep="\n")
    for claim, figure, holds in (rows := rows + outcomes):
        print(f"{claim:54}{figure:>17}  {'ok' if holds else 'FAILED'}")
    print("", *table(findings), "", sep="\n")
    for name, figure in figures:
        print(f"{name:54}{figure:>17}")
    return 0 if all(row[2] for row in rows) and all(each.holds for each in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
