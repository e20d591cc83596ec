"""A 95% interval for the mean of values between -1 and 1, and its agreement with an exact test."""

from collections.abc import Mapping

from agentlab.experiments.results import Interval
from agentlab.experiments.statistics.distributions import ALPHA, normal_score

_FEW = 6
_HALVINGS = 26


def score_interval(counts: Mapping[float, float], level: float = ALPHA) -> Interval:
    """Find the means that a score test accepts, given how often each value was seen.

    Each mean is tried with the variance of the likeliest distribution on [-1, 1] that has that
    mean. It may put weight on an end that was never seen, so identical values still leave doubt. On
    -1, 0 and 1 this is Tango's interval for paired proportions.
    """
    seen = {value: count for value, count in counts.items() if count > 0}
    z, mirrored = normal_score(level), {-value: count for value, count in seen.items()}
    return _lower_limit(seen, z), -_lower_limit(mirrored, z)


def _lower_limit(counts: Mapping[float, float], z: float) -> float:
    off_the_end = sum(count for value, count in counts.items() if value > -1)
    if not off_the_end:
        return -1.0
    size = sum(counts.values())
    mean = sum(value * count for value, count in counts.items()) / size

    def rejects(tried: float) -> bool:
        # The likeliest distribution weighs x by 1 / (1 + t * (x - tried)), with the t that makes
        # the sum below zero, but at most 1 / (1 + tried). The squared score is then
        # size * t * (mean - tried), so it is enough to ask whether t exceeds the critical value.
        critical = z**2 / (size * (mean - tried))
        return critical * (1 + tried) < 1 and (
            sum(n * (x - tried) / (1 + critical * (x - tried)) for x, n in counts.items()) > 0
        )

    low, high = -1.0, mean
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if rejects(middle) else (low, middle)
    if mean < 0 and off_the_end < _FEW:
        # A few rare events are too skewed for the normal curve. Half an event's slack mends it.
        return max(-1.0, low - (1 + mean) / off_the_end / 2)
    return low


def widened_to_test(
    interval: Interval, estimate: float, p_value: float, level: float = ALPHA
) -> Interval:
    """Widen an interval so that it does not rule out zero unless its exact test does."""
    low, high = interval
    if p_value <= level or low < 0 < high:
        return interval
    limit = _test_based_limit(estimate, p_value, normal_score(level))
    return min(low, limit), max(high, limit)


def narrowed_to_test(
    interval: Interval, estimate: float, p_value: float, level: float = ALPHA
) -> Interval:
    """Narrow an interval so that it rules out zero whenever its exact test does."""
    low, high = interval
    if p_value > level:
        return interval
    limit = _test_based_limit(estimate, p_value, normal_score(level))
    return (max(low, limit), high) if estimate > 0 else (low, min(high, limit))


def _test_based_limit(estimate: float, p_value: float, z: float) -> float:
    """Miettinen's limit on the side of zero, kept within the estimate's mirror image."""
    return estimate * (1 - z / max(normal_score(p_value), z / 2))
