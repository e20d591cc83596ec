import math
import random
from itertools import combinations, product

import pytest
from scipy import optimize, stats

from agentlab.experiments.statistics.rates import Tally
from agentlab.experiments.statistics.stratified import Pair, difference_interval, stratified_test


def pair(before, after, runs):
    return Pair(Tally(before, runs), Tally(after, runs))


def random_pairs(seed, *, cases, most_runs):
    rng = random.Random(seed)
    runs = [rng.randint(1, most_runs) for _ in range(2 * cases)]
    tallies = [Tally(rng.randint(0, n), n) for n in runs]
    return list(map(Pair, tallies[::2], tallies[1::2]))


def interval(pairs):
    return difference_interval(pairs, stratified_test(pairs))


@pytest.mark.parametrize("seed", range(20))
def test_the_tails_are_those_of_every_way_to_deal_the_runs(seed):
    pairs = random_pairs(seed, cases=3, most_runs=3)
    hands = [
        map(sum, combinations([run < p.passed for run in range(p.judged)], p.candidate.judged))
        for p in pairs
    ]
    excess = [sum(deal) - sum(p.candidate.passed for p in pairs) for deal in product(*hands)]
    tails = stratified_test(pairs)
    assert tails.lower == pytest.approx(sum(e <= 0 for e in excess) / len(excess))
    assert tails.upper == pytest.approx(sum(e >= 0 for e in excess) / len(excess))


@pytest.mark.parametrize(
    "case", [*random_pairs(0, cases=10, most_runs=25), pair(2500, 2640, 5000), pair(0, 9, 5000)]
)
def test_one_case_gives_twice_fishers_smaller_tail(case):
    table = [[tally.passed, tally.judged - tally.passed] for tally in case]
    tail = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert stratified_test([case]).p_value == pytest.approx(min(1, 2 * tail))


def test_thousands_of_single_runs_give_mcnemars_exact_test():
    pairs = [pair(1, 0, 1)] * 1400 + [pair(0, 1, 1)] * 1700 + [pair(1, 1, 1)] * 900
    expected = stats.binomtest(1400, 3100).pvalue
    assert stratified_test(pairs).p_value == pytest.approx(expected, rel=1e-9, abs=0)


def test_an_overwhelming_result_never_has_a_p_value_of_zero():
    assert 0 < stratified_test([pair(0, 10, 10)] * 200).p_value < 1e-15


@pytest.mark.parametrize(("lost", "gained", "cases"), [(4, 20, 60), (0, 0, 20), (7, 7, 30)])
def test_with_one_repeat_the_interval_is_tangos(lost, gained, cases):
    def score(delta):
        b = -gained - lost + (2 * cases - gained + lost) * delta
        q = (math.sqrt(b * b + 8 * cases * lost * delta * (1 - delta)) - b) / (4 * cases)
        return (gained - lost - cases * delta) / math.sqrt(cases * (2 * q + delta * (1 - delta)))

    z, seen = stats.norm.ppf(0.975), (gained - lost) / cases
    low = optimize.brentq(lambda delta: score(delta) - z, -0.99, seen - 1e-6)
    high = optimize.brentq(lambda delta: score(delta) + z, seen + 1e-6, 0.99)
    ties = [pair(1, 1, 1)] * (cases - lost - gained)
    pairs = [pair(1, 0, 1)] * lost + [pair(0, 1, 1)] * gained + ties
    assert interval(pairs) == pytest.approx((low, high), abs=1e-6)


@pytest.mark.parametrize(("before", "after"), [(0.2, 0.8), (0.003, 0.997), (0.98, 0.9), (0.5, 0.5)])
def test_the_interval_covers_the_true_difference(before, after):
    runs, coverage = 30, 0
    chances = [enumerate(stats.binom.pmf(range(runs + 1), runs, p)) for p in (before, after)]
    for (b, p), (c, q) in product(*chances):
        if p * q > 1e-6:
            low, high = interval([pair(b, c, runs)])
            coverage += p * q * (low <= after - before <= high)
    assert coverage >= 0.93


def test_agents_that_never_vary_on_a_case_get_an_interval_as_sure_as_their_test():
    pairs = [pair(0, 5, 5)] * 4 + [pair(5, 0, 5)] * 2 + [pair(5, 5, 5)] * 14
    assert stratified_test(pairs).p_value < 0.05
    assert interval(pairs)[0] > 0
