"""The significance level, exact distributions over whole numbers, and the tails of their sums."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from statistics import NormalDist
from typing import NamedTuple

ALPHA = 0.05
POWER = 0.8

Distribution = dict[int, float]

# Dropping outcomes this unlikely keeps a sum of n terms about sqrt(n) wide. All that is dropped
# adds up to far less than the smallest tail that is ever reported.
_NEGLIGIBLE = 1e-30
SMALLEST_TAIL = 1e-20


class Tails(NamedTuple):
    """The chances, were the agents alike, of a result at most and at least the one seen."""

    lower: float
    upper: float
    exact: bool = True

    @property
    def p_value(self) -> float:
        return min(1.0, 2 * min(self.lower, self.upper))


class TooManyOutcomes(Exception):
    """The exact sum would take more work than its caller allows."""


def normal_score(p_value: float) -> float:
    """Compute how many standard errors from zero give this two-sided p-value."""
    return -NormalDist().inv_cdf(p_value / 2)


Z = normal_score(ALPHA)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values by Holm's method, keeping their order."""
    adjusted = [1.0] * len(p_values)
    running = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running = max(running, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, running)
    return adjusted


def more_needed(size: float, score: float, *, candidates: int) -> int:
    """Estimate what to add to `size` for 80% power on an effect of `score` standard errors."""
    wanted = normal_score(ALPHA / candidates) + NormalDist().inv_cdf(POWER)
    return max(1, math.ceil(size * ((wanted / score) ** 2 - 1)))


def hypergeometric(total: int, marked: int, drawn: int) -> Distribution:
    """Build the distribution of marked items among those drawn without replacement."""
    return _outward_from(
        (drawn + 1) * (marked + 1) // (total + 2),
        range(max(0, drawn + marked - total), min(drawn, marked) + 1),
        lambda k: (marked - k) * (drawn - k) / ((k + 1) * (total - marked - drawn + k + 1)),
    )


def coin_flips(count: int) -> Distribution:
    """Build the distribution of heads among fair coins."""
    return _outward_from(count // 2, range(count + 1), lambda k: (count - k) / (k + 1))


def sum_of_copies(one: Distribution, copies: int) -> Distribution:
    if copies == 1:
        return one
    half = sum_of_copies(one, copies // 2)
    return _add(_add(half, half), one) if copies % 2 else _add(half, half)


def tails_of_sum(terms: Sequence[Distribution], seen: int, *, work: float = math.inf) -> Tails:
    """Find where `seen` lies in the distribution of the sum of independent terms.

    The terms are summed in two halves that are never multiplied out, the slowest step by far.
    """
    first, second = _sum(terms[::2], work / 2), _sum(terms[1::2], work / 2)
    values = sorted(second)
    below = [0.0, *accumulate(second[value] for value in values)]
    above = [0.0, *accumulate(second[value] for value in reversed(values))][::-1]
    lower = sum(p * below[bisect_right(values, seen - value)] for value, p in first.items())
    upper = sum(p * above[bisect_left(values, seen - value)] for value, p in first.items())
    return Tails(_reported(lower), _reported(upper))


def _sum(terms: Sequence[Distribution], work: float) -> Distribution:
    total = {0: 1.0}
    ahead = sum(map(len, terms))
    for term in terms:
        # The total only widens, so a hopeless sum shows itself long before the work is spent.
        if len(total) * ahead > work:
            raise TooManyOutcomes
        work -= len(total) * len(term)
        ahead -= len(term)
        total = _add(total, term)
    return total


def _reported(tail: float) -> float:
    """Round a tail to twelve digits, so that float error cannot move 1/40 past the threshold."""
    return min(1.0, max(SMALLEST_TAIL, float(f"{tail:.12g}")))


def _add(first: Distribution, second: Distribution) -> Distribution:
    total: Distribution = defaultdict(float)
    outcomes = list(first.items())
    for b, q in second.items():
        for a, p in outcomes:
            total[a + b] += p * q
    return {value: p for value, p in total.items() if p > _NEGLIGIBLE}


def _outward_from(mode: int, support: range, ratio: Callable[[int], float]) -> Distribution:
    """Build a distribution from its mode, with no factorials. `ratio(k)` is P(k+1) / P(k)."""
    weights = {mode: 1.0}
    k = mode
    while k + 1 in support and weights[k] > _NEGLIGIBLE:
        weights[k + 1] = weights[k] * ratio(k)
        k += 1
    k = mode
    while k - 1 in support and weights[k] > _NEGLIGIBLE:
        weights[k - 1] = weights[k] / ratio(k - 1)
        k -= 1
    total = math.fsum(weights.values())
    return {k: weight / total for k, weight in weights.items()}
