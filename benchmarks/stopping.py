"""A seeded simulation of stopping early, beside the fixed test, on 200 pairs of runs.

    python -m benchmarks.stopping [--trials N]

Cases differ in difficulty: each one's odds of a pass are drawn around the agent's rate.
"""

import argparse
import math
import random
from statistics import NormalDist, fmean

from agentlab.experiments.statistics.distributions import ALPHA
from agentlab.experiments.statistics.looks import Look, rounds_to_look_after
from agentlab.experiments.statistics.rates import Tally
from agentlab.experiments.statistics.stratified import Pair, difference_interval, stratified_test

PAIRS = 200


def chances(rate, cases):
    """Spread the cases by one unit of log odds, and keep their mean at the rate."""
    offsets = [NormalDist().inv_cdf((at + 0.5) / cases) for at in range(cases)]
    low, high = -9.0, 9.0
    for _ in range(30):
        found = [1 / (1 + math.exp(-(low + high) / 2 - each)) for each in offsets]
        low, high = ((low + high) / 2, high) if fmean(found) < rate else (low, (low + high) / 2)
    return found


def trial(chance, both, rounds):
    """Return whether each test calls a difference, the share of runs used, and the interval."""
    runs = [[[chance.random() < p for _ in range(rounds[-1])] for p in case] for case in both]

    def pairs_after(made):
        return [Pair(*(Tally(sum(agent[:made]), made) for agent in case)) for case in runs]

    for number, made in enumerate(rounds):
        look, tails = Look(rounds, number), stratified_test(pairs := pairs_after(made))
        if called := tails.p_value <= look.level:
            break
    fixed = stratified_test(pairs_after(rounds[-1])).p_value <= ALPHA
    return called, fixed, made / rounds[-1], difference_interval(pairs, tails, look.level)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=2_000)
    trials = parser.parse_args().trials
    print("Cases  Against 90%  Called different  By the fixed test  Runs used  Interval covers")
    for cases in (5, 20, 50):
        rounds = rounds_to_look_after(cases, PAIRS // cases, 1)
        for rate in (0.9, 0.8, 0.6):
            chance = random.Random(f"{cases} {rate}")
            both = list(zip(chances(0.9, cases), chances(rate, cases), strict=True))
            *shares, intervals = zip(
                *(trial(chance, both, rounds) for _ in range(trials)), strict=True
            )
            called, fixed, used = map(fmean, shares)
            covers = fmean(low <= rate - 0.9 <= high for low, high in intervals)
            print(
                f"{cases:>5}{rate:>13.0%}{called:>18.1%}{fixed:>19.1%}{used:>11.2f}{covers:>17.1%}"
            )


if __name__ == "__main__":
    main()
