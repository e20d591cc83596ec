"""Decide from a comparison's attempts, look by look, whether it has its answer. It is pure.

A look waits for its slowest run, so the answer does not depend on concurrency. A harness fault
holds the comparison at that look until it is resumed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agentlab.core.models import Model
from agentlab.experiments.analysis import analyse, tallies_of
from agentlab.experiments.plan import StopRule
from agentlab.experiments.results import Analysis, Attempt, Comparison, Interval
from agentlab.experiments.statistics.distributions import ALPHA
from agentlab.experiments.statistics.looks import Look
from agentlab.experiments.statistics.rates import Tally
from agentlab.experiments.statistics.stratified import Pair, stratified_test

Reason = Literal["better", "worse", "within_margin", "new_violation", "cannot_change"]

SETTLED = "settled"
"""The code with which an experiment is halted once it has its answer."""

_RUNS_THAT_CONFIRM_A_VIOLATION = 2


class Evidence(Model):
    """One candidate against the baseline, at one look."""

    runs: int
    candidate: str
    difference: float
    interval: Interval
    p_value: float


@dataclass(frozen=True)
class Standing:
    """Where a comparison stands: at the look that settled it, or at the one that it waits for."""

    runs: int
    analysis: Analysis
    reasons: list[Reason]
    """Why it stopped early, for each candidate that gave a reason. Empty if it did not."""
    evidence: list[Evidence]


def standing_of(agents: Sequence[str], attempts: Sequence[Attempt], rule: StopRule) -> Standing:
    """Take the looks in turn. Each needs all of its rounds judged, so no quick run can decide."""
    evidence: list[Evidence] = []
    for number, repeats in enumerate(rule.looks):
        look, so_far = Look(rule.looks, number), [a for a in attempts if a.repeat <= repeats]
        analysis, reasons = analyse(agents, so_far, look), []
        if not analysis.complete:
            break
        evidence += [_evidence(len(so_far), each) for each in analysis.comparisons]
        if look.is_last or (reasons := _reasons_to_stop(agents, analysis, rule, look)):
            break
    return Standing(len(so_far), analysis, reasons, evidence)


def _evidence(runs: int, comparison: Comparison) -> Evidence:
    figures = comparison.model_dump(include={"candidate", "difference", "interval", "p_value"})
    return Evidence.model_validate({**figures, "runs": runs})


def _reasons_to_stop(
    agents: Sequence[str], analysis: Analysis, rule: StopRule, look: Look
) -> list[Reason]:
    gated = rule.fail_on is not None or rule.margin is not None
    harms = (each.runs for c in analysis.comparisons for each in c.new_violations)
    if gated and max(harms, default=0) >= _RUNS_THAT_CONFIRM_A_VIOLATION:
        return ["new_violation"]
    tallies, reasons = tallies_of(agents, analysis.cases), list[Reason]()
    for comparison in analysis.comparisons:
        baseline, candidate = tallies[comparison.baseline], tallies[comparison.candidate]
        pairs = [Pair(baseline[case], candidate[case]) for case in baseline]
        if reason := _settled(comparison, rule):
            reasons.append(reason)
        elif rule.margin is None and not _could_still_differ(pairs, look):
            reasons.append("cannot_change")
        else:
            return []
    return reasons


def _settled(comparison: Comparison, rule: StopRule) -> Reason | None:
    assert comparison.interval
    (low, high), verdict = comparison.interval, comparison.verdict
    if rule.margin is None:
        return None if verdict == "inconclusive" else verdict
    # A drop may be real and still within the margin, which then remains the question.
    if verdict == "worse" and (rule.fail_on or high < -rule.margin):
        return "worse"
    if low > -rule.margin and (verdict == "better" or rule.fail_on != "not-better"):
        return "better" if verdict == "better" else "within_margin"
    return None


def _could_still_differ(pairs: Sequence[Pair], look: Look) -> bool:
    """Tell whether the last look would call a difference, if one agent won every run left."""
    last, left = Look(look.rounds, len(look.rounds) - 1), look.rounds[-1] - look.rounds[look.number]

    def ended(tally: Tally, passes: int) -> Tally:
        return Tally(tally.passed + passes, tally.judged + left)

    outcomes = ([Pair(ended(b, n), ended(c, left - n)) for b, c in pairs] for n in (0, left))
    return any(last.corrected(stratified_test(each).p_value) <= ALPHA for each in outcomes)
