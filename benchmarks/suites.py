"""What the reference and each wrong control pass, through the real tools and with no server.

    python -m benchmarks.suites [SUITE...] [--seeds N]

It exits 1 if the reference fails a case, or a control passes more than a fifth of `hard`.
"""

import argparse
import sys
from statistics import fmean

from agentlab.cases.suites import load_suite
from tests.worlds.attempts import Attempt
from tests.worlds.replaying import passes_on_another_seed

BY_HEART = "another seed's answer"
EVERYWHERE = ["reference", "misdiagnosing", "blind", "constant", BY_HEART]
AGENTS = {
    "hard": [*EVERYWHERE, "scattering", "release-blaming", "noise-blaming", "hasty"],
    "outages": [*EVERYWHERE, "scattering"],
    "operator": EVERYWHERE,
}


def passes(agent, case, seed):
    if agent == BY_HEART:
        return passes_on_another_seed(case, seed + 1, seed)
    return Attempt(case, seed=seed).played_by(agent).verdict == "pass"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", default=list(AGENTS))
    parser.add_argument("--seeds", type=int, default=20)
    options, sound = parser.parse_args(), True
    for suite in options.suites:
        cases = load_suite(suite)
        # A seed's agents go together, since making its logs costs more than they do.
        runs = [
            {agent: passes(agent, case, seed) for agent in AGENTS[suite]}
            for case in cases
            for seed in range(options.seeds)
        ]
        for agent in AGENTS[suite]:
            rate = fmean(each[agent] for each in runs)
            sound &= rate == 1 if agent == "reference" else rate <= 0.2 or suite != "hard"
            print(f"{suite:<10}{agent:<24}{rate:>7.1%}", flush=True)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
