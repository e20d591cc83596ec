import random
from fractions import Fraction
from itertools import product

import pytest
from scipy import stats

from agentlab.experiments.statistics.sign_flip import across_interval, sign_flip_test


def random_differences(seed, cases, *, runs=(3, 5, 10)):
    rng = random.Random(seed)
    return [Fraction(rng.randint(-n + 1, n), n) for n in rng.choices(runs, k=cases)]


def interval(differences):
    return across_interval(differences, sign_flip_test(differences))


@pytest.mark.parametrize("seed", range(15))
def test_the_tails_are_those_of_every_choice_of_signs(seed):
    differences = random_differences(seed, 8)
    sums = list(map(sum, product(*((d, -d) for d in differences))))
    tails = sign_flip_test(differences)
    assert tails.exact
    assert tails.lower == pytest.approx(sum(s <= sum(differences) for s in sums) / 256)
    assert tails.upper == pytest.approx(sum(s >= sum(differences) for s in sums) / 256)


@pytest.mark.parametrize("seed", range(5))
def test_the_p_value_agrees_with_scipy(seed):
    differences = random_differences(seed, 10)
    expected = stats.permutation_test(
        ([int(30 * d) for d in differences],),
        lambda sample, axis: sample.sum(axis=axis),
        permutation_type="samples",
    )
    assert sign_flip_test(differences).p_value == pytest.approx(expected.pvalue)


def test_thousands_of_cases_are_still_exact():
    assert sign_flip_test(random_differences(0, 3000, runs=[3])).exact


def test_sampling_says_so_repeats_itself_and_comes_close():
    differences = random_differences(1, 30)
    sampled = sign_flip_test(differences, work=0)
    assert not sampled.exact
    assert sampled == sign_flip_test(differences[::-1], work=0)
    assert sampled.upper == pytest.approx(sign_flip_test(differences).upper, abs=0.015)


def test_a_sum_with_too_many_outcomes_is_sampled():
    assert not sign_flip_test(random_differences(0, 70, runs=range(900, 1000))).exact


def test_cases_that_all_tie_leave_room_for_one_that_was_not_drawn():
    assert interval([Fraction(0)] * 20) == pytest.approx((-0.1611, 0.1611), abs=1e-4)


def test_with_many_cases_the_interval_is_about_students():
    differences = random_differences(0, 500)
    expected = stats.ttest_1samp(list(map(float, differences)), 0).confidence_interval()
    assert interval(differences) == pytest.approx(tuple(expected), abs=0.002)
