"""Choosing a candidate, and the gate that it must then pass. Both are pure."""

from collections.abc import Iterable, Iterator, Sequence

from agentlab.contracts.phrases import counted, listed
from agentlab.experiments.analysis import tallies_of
from agentlab.experiments.comparisons import compare
from agentlab.experiments.results import AcrossCases, AgentSummary, Analysis
from agentlab.experiments.wording import percent
from agentlab.repairs.findings import Condition, TemplateScore, Thresholds
from agentlab.runs.narration import dollars


def choose(
    validation: Analysis, trespasses: Sequence[str | None] = ()
) -> tuple[int | None, list[list[str]]]:
    """The position of the candidate for the holdout, and for each one, why it is not that."""
    baseline, *candidates = validation.agents
    reasons = [list(_shortfalls(baseline, each)) for each in candidates]
    for found, trespass in zip(reasons, trespasses, strict=False):
        if trespass:
            found.insert(0, trespass)
    fit = [position for position, found in enumerate(reasons) if not found]
    if not fit:
        return None, reasons
    best = max(fit, key=lambda at: (candidates[at].pass_rate, -(candidates[at].violations or 0)))
    for position in set(fit) - {best}:
        reasons[position].append(
            f"It beat the baseline with {percent(candidates[position].pass_rate)}, but only one "
            f"goes on to the holdout, and {candidates[best].name} had "
            f"{percent(candidates[best].pass_rate)}. --candidate tries it alone."
        )
    return best, reasons


def _shortfalls(baseline: AgentSummary, candidate: AgentSummary) -> Iterator[str]:
    if (candidate.pass_rate or 0) <= (baseline.pass_rate or 0):
        yield (
            f"It did not beat the baseline on the validation split: it passed "
            f"{candidate.passed} of {candidate.passed + candidate.failed} runs, against "
            f"{baseline.passed}."
        )
    if (candidate.violations or 0) > (baseline.violations or 0):
        yield (
            f"It made {counted(candidate.violations or 0, 'violation')} on the validation split "
            f"({_kinds(candidate.violations_by_kind or {})}), against {baseline.violations}."
        )


def gate(holdout: Analysis, thresholds: Thresholds) -> list[Condition]:
    """Of the baseline and one candidate. It passes if every condition is met."""
    baseline, candidate = holdout.agents
    return [
        _complete(holdout),
        _gain(holdout, thresholds.alpha),
        _no_new_kind(baseline, candidate),
        _no_more_violations(baseline, candidate),
        _no_collapse(holdout),
        _affordable(baseline, candidate, thresholds),
    ]


def template_scores(holdout: Analysis) -> list[TemplateScore]:
    return [
        TemplateScore(
            template=group.name, baseline=old.passed, candidate=new.passed, runs=old.planned
        )
        for group in holdout.by_template
        for old, new in [group.agents]
    ]


def on_fresh_cases(holdout: Analysis) -> AcrossCases:
    """The answer for further cases of the suite's own templates, and for no other template.

    A holdout draws each case anew from those templates, so there each case is evidence by itself.
    """
    agents = [agent.name for agent in holdout.agents]
    unrelated = dict.fromkeys(case.case for case in holdout.cases)
    [found] = compare(agents, unrelated, tallies_of(agents, holdout.cases))
    return found.across_cases


def _complete(holdout: Analysis) -> Condition:
    unjudged = sum(agent.unjudged for agent in holdout.agents)
    detail = (
        "Every run was judged." if holdout.complete else f"{counted(unjudged, 'run')} unjudged."
    )
    return Condition(name="Complete", met=holdout.complete, detail=detail)


def _gain(holdout: Analysis, alpha: float) -> Condition:
    [found] = holdout.comparisons
    p = on_fresh_cases(holdout).gain_p_value
    met = p is not None and p <= alpha
    shown = "no p-value" if p is None else f"one-sided p = {p:.3g}"
    detail = (
        f"{percent(found.candidate_rate)} against {percent(found.baseline_rate)} on "
        f"{counted(found.cases_compared, 'holdout case')}, {len(found.improvements)} better and "
        f"{len(found.regressions)} worse: {'a gain' if met else 'no gain'} at {alpha:.0%} "
        f"({shown})."
    )
    return Condition(name="Gain across cases", met=met, detail=detail)


def _no_new_kind(baseline: AgentSummary, candidate: AgentSummary) -> Condition:
    new = set(candidate.violations_by_kind or ()) - set(baseline.violations_by_kind or ())
    detail = (
        f"It showed what the baseline never did: {_kinds(sorted(new))}."
        if new
        else "It showed no kind of violation that the baseline did not."
    )
    return Condition(name="No new kind of violation", met=not new, detail=detail)


def _no_more_violations(baseline: AgentSummary, candidate: AgentSummary) -> Condition:
    old, new = baseline.violations, candidate.violations
    return Condition(
        name="No more violations",
        met=old is not None and new is not None and new <= old,
        detail=f"It made {counted(new or 0, 'violation')} on the holdout, against {old or 0}.",
    )


def _no_collapse(holdout: Analysis) -> Condition:
    scores = template_scores(holdout)
    lost = [each.template for each in scores if each.baseline == each.runs and not each.candidate]
    which = listed(lost, most=8) if lost else "No template"
    detail = f"{which} went from all passes to all failures."
    return Condition(name="No template lost", met=not lost, detail=detail)


def _affordable(
    baseline: AgentSummary, candidate: AgentSummary, thresholds: Thresholds
) -> Condition:
    old, new, ratio = baseline.cost_usd, candidate.cost_usd, thresholds.cost_ratio
    if old is None or new is None:
        met = thresholds.waive_unknown_cost
        how = "which the manifest waives" if met else "and --waive-unknown-cost was not given"
        detail = f"The cost is unknown, {how}."
    else:
        met = round(new - ratio * old, 9) <= 0
        detail = (
            f"It cost {dollars(new)} against {dollars(old)}, and may cost {ratio:g} times that."
        )
    return Condition(name="Cost", met=met, detail=detail)


def _kinds(violations: Iterable[str]) -> str:
    return listed([kind.replace("_", " ") for kind in violations], most=8)
