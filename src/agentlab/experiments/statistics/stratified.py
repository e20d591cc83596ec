"""Compare agents on these cases: the exact test stratified by case, and an interval."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from statistics import fmean
from typing import NamedTuple

from agentlab.experiments.results import Interval
from agentlab.experiments.statistics.distributions import (
    ALPHA,
    Tails,
    hypergeometric,
    more_needed,
    sum_of_copies,
    tails_of_sum,
)
from agentlab.experiments.statistics.rates import Tally, effective_runs, pass_rate
from agentlab.experiments.statistics.score import score_interval, widened_to_test


class Pair(NamedTuple):
    """Two agents on one case."""

    baseline: Tally
    candidate: Tally

    @property
    def difference(self) -> Fraction:
        before, after = self
        gap = after.passed * before.judged - before.passed * after.judged
        return Fraction(gap, before.judged * after.judged)

    @property
    def passed(self) -> int:
        return self.baseline.passed + self.candidate.passed

    @property
    def judged(self) -> int:
        return self.baseline.judged + self.candidate.judged


def mean_difference(pairs: Sequence[Pair]) -> float:
    return float(pass_rate([p.candidate for p in pairs]) - pass_rate([p.baseline for p in pairs]))


def stratified_test(pairs: Sequence[Pair]) -> Tails:
    """Test the candidate's passes against sharing each case's passes out at random."""
    alike = Counter((pair.judged, pair.passed, pair.candidate.judged) for pair in pairs)
    terms = [sum_of_copies(hypergeometric(*table), n) for table, n in sorted(alike.items())]
    return tails_of_sum(terms, sum(pair.candidate.passed for pair in pairs))


def smallest_p_value(runs: Sequence[tuple[int, int]]) -> float:
    """Compute the p-value if one agent passed every run and the other none."""
    return min(1.0, 2 * math.prod(1 / math.comb(one + other, one) for one, other in runs))


def difference_interval(pairs: Sequence[Pair], tails: Tails, level: float = ALPHA) -> Interval:
    """Compute Tango's interval, on the shares of run pairings that only one agent passes.

    The sample size is the one that gives the variance found within cases, so that knowing which
    runs share a case is not wasted. With one repeat it is the number of cases.
    """
    gained = fmean([after.rate * (1 - before.rate) for before, after in pairs])
    lost = fmean([before.rate * (1 - after.rate) for before, after in pairs])
    difference = mean_difference(pairs)
    variance = _variance(pairs, about=difference)
    size = (gained + lost - difference**2) / variance if variance else len(pairs) * _repeats(pairs)
    interval = score_interval(
        {-1: lost * size, 0: (1 - gained - lost) * size, 1: gained * size}, level
    )
    return widened_to_test(interval, difference, tails.p_value, level)


def more_repeats(pairs: Sequence[Pair], *, candidates: int) -> int | None:
    """Estimate how many more repeats would settle the comparison, if the difference is real."""
    difference = mean_difference(pairs)
    if not difference:
        return None
    score = difference / math.sqrt(_variance(pairs, about=0))
    return more_needed(_repeats(pairs), score, candidates=candidates)


def _repeats(pairs: Sequence[Pair]) -> float:
    return effective_runs([tally for pair in pairs for tally in pair]) / (2 * len(pairs))


def _variance(pairs: Sequence[Pair], *, about: float) -> float:
    """Compute the variance of the mean difference. About zero, it is the exact test's."""

    def of_case(before: Tally, after: Tally) -> float:
        within = before.passed * (1 - before.rate) + after.passed * (1 - after.rate)
        between = (after.rate - before.rate - about) ** 2
        weight = 1 / before.judged + 1 / after.judged
        return (within * weight + between) / (before.judged + after.judged - 1)

    return math.fsum(of_case(*pair) for pair in pairs) / len(pairs) ** 2
