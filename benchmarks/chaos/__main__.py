"""SIGKILL workers, the workbench and PostgreSQL during an experiment, resume it, and audit it.

Run it from the checkout's root: .venv/bin/python -m benchmarks.chaos

It needs bubblewrap and Docker, and pulls no image. The model is scripted.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.chaos.audit import audit, spelt, table, tally
from benchmarks.chaos.checks import OF_THE_MACHINE, OF_THE_RECORD
from benchmarks.chaos.progress import Progress
from benchmarks.chaos.storm import Weather, weathered
from tests.support import forked
from tests.support.images import python_image
from tests.support.model_server import PROTOCOLS

AGENTS = [*PROTOCOLS, "command", *PROTOCOLS, "command", "openai-chat", "isolated"]
SANDBOXES = ["bubblewrap", "docker", "bubblewrap"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=1000, help="rounded up to a multiple of 10")
    parser.add_argument("--kills", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    given, say = parser.parse_args(), Progress()
    forked.FORKS.set_forkserver_preload(["benchmarks.chaos.preloaded"])
    forked.start_server()
    with tempfile.TemporaryDirectory() as folder, python_image() as image:
        repeats = -(-given.runs // len(AGENTS))
        weather = Weather(given.seed, AGENTS, repeats, given.kills, SANDBOXES, image)
        with weathered(weather, Path(folder).resolve(), say) as storm:
            say("Auditing")
            findings = audit(storm.lab, storm.testimony, OF_THE_RECORD + OF_THE_MACHINE)
            figures = tally(storm.lab, storm.testimony)
    print(f"Seed {given.seed}: {weather.runs:,} planned runs, in {say.seconds:.0f} s")
    print(f"SIGKILLs: {spelt(storm.kills)}. Resumes: {storm.resumes}")
    print(*figures, "", *table(findings), sep="\n")
    return 0 if storm.kills.total() == given.kills and all(each.holds for each in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
