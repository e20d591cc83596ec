"""Whether an analysis is good enough to let a change through."""

from typing import Literal

from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Model
from agentlab.experiments import wording
from agentlab.experiments.results import Analysis, Comparison

FailOn = Literal["worse", "not-better"]


class Gate(Model):
    passed: bool
    reason: str


def check_margin(margin: float | None) -> None:
    """Call it before any run starts, so that a slip costs nothing."""
    if margin is not None and not 0 <= margin < 1:
        raise BadInput(
            "invalid_input",
            f"The margin must be a fraction from 0 up to 1, not {margin:g}.",
            "For a drop of five points, pass --margin 0.05.",
        )


def check_gate(analysis: Analysis, fail_on: FailOn | None, margin: float | None) -> Gate:
    """Every condition given must hold for every candidate, in a complete experiment."""
    check_margin(margin)
    if missing := wording.incomplete(analysis):
        return Gate(passed=False, reason=missing)
    if fail_on is None and margin is None:
        return Gate(passed=True, reason="The experiment is complete.")
    if not analysis.comparisons:
        return Gate(passed=False, reason="There is no candidate to compare with the baseline.")
    findings = []
    for comparison in analysis.comparisons:
        if fail_on is not None:
            findings.append(_by_verdict(comparison, fail_on))
        if margin is not None:
            findings.append(_by_margin(comparison, margin))
    refusals = [finding for finding in findings if not finding.passed]
    return Gate(passed=not refusals, reason=" ".join(f.reason for f in refusals or findings))


def _by_verdict(comparison: Comparison, fail_on: FailOn) -> Gate:
    verdict = comparison.verdict
    finding: str = verdict
    if verdict == "inconclusive":
        finding = f"not shown to be {'worse' if fail_on == 'worse' else 'better'}"
    return Gate(
        passed=verdict != "worse" if fail_on == "worse" else verdict == "better",
        reason=f"{comparison.candidate} is {finding} than {comparison.baseline} "
        f"({wording.points(comparison.difference)}; {wording.p_value(comparison.p_value)}).",
    )


def _by_margin(comparison: Comparison, margin: float) -> Gate:
    passed = comparison.interval is not None and comparison.interval[0] > -margin
    return Gate(
        passed=passed,
        reason=f"A drop of more than {margin * 100:g} points from {comparison.baseline} to "
        f"{comparison.candidate} is {'' if passed else 'not '}ruled out "
        f"(95% interval {wording.points_range(comparison.interval)}).",
    )
