"""One agent's pass rate, its interval and pass^k. Every case weighs the same."""

import math
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from agentlab.experiments.results import Interval
from agentlab.experiments.statistics.distributions import ALPHA, normal_score

LARGEST_K = 100

# The Poisson means at which one, or two, or more events have a 5% chance.
_POISSON_LIMITS = {1: 0.051293, 2: 0.355362}


class Tally(NamedTuple):
    """One agent on one case, judged at least once."""

    passed: int
    judged: int

    @property
    def rate(self) -> float:
        return self.passed / self.judged


def pass_rate(tallies: Sequence[Tally]) -> Fraction:
    """Average the cases' pass rates as a fraction, so that equal rates differ by exactly 0."""
    scale = math.lcm(*{tally.judged for tally in tallies})
    total = sum(passed * (scale // judged) for passed, judged in tallies)
    return Fraction(total, scale * len(tallies))


def effective_runs(tallies: Sequence[Tally]) -> float:
    """Count the evenly spread runs that would tell as much as these do."""
    return len(tallies) ** 2 / math.fsum(1 / tally.judged for tally in tallies)


def pass_rate_interval(tallies: Sequence[Tally], level: float = ALPHA) -> Interval:
    return wilson(float(pass_rate(tallies)), effective_runs(tallies), level)


def wilson(rate: float, runs: float, level: float = ALPHA) -> Interval:
    """Compute Wilson's interval, with Poisson limits within two runs of 0% and of 100%.

    There the plain interval covers as little as 84% of the time.
    """
    return _lower_limit(rate, runs, level), 1 - _lower_limit(1 - rate, runs, level)


def _lower_limit(rate: float, runs: float, level: float) -> float:
    if rate == 0:
        return 0.0
    z, events = normal_score(level), max(1, round(rate * runs))
    spread = z * math.sqrt(runs * rate * (1 - rate) + z**2 / 4)
    limit = (runs * rate + z**2 / 2 - spread) / (runs + z**2)
    poisson = _POISSON_LIMITS.get(events, math.inf) * math.pow(level / ALPHA, 1 / events)
    return max(0.0, min(limit, poisson / runs))


def pass_k(tallies: Sequence[Tally]) -> dict[int, float]:
    """Average C(passed, k) / C(judged, k), for each k that every case has enough runs for."""
    alike = Counter(tallies).items()
    largest = min(LARGEST_K, *(tally.judged for tally, _ in alike))
    return {
        k: math.fsum(n * math.comb(t.passed, k) / math.comb(t.judged, k) for t, n in alike)
        / len(tallies)
        for k in range(1, largest + 1)
    }
