"""Compare agents on cases like these: the sign-flip test on differences, and an interval."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from agentlab.experiments.results import Interval
from agentlab.experiments.statistics.distributions import (
    ALPHA,
    Tails,
    TooManyOutcomes,
    coin_flips,
    more_needed,
    tails_of_sum,
)
from agentlab.experiments.statistics.score import narrowed_to_test, score_interval, widened_to_test

SAMPLES = 9_999
_MOST_WORK = 5_000_000  # multiplications: about half a second


def sign_flip_test(differences: Sequence[Fraction], *, work: int = _MOST_WORK) -> Tails:
    """Test the sum of the gains against giving each case's difference a random sign."""
    steps, _ = _whole_numbers(differences)
    sizes = sorted(Counter(abs(step) for step in steps if step).items())
    gains = sum(step for step in steps if step > 0)
    terms = [{size * heads: p for heads, p in coin_flips(n).items()} for size, n in sizes]
    try:
        return tails_of_sum(terms, gains, work=work)
    except TooManyOutcomes:
        return _sampled(sizes, gains)


def _sampled(sizes: Sequence[tuple[int, int]], gains: int) -> Tails:
    """Estimate the tails by sampling. The result seen is a sample, which keeps the error rate."""
    flip = random.Random(0).getrandbits
    sums = [sum(size * flip(n).bit_count() for size, n in sizes) for _ in range(SAMPLES)]
    lower = 1 + sum(total <= gains for total in sums)
    upper = 1 + sum(total >= gains for total in sums)
    return Tails(lower / (SAMPLES + 1), upper / (SAMPLES + 1), exact=False)


def across_interval(
    differences: Sequence[Fraction], tails: Tails, level: float = ALPHA
) -> Interval:
    """Compute an interval for the mean difference over all cases like these."""
    steps, scale = _whole_numbers(differences)
    mean = sum(steps) / (scale * len(steps))
    interval = score_interval(Counter(step / scale for step in sorted(steps)), level)
    return narrowed_to_test(
        widened_to_test(interval, mean, tails.p_value, level), mean, tails.p_value, level
    )


def more_cases(differences: Sequence[Fraction], *, candidates: int) -> int | None:
    """Estimate how many more cases would settle the comparison, if they differ as these do."""
    steps, _ = _whole_numbers(differences)
    if not sum(steps):
        return None
    score = math.sqrt(sum(steps) ** 2 / sum(step**2 for step in steps))
    return more_needed(len(steps), score, candidates=candidates)


def _whole_numbers(differences: Sequence[Fraction]) -> tuple[list[int], int]:
    """Return the numerators over a common denominator, and that denominator. Ties stay exact."""
    scale = math.lcm(*{difference.denominator for difference in differences})
    return [d.numerator * (scale // d.denominator) for d in differences], scale
