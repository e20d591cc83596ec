"""On these cases: the exact test stratified by case, and an interval for the difference."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from statistics import fmean, harmonic_mean
from typing import NamedTuple

from agentlab.experiments.results import Interval
from agentlab.experiments.statistics.distributions import (
    hypergeometric,
    sum_of_copies,
    tails_of_sum,
)
from agentlab.experiments.statistics.rates import Tally, pass_rate
from agentlab.experiments.statistics.score import score_interval, widened_to_test
from agentlab.experiments.statistics.significance import Tails, more_needed


class Pair(NamedTuple):
    """Two agents on one case."""

    baseline: Tally
    candidate: Tally

    @property
    def difference(self) -> Fraction:
        return self.candidate.rate - self.baseline.rate

    @property
    def passed(self) -> int:
        return self.baseline.passed + self.candidate.passed

    @property
    def judged(self) -> int:
        return self.baseline.judged + self.candidate.judged


def mean_difference(pairs: Sequence[Pair]) -> float:
    return float(pass_rate([p.candidate for p in pairs]) - pass_rate([p.baseline for p in pairs]))


def stratified_test(pairs: Sequence[Pair]) -> Tails:
    """The candidate's passes, against dealing each case's passes at random between the agents."""
    alike = Counter((pair.judged, pair.passed, pair.candidate.judged) for pair in pairs)
    terms = [sum_of_copies(hypergeometric(*table), n) for table, n in sorted(alike.items())]
    return tails_of_sum(terms, sum(pair.candidate.passed for pair in pairs))


def difference_interval(pairs: Sequence[Pair], tails: Tails) -> Interval:
    """Tango's interval, on the shares of run pairings that only one of the agents passes.

    The sample size is the one that gives the exact test's own variance. With one repeat that is
    the number of cases.
    """
    rates = [(b.passed / b.judged, c.passed / c.judged) for b, c in pairs]
    gained = fmean(after * (1 - before) for before, after in rates)
    lost = fmean(before * (1 - after) for before, after in rates)
    variance = _variance_if_alike(pairs)
    size = (gained + lost) / variance if variance else len(pairs) * _repeats(pairs)
    interval = score_interval({-1: lost * size, 0: (1 - gained - lost) * size, 1: gained * size})
    return widened_to_test(interval, mean_difference(pairs), tails.p_value)


def more_repeats(pairs: Sequence[Pair], *, candidates: int) -> int | None:
    """Further repeats of every case that would settle it, if the difference seen is real."""
    difference = mean_difference(pairs)
    if not difference:
        return None
    score = difference / math.sqrt(_variance_if_alike(pairs))
    return more_needed(_repeats(pairs), score, candidates=candidates)


def _repeats(pairs: Sequence[Pair]) -> float:
    return harmonic_mean([tally.judged for pair in pairs for tally in pair])


def _variance_if_alike(pairs: Sequence[Pair]) -> float:
    """Of the mean difference, when each case's passes are dealt at random."""
    variances = (
        p.passed * (p.judged - p.passed) / ((p.judged - 1) * p.baseline.judged * p.candidate.judged)
        for p in pairs
    )
    return math.fsum(variances) / len(pairs) ** 2
