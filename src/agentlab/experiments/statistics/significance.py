"""The error rate that every verdict keeps, and what follows from it."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

ALPHA = 0.05
POWER = 0.8


def normal_score(p_value: float) -> float:
    """How many standard errors from zero give this two-sided p-value."""
    return -NormalDist().inv_cdf(p_value / 2)


Z = normal_score(ALPHA)


class Tails(NamedTuple):
    """The chances, were the agents alike, of a result at most and at least the one seen."""

    lower: float
    upper: float
    exact: bool = True

    @property
    def p_value(self) -> float:
        return min(1.0, 2 * min(self.lower, self.upper))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values, in the order given."""
    adjusted = [1.0] * len(p_values)
    running = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running = max(running, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, running)
    return adjusted


def more_needed(size: float, score: float, *, candidates: int) -> int:
    """How much to add to `size` to detect, four times in five, an effect of `score` errors."""
    wanted = normal_score(ALPHA / candidates) + NormalDist().inv_cdf(POWER)
    return max(1, math.ceil(size * ((wanted / score) ** 2 - 1)))
