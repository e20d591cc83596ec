"""When to look at a comparison, and how to correct for having looked.

This is a group sequential test with a modified Haybittle-Peto boundary. Every early look has one
strict level, and the last has what they leave of 5%. Its p-values and intervals are the repeated
ones of Jennison and Turnbull, which hold at any look, whatever the reason for stopping there.
"""

import functools
import math
from typing import NamedTuple

from agentlab.experiments.statistics.distributions import ALPHA, normal_score
from agentlab.experiments.statistics.stratified import smallest_p_value

MOST_LOOKS = 10

_FEWEST_PAIRS = 8
"""Runs wait for each look, so a shorter stretch would leave the workers idle."""
_EARLY_SHARE = 0.45
"""A lone early look's level against the last one's. With K of them, it is 1/sqrt(K) of this."""
_STEPS = 40
_TINY = 1e-6


class Look(NamedTuple):
    """One of the moments at which results are read. `rounds` has the repeats made by each."""

    rounds: tuple[int, ...] = (1,)
    number: int = 0

    @property
    def is_last(self) -> bool:
        return self.number == len(self.rounds) - 1

    @property
    def level(self) -> float:
        """The level at which one test here keeps all the looks together to 5%."""
        return _last_level(self.rounds) * self._share

    def corrected(self, p_value: float) -> float:
        """Find the smallest overall level at which this look would have stopped."""
        return _chance_of_crossing(self.rounds, min(1.0, p_value / self._share))

    @property
    def _share(self) -> float:
        return 1.0 if self.is_last else _early_share(self.rounds)


ONLY_LOOK = Look()


def rounds_to_look_after(cases: int, repeats: int, candidates: int) -> tuple[int, ...]:
    """Space the looks evenly, from the first at which the runs could show a difference."""
    step = max(math.ceil(repeats / MOST_LOOKS), math.ceil(_FEWEST_PAIRS / cases))
    early = list(range(step, repeats - (step - 1) // 2, step))
    while early:
        best = smallest_p_value([(early[0], early[0])] * cases)
        if Look((*early, repeats)).corrected(best) * candidates <= ALPHA:
            break
        del early[0]
    return (*early, repeats)


def _early_share(rounds: tuple[int, ...]) -> float:
    return _EARLY_SHARE / math.sqrt(len(rounds) - 1)


@functools.lru_cache(maxsize=256)
def _last_level(rounds: tuple[int, ...]) -> float:
    low, high = 0.0, ALPHA
    for _ in range(16 * (len(rounds) > 1)):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if _chance_of_crossing(rounds, middle) <= ALPHA else (low, middle)
        )
    return low or ALPHA


@functools.lru_cache(maxsize=4096)
def _chance_of_crossing(rounds: tuple[int, ...], last_level: float) -> float:
    """Compute how often equal agents would cross at some look, by Armitage's recursion."""
    if len(rounds) == 1 or last_level >= 1:
        return last_level
    levels = [last_level * _early_share(rounds)] * (len(rounds) - 1) + [last_level]
    if last_level < _TINY:
        return sum(levels)  # A bound that is all but reached this far out.
    crossed, before, masses = 0.0, 0, [(0.0, 1.0)]
    for made, level in zip(rounds, levels, strict=True):
        bound, spread = normal_score(level) * math.sqrt(made), math.sqrt(2 * (made - before))
        for at, mass in masses:
            crossed += (
                mass * (math.erfc((bound - at) / spread) + math.erfc((bound + at) / spread)) / 2
            )
        # Simpson's rule carries the paths that are still inside on to the next look.
        width, scale = 2 * bound / _STEPS, spread * math.sqrt(math.pi)
        masses = [
            (
                to,
                weight
                * width
                / 3
                / scale
                * sum(m * math.exp(-(((to - at) / spread) ** 2)) for at, m in masses),
            )
            for step in range(_STEPS + 1)
            for to, weight in [
                (step * width - bound, 1 if step in (0, _STEPS) else 2 + 2 * (step % 2))
            ]
        ]
        before = made
    return min(max(crossed, last_level), sum(levels), 1.0)
