"""The case-by-agent grid, with what got worse at the top."""

from dataclasses import dataclass
from typing import Literal

from agentlab.experiments.results import Analysis, Attempt, CaseResult

Shift = Literal["regressed", "improved", ""]


@dataclass(frozen=True)
class GridRow:
    """`pair` is the two runs most worth reading side by side: one seed, and two verdicts."""

    case: CaseResult
    shift: Shift
    pair: tuple[str, str] | None


def grid_rows(analysis: Analysis) -> list[GridRow]:
    """Regressions, then improvements, then the rest with the hardest first."""
    shifts: dict[str, Shift] = {}
    for comparison in analysis.comparisons:
        shifts |= dict.fromkeys(comparison.regressions, "regressed")
    for comparison in analysis.comparisons:
        shifts |= {case: "improved" for case in comparison.improvements if case not in shifts}
    rank = {case: position for position, case in enumerate(shifts)}

    def order(case: CaseResult) -> tuple[int, int]:
        failures = sum(score.judged - score.passed for score in case.agents)
        return rank.get(case.case, len(rank)), -failures

    return [
        GridRow(case, shift := shifts.get(case.case, ""), _pair(case, shift))
        for case in sorted(analysis.cases, key=order)
    ]


def _pair(case: CaseResult, shift: Shift) -> tuple[str, str] | None:
    baseline, *candidates = case.agents
    pairs = [
        (before, after)
        for candidate in candidates
        for before, after in zip(baseline.attempts, candidate.attempts, strict=False)
        if before.run_id and after.run_id and None not in (before.passed, after.passed)
    ]

    def interest(pair: tuple[Attempt, Attempt]) -> tuple[bool, bool]:
        before, after = pair
        return before.passed != after.passed, bool(after.passed) == (shift == "improved")

    best = max(pairs, key=interest, default=None)
    return best and (best[0].run_id or "", best[1].run_id or "")
