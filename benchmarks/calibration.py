"""A seeded simulation of how often the verdicts and intervals are right, and of their power.

    python benchmarks/calibration.py [--all] [--trials N]

It exits 1 if identical agents are called different more than 5% of the time, or if a 95% interval
covers less than 93% of the time, in any cell.
"""

import argparse
import math
import random
import sys
from collections import Counter
from collections.abc import Callable
from itertools import product
from statistics import fmean
from typing import NamedTuple

from agentlab.experiments.analysis import compare
from agentlab.experiments.results import Comparison, Interval
from agentlab.experiments.statistics.rates import Tally, pass_rate_interval

SIZES = list(product((5, 20, 50), (3, 10)))
MOST_FALSE_ALARMS = 0.05
LEAST_COVERAGE = 0.93
MOST_BATCHES = 10

CALLED = ["here called", "across called"]
COVERAGE = ["rate covers", "here covers", "across covers"]
COLUMNS = [
    *CALLED,
    *COVERAGE,
    "here width",
    "across width",
    "here contradicts",
    "across contradicts",
]

Chances = tuple[float, float]
"""That the baseline and the candidate pass one case."""


class Population(NamedTuple):
    name: str
    draw: Callable[[random.Random], Chances]
    identical: bool = False
    shared_seed: bool = False


def mixed(rng: random.Random) -> float:
    """Most cases are easy or hard, and some lie between."""
    return rng.betavariate(0.8, 0.5)


def alike(chance: float) -> Chances:
    return chance, chance


def unequal_effects(rng: random.Random) -> Chances:
    before = mixed(rng)
    odds = math.exp(rng.gauss(0.7, 1.2))
    return before, before * odds / (1 - before + before * odds)


def a_few_break(rng: random.Random) -> Chances:
    before = rng.betavariate(8, 1)
    return before, 0.05 if rng.random() < 0.12 else before


def most_gain_a_few_break(rng: random.Random) -> Chances:
    before = rng.uniform(0.3, 0.8)
    return before, 0.0 if rng.random() < 0.1 else before + 0.15


def deterministic(rng: random.Random) -> Chances:
    return float(rng.random() < 0.7), float(rng.random() < 0.85)


POPULATIONS = [
    Population("Identical, mixed difficulty", lambda r: alike(mixed(r)), identical=True),
    Population("Identical, near 100%", lambda r: alike(r.betavariate(20, 0.4)), identical=True),
    Population(
        "Identical, shared seeds", lambda r: alike(mixed(r)), identical=True, shared_seed=True
    ),
    Population("Unequal effects", unequal_effects),
    Population("Unequal effects, shared seeds", unequal_effects, shared_seed=True),
    Population("Near 0% against near 100%", lambda r: (r.betavariate(1, 60), r.betavariate(60, 1))),
]
MORE_POPULATIONS = [
    Population("Identical, all at 50%", lambda r: alike(0.5), identical=True),
    Population("A few cases break", a_few_break),
    Population("Most gain, a few break", most_gain_a_few_break),
    Population("20% against 80%", lambda r: (0.2, 0.8)),
    Population("Deterministic agents", deterministic),
]


def run(
    rng: random.Random, suite: list[Chances], repeats: int, *, shared_seed: bool = False
) -> tuple[Comparison, list[Tally]]:
    """The comparison, and the candidate's tallies. A shared seed decides 70% of the repeats."""
    tallies: dict[str, dict[str, Tally]] = {"baseline": {}, "candidate": {}}
    for case, (before, after) in enumerate(suite):
        baseline = candidate = 0
        for _ in range(repeats):
            luck = rng.random()
            baseline += luck < before
            candidate += (luck if shared_seed and rng.random() < 0.7 else rng.random()) < after
        tallies["baseline"][str(case)] = Tally(baseline, repeats)
        tallies["candidate"][str(case)] = Tally(candidate, repeats)
    [comparison] = compare(list(tallies), dict.fromkeys(tallies["baseline"]), tallies)
    return comparison, list(tallies["candidate"].values())


def covers(interval: Interval, truth: float) -> bool:
    return interval[0] <= truth <= interval[1]


def gain(suite: list[Chances]) -> float:
    return fmean(after - before for before, after in suite)


def trial(
    rng: random.Random, population: Population, overall_gain: float, cases: int, repeats: int
) -> dict[str, float]:
    """One experiment on a new suite. Only the across-cases interval aims at `overall_gain`."""
    suite = [population.draw(rng) for _ in range(cases)]
    here, tallies = run(rng, suite, repeats, shared_seed=population.shared_seed)
    seen = {"rate covers": covers(pass_rate_interval(tallies), fmean(p for _, p in suite))}
    answers = [("here", here, gain(suite)), ("across", here.across_cases, overall_gain)]
    for name, answer, truth in answers:
        called = answer.verdict != "inconclusive"
        seen[f"{name} called"] = called
        seen[f"{name} covers"] = covers(answer.interval, truth)
        seen[f"{name} width"] = answer.interval[1] - answer.interval[0]
        seen[f"{name} contradicts"] = called == covers(answer.interval, 0)
    return seen


def within_bounds(cell: dict[str, float], population: Population, *, by: float = 0) -> bool:
    """`by` is a margin in standard errors of a single trial."""
    errors = [(1 - cell[column], 1 - LEAST_COVERAGE) for column in COVERAGE]
    if population.identical:
        errors += [(cell[column], MOST_FALSE_ALARMS) for column in CALLED]
    return all(share + by * math.sqrt(most * (1 - most)) <= most for share, most in errors)


def calibrate(populations: list[Population], batch: int) -> list[str]:
    """Print every cell, and return those that miss a bound."""
    print("`here` is on these cases, `across` on cases like these, and `rate` the pass rate.\n")
    print_header("Population", "Cases", "Repeats", "Trials", *COLUMNS)
    missed = []
    for population in populations:
        rng = random.Random(population.name)
        overall_gain = gain([population.draw(rng) for _ in range(100_000)])
        for cases, repeats in SIZES:
            rng = random.Random(f"{population.name} {cases} {repeats}")
            totals: Counter[str] = Counter()
            # Trials go where they are needed: to cells within two standard errors of a bound.
            for trials in range(batch, batch * MOST_BATCHES + 1, batch):
                for _ in range(batch):
                    totals.update(trial(rng, population, overall_gain, cases, repeats))
                cell = {name: total / trials for name, total in totals.items()}
                if within_bounds(cell, population, by=2 / math.sqrt(trials)):
                    break
            print_row(population.name, cases, repeats, trials, *(f"{cell[c]:.1%}" for c in COLUMNS))
            if not within_bounds(cell, population):
                missed.append(f"{population.name}, {cases} cases, {repeats} repeats")
    return missed


def power(trials: int) -> None:
    drops = [(0.9, 0.8), (0.9, 0.7)]
    print(
        "\nHow often a drop is called worse, here / across, and an equal agent passes a margin.\n"
    )
    names = [f"{before:.0%} to {after:.0%}" for before, after in drops]
    print_header("Cases", "Repeats", *names, "90% to 90% passes `--margin 0.1`")
    for cases, repeats in sorted([*SIZES, (20, 5), (50, 5)]):
        rng = random.Random(f"power {cases} {repeats}")
        cells = []
        for chances in drops:
            seen = [run(rng, [chances] * cases, repeats)[0] for _ in range(trials)]
            here = fmean(c.verdict == "worse" for c in seen)
            across = fmean(c.across_cases.verdict == "worse" for c in seen)
            cells.append(f"{here:.0%} / {across:.0%}")
        seen = [run(rng, [alike(0.9)] * cases, repeats)[0] for _ in range(trials)]
        print_row(cases, repeats, *cells, f"{fmean(c.interval[0] > -0.1 for c in seen):.0%}")


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=400, help="for each cell, at least")
    parser.add_argument("--all", action="store_true", help="add five awkward populations")
    options = parser.parse_args()
    missed = calibrate(POPULATIONS + (MORE_POPULATIONS if options.all else []), options.trials)
    power(options.trials)
    for cell in missed:
        print(f"Missed a bound: {cell}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
