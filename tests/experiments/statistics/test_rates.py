import csv
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from statistics import fmean

import pytest
from scipy import stats

from agentlab.experiments.statistics.rates import (
    Tally,
    pass_k,
    pass_rate,
    pass_rate_interval,
    wilson,
)

TAU_BENCH = Path(__file__).parents[4] / "shared/data/tau-bench/gpt-4o-airline.rewards.csv"


@pytest.mark.skipif(not TAU_BENCH.exists(), reason="tau-bench's rewards are not in the project")
def test_pass_k_gives_the_figures_that_tau_bench_published():
    rewards = defaultdict(list)
    for row in csv.DictReader(TAU_BENCH.read_text().splitlines()):
        rewards[row["task_id"]].append(float(row["reward"]) == 1)
    found = pass_k([Tally(sum(runs), len(runs)) for runs in rewards.values()])
    assert found == pytest.approx({1: 0.420, 2: 0.273, 3: 0.220, 4: 0.200}, abs=5e-4)


def test_pass_k_is_the_chance_that_k_runs_of_a_case_all_pass():
    cases = [[1, 1, 1, 0], [1, 0, 0], [1, 1, 1, 1, 0]]
    expected = {k: fmean(fmean(map(all, combinations(c, k))) for c in cases) for k in (1, 2, 3)}
    assert pass_k([Tally(sum(c), len(c)) for c in cases]) == pytest.approx(expected)


@pytest.mark.parametrize(
    "tallies",
    [[Tally(13, 16)], [Tally(1, 1)] * 13 + [Tally(0, 1)] * 3, [Tally(4, 4)] * 3 + [Tally(1, 4)]],
)
def test_13_of_16_gives_wilsons_interval(tallies):
    assert pass_rate_interval(tallies) == pytest.approx((0.5699, 0.9341), abs=5e-5)


@pytest.mark.parametrize("passed", [0, 3, 17, 37, 40])
def test_wilson_agrees_with_scipy(passed):
    expected = stats.binomtest(passed, 40).proportion_ci(method="wilson")
    assert wilson(passed / 40, 40) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("runs", [15, 60, 500])
@pytest.mark.parametrize("failures_expected", [0.04, 0.15, 0.3, 0.5])
def test_a_rate_near_100_percent_is_covered(runs, failures_expected):
    rate = 1 - failures_expected / runs
    intervals = {passed: wilson(passed / runs, runs) for passed in range(runs + 1)}
    covering = [passed for passed, (low, high) in intervals.items() if low <= rate <= high]
    assert stats.binom.pmf(covering, runs, rate).sum() >= 0.95


def test_a_case_that_ran_often_neither_outweighs_nor_vouches_for_the_others():
    tallies = [Tally(100, 100), Tally(0, 1)]
    low, high = pass_rate_interval(tallies)
    assert pass_rate(tallies) == 0.5
    assert high - low > 0.7
