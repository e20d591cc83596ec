"""A seeded simulation of how often a repair's gate lets a useless change through, and of its power.

    python -m benchmarks.repair_gate [--trials N]

It exits 1 if, in any row, a candidate that is no better passes more than 5% of the time.
"""

import argparse
import random
import sys
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from agentlab.experiments.analysis import analyse
from agentlab.experiments.results import Analysis, Attempt
from agentlab.repairs.evaluation import choose, gate
from agentlab.repairs.findings import Thresholds
from benchmarks.calibration import mixed, print_header, print_row

THRESHOLDS = Thresholds()
TEMPLATES, VALIDATION_CASES = 22, 10
"""As in the operator suite."""

Chances = Sequence[float]
"""That each agent passes a case of one template, the baseline first."""


class Scenario(NamedTuple):
    """With one template for each holdout case, it is a suite that was written out."""

    name: str
    draw: Callable[[random.Random], list[Chances]]
    cases: int = THRESHOLDS.holdout_cases
    repeats: int = THRESHOLDS.holdout_repeats


def identical(templates: int = TEMPLATES, agents: int = 2):
    return lambda rng: [[mixed(rng)] * agents for _ in range(templates)]


def fixed(*groups: tuple[int, float, float]):
    """Each group is a number of templates, and the two agents' chances on them."""
    return lambda _: [(old, new) for count, old, new in groups for _ in range(count)]


_FEW_BREAK = fixed((20, 0.7, 0.76), (2, 0.9, 0.3))

NO_BETTER = [
    Scenario("Identical, every case at 50%", fixed((TEMPLATES, 0.5, 0.5))),
    Scenario("Identical, every case at 50%", fixed((TEMPLATES, 0.5, 0.5)), repeats=5),
    Scenario("Identical, mixed difficulty", identical()),
    Scenario("The best of three identical ones", identical(agents=4)),
    Scenario("11 templates 20 points up, 11 down", fixed((11, 0.4, 0.6), (11, 0.6, 0.4))),
    Scenario("20 templates 6 points up, 2 down 60", _FEW_BREAK),
    Scenario("20 templates 6 points up, 2 down 60", _FEW_BREAK, repeats=5),
    Scenario("Written out, identical", fixed((5, 0.5, 0.5)), cases=5, repeats=20),
    Scenario("Written out, identical", identical(12), cases=12, repeats=5),
    Scenario("Written out, 9 up 10, 1 down 90", fixed((9, 0.85, 0.95), (1, 0.95, 0.05)), 10, 20),
]
BETTER = [
    Scenario("Mends 2 templates, and is deterministic", fixed((20, 1, 1), (2, 0, 1))),
    Scenario("Mends 3 templates, and is deterministic", fixed((19, 1, 1), (3, 0, 1))),
    Scenario("4 templates 20% to 90%, the rest 90%", fixed((18, 0.9, 0.9), (4, 0.2, 0.9))),
    Scenario("4 templates 20% to 90%, the rest 90%", fixed((18, 0.9, 0.9), (4, 0.2, 0.9)), 60, 5),
    Scenario("80% to 90%", fixed((TEMPLATES, 0.8, 0.9))),
    Scenario("80% to 90%", fixed((TEMPLATES, 0.8, 0.9)), repeats=5),
    Scenario("60% to 80%", fixed((TEMPLATES, 0.6, 0.8))),
    Scenario("60% to 90%", fixed((TEMPLATES, 0.6, 0.9))),
]


def experiment(rng: random.Random, templates: list[Chances], cases: int, repeats: int) -> Analysis:
    """Templates take turns. Nobody violates or spends, so those conditions stop nothing."""
    order = rng.sample(range(len(templates)), len(templates))
    attempts = [
        Attempt(
            agent=str(agent),
            case=str(case),
            repeat=repeat,
            passed=rng.random() < chance,
            template=str(order[case % len(order)]),
            violations=[],
            cost_usd=0,
        )
        for case in range(cases)
        for agent, chance in enumerate(templates[order[case % len(order)]])
        for repeat in range(repeats)
    ]
    return analyse([str(agent) for agent in range(len(templates[0]))], attempts)


def one_try(rng: random.Random, scenario: Scenario) -> tuple[bool, bool]:
    """Whether it would pass the gate, and whether validation also sent it there."""
    templates = scenario.draw(rng)
    chosen, _ = choose(experiment(rng, templates, VALIDATION_CASES, THRESHOLDS.validation_repeats))
    pairs: list[Chances] = [(each[0], each[1 + (chosen or 0)]) for each in templates]
    holdout = experiment(rng, pairs, scenario.cases, scenario.repeats)
    passes = all(condition.met for condition in gate(holdout, THRESHOLDS))
    return passes, passes and chosen is not None


def rates(scenario: Scenario, trials: int) -> tuple[float, float]:
    rng = random.Random(f"{scenario.name} {scenario.cases} {scenario.repeats}")
    at_the_gate, held = zip(*(one_try(rng, scenario) for _ in range(trials)), strict=True)
    return fmean(at_the_gate), fmean(held)


def table(title: str, scenarios: list[Scenario], trials: int) -> list[float]:
    print_header(title, "Cases", "Repeats", "Gate", "Held")
    found = []
    for scenario in scenarios:
        at_the_gate, held = rates(scenario, trials)
        print_row(
            scenario.name, scenario.cases, scenario.repeats, f"{at_the_gate:.1%}", f"{held:.1%}"
        )
        found.append(at_the_gate)
    print()
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=2_000, help="a quarter of it for power")
    trials = parser.parse_args().trials
    worst = max(table("No better", NO_BETTER, trials))
    table("Better", BETTER, max(trials // 4, 1))
    return int(worst > THRESHOLDS.alpha)


if __name__ == "__main__":
    sys.exit(main())
