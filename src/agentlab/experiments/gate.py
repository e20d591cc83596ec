"""Decide whether an analysis is good enough to let a change through."""

from collections.abc import Sequence
from itertools import count
from typing import Literal

from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.phrases import counted
from agentlab.experiments import wording
from agentlab.experiments.results import Analysis, Comparison
from agentlab.experiments.statistics.distributions import ALPHA
from agentlab.experiments.statistics.stratified import smallest_p_value

FailOn = Literal["worse", "not-better"]


class Gate(Model):
    passed: bool
    reason: str


def check_margin(margin: float | None) -> None:
    """Refuse an impossible margin. Call it before any run starts, so a typo costs nothing."""
    if margin is not None and not 0 <= margin < 1:
        raise BadInput(
            "invalid_input",
            f"The margin must be a fraction from 0 up to 1, not {margin:g}.",
            "For a drop of five points, pass --margin 0.05.",
        )


def check_gate_can_fail(
    fail_on: FailOn | None, margin: float | None, *, cases: int, repeats: int, candidates: int
) -> None:
    """Refuse, before any run starts, a gate that would pass a fall from 100% to 0%.

    That a violation could fail it is not enough, since it would still be blind to the pass rate.
    """
    if not _rests_on_worse(fail_on, margin) or _can_fail([(repeats, repeats)] * cases, candidates):
        return
    raise BadInput(
        "gate_cannot_fail",
        f"With {counted(cases, 'case')} and {counted(repeats, 'repeat')}, --fail-on worse could "
        "not fail, even on a fall from 100% to 0%.",
        f"Start a comparison with --repeats {_repeats_needed(cases, candidates)} or more, or "
        "with more cases.",
    )


def check_gate(analysis: Analysis, fail_on: FailOn | None, margin: float | None) -> Gate:
    """Pass only a complete experiment in which every condition holds for every candidate.

    Any condition also refuses a new violation, of which one is enough.
    """
    check_margin(margin)
    if missing := wording.incomplete(analysis):
        return Gate(passed=False, reason=missing)
    if fail_on is None and margin is None:
        return Gate(passed=True, reason="The experiment is complete.")
    if not analysis.comparisons:
        return Gate(passed=False, reason="There is no candidate to compare with the baseline.")
    findings = []
    for column, comparison in enumerate(analysis.comparisons, start=1):
        its = []
        if fail_on is not None:
            its.append(_by_verdict(comparison, fail_on))
        if margin is not None:
            its.append(_by_margin(comparison, margin))
        if harm := wording.new_violations(comparison):
            its.insert(0, Gate(passed=False, reason=harm))
        if all(finding.passed for finding in its):
            its += _too_few_runs(analysis, column) if _rests_on_worse(fail_on, margin) else []
            its += _never_passed(comparison)
        findings += its
    refusals = [finding for finding in findings if not finding.passed]
    return Gate(passed=not refusals, reason=" ".join(f.reason for f in refusals or findings))


def _rests_on_worse(fail_on: FailOn | None, margin: float | None) -> bool:
    """Tell whether the only condition is the one that passes for lack of evidence."""
    return fail_on == "worse" and margin is None


def _can_fail(runs: Sequence[tuple[int, int]], candidates: int) -> bool:
    """Tell whether these runs are enough to show that a candidate is worse.

    Holm's correction costs most when only one of the candidates is worse.
    """
    return smallest_p_value(runs) * candidates <= ALPHA


def _repeats_needed(cases: int, candidates: int) -> int:
    return next(n for n in count(1) if _can_fail([(n, n)] * cases, candidates))


def _too_few_runs(analysis: Analysis, column: int) -> list[Gate]:
    runs = [(case.agents[0].judged, case.agents[column].judged) for case in analysis.cases]
    candidates = len(analysis.comparisons)
    if _can_fail(runs, candidates):
        return []
    reason = (
        f"These runs are too few to show that {analysis.agents[column].name} is worse, even on a "
        f"fall from 100% to 0%. That takes {_repeats_needed(len(runs), candidates)} repeats."
    )
    return [Gate(passed=False, reason=reason)]


def _never_passed(comparison: Comparison) -> list[Gate]:
    """Fail a candidate that passed no run, even if it is no worse than the baseline."""
    if comparison.candidate_rate:
        return []
    reason = (
        f"{comparison.candidate} passed no run, and {comparison.baseline} passed some."
        if comparison.baseline_rate
        else f"Neither {comparison.baseline} nor {comparison.candidate} passed a single run."
    )
    return [Gate(passed=False, reason=reason)]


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
