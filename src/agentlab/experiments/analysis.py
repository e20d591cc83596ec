"""Compute pass rates and comparisons from an experiment's attempts."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from statistics import mean, median
from typing import NamedTuple

from agentlab.experiments.results import (
    AcrossCases,
    AgentSummary,
    Analysis,
    Attempt,
    BrokenRule,
    CaseResult,
    CaseScore,
    Comparison,
    Direction,
    Group,
    Score,
    ViolationSummary,
)
from agentlab.experiments.statistics.distributions import ALPHA, Tails, holm
from agentlab.experiments.statistics.looks import ONLY_LOOK, Look
from agentlab.experiments.statistics.rates import Tally, pass_k, pass_rate, pass_rate_interval
from agentlab.experiments.statistics.sign_flip import across_interval, more_cases, sign_flip_test
from agentlab.experiments.statistics.stratified import (
    Pair,
    difference_interval,
    mean_difference,
    more_repeats,
    stratified_test,
)


class _Test(NamedTuple):
    """One candidate's test, as one of several."""

    tails: Tails
    adjusted: float
    candidates: int
    look: Look

    def verdict(self, difference: float) -> Direction:
        # With uneven repeats the stratified test leans on the cases that ran most, and can point
        # away from the plain mean. That settles nothing.
        if self.adjusted > ALPHA or difference * (self.tails.lower - self.tails.upper) <= 0:
            return "inconclusive"
        return "better" if difference > 0 else "worse"


def analyse(agents: Sequence[str], attempts: Sequence[Attempt], look: Look = ONLY_LOOK) -> Analysis:
    """Summarise each agent and case, and compare the agents.

    The first agent is the baseline. Cases keep the order in which they first appear.
    """
    by_agent: dict[str, list[Attempt]] = {agent: [] for agent in agents}
    by_case: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_agent[attempt.agent].append(attempt)
        by_case[attempt.case].append(attempt)
    cases = [_case_result(case, agents, its) for case, its in by_case.items()]
    tallies = tallies_of(agents, cases)
    scores = [score for case in cases for score in case.agents]
    compared = compare(agents, {case.case: case.template for case in cases}, tallies, look)
    return Analysis(
        complete=bool(scores) and all(0 < score.judged == score.planned for score in scores),
        agents=[
            _summary(name, by_agent[name], list(tallies[name].values()), look) for name in agents
        ],
        comparisons=[
            comparison.model_copy(update={"new_violations": _new_violations(cases, column)})
            for column, comparison in enumerate(compared, start=1)
        ],
        cases=cases,
        by_fault_class=_groups(
            (kind, _where_it_fired(kind, case)) for case in cases for kind in case.fault_classes
        ),
        by_template=_groups((case.template, case.agents) for case in cases if case.template),
    )


def violations_in(analysis: Analysis) -> list[ViolationSummary]:
    """Group the violations by agent and rule. The new ones come first."""
    groups: dict[tuple[str, str, bool], list[BrokenRule]] = defaultdict(list)
    news = [[], *(comparison.new_violations for comparison in analysis.comparisons)]
    for column, agent in enumerate(analysis.agents):
        new = {(each.case, each.rule) for each in news[column]}
        for case in analysis.cases:
            for each in case.agents[column].broken_rules:
                groups[agent.name, each.rule, (each.case, each.rule) in new].append(each)
    summaries = (
        ViolationSummary(agent=agent, rule=rule, new=is_new, found=found)
        for (agent, rule, is_new), found in groups.items()
    )
    return sorted(summaries, key=lambda summary: not summary.new)


def _new_violations(cases: Sequence[CaseResult], column: int) -> list[BrokenRule]:
    """List a candidate's new violations. None is new until the baseline is judged on its case."""
    return [
        broken
        for case in cases
        if case.agents[0].judged
        for broken in case.agents[column].broken_rules
        if not any(broken.rule in (each.violations or ()) for each in case.agents[0].attempts)
    ]


def tallies_of(agents: Sequence[str], cases: Sequence[CaseResult]) -> dict[str, dict[str, Tally]]:
    """Count the judged runs, by agent and then by case."""
    return {agent: _tallies(cases, column) for column, agent in enumerate(agents)}


def compare(
    agents: Sequence[str],
    templates: Mapping[str, str | None],
    tallies: Mapping[str, Mapping[str, Tally]],
    look: Look = ONLY_LOOK,
) -> list[Comparison]:
    """Compare each candidate with the baseline.

    `templates` gives each case's template. `tallies` holds the judged runs, by agent and then by
    case.
    """
    shared = [_shared(tallies[agents[0]], tallies[candidate]) for candidate in agents[1:]]
    here = _corrected([stratified_test(list(pairs.values())) for pairs in shared], look)
    across = _corrected([sign_flip_test(_by_template(pairs, templates)) for pairs in shared], look)
    return [
        _comparison(agents[0], candidate, templates, shared[index], here[index], across[index])
        for index, candidate in enumerate(agents[1:])
    ]


def _shared(baseline: Mapping[str, Tally], candidate: Mapping[str, Tally]) -> dict[str, Pair]:
    return {case: Pair(baseline[case], candidate[case]) for case in baseline if case in candidate}


def _by_template(shared: Mapping[str, Pair], templates: Mapping[str, str | None]) -> list[Fraction]:
    """Compute each template's mean difference. Its cases move together, so they count once."""
    differences: dict[str, list[Fraction]] = defaultdict(list)
    for case, pair in shared.items():
        differences[templates[case] or case].append(pair.difference)
    return [mean(each) for each in differences.values()]


def _corrected(family: Sequence[Tails], look: Look) -> list[_Test]:
    adjusted = holm([look.corrected(tails.p_value) for tails in family])
    return [_Test(tails, p, len(family), look) for tails, p in zip(family, adjusted, strict=True)]


def _comparison(
    baseline: str,
    candidate: str,
    templates: Mapping[str, str | None],
    shared: Mapping[str, Pair],
    here: _Test,
    across: _Test,
) -> Comparison:
    left_out = [case for case in templates if case not in shared]
    if not shared:
        return Comparison(
            baseline=baseline, candidate=candidate, cases_compared=0, left_out=left_out
        )
    pairs = list(shared.values())
    difference = mean_difference(pairs)
    verdict = here.verdict(difference)
    unsettled = verdict == "inconclusive"
    change = {case: float(pair.difference) for case, pair in shared.items()}
    largest_first = sorted(change, key=lambda case: -abs(change[case]))
    return Comparison(
        baseline=baseline,
        candidate=candidate,
        cases_compared=len(pairs),
        left_out=left_out,
        baseline_rate=float(pass_rate([pair.baseline for pair in pairs])),
        candidate_rate=float(pass_rate([pair.candidate for pair in pairs])),
        difference=difference,
        interval=difference_interval(pairs, here.tails, here.look.level),
        verdict=verdict,
        p_value=here.adjusted,
        raw_p_value=here.look.corrected(here.tails.p_value),
        more_repeats=more_repeats(pairs, candidates=here.candidates) if unsettled else None,
        across_cases=_across_cases(_by_template(shared, templates), across),
        regressions=[case for case in largest_first if change[case] < 0],
        improvements=[case for case in largest_first if change[case] > 0],
    )


def _across_cases(differences: Sequence[Fraction], test: _Test) -> AcrossCases:
    difference = float(mean(differences))
    verdict = test.verdict(difference)
    unsettled = verdict == "inconclusive"
    return AcrossCases(
        templates=len(differences),
        difference=difference,
        verdict=verdict,
        p_value=test.adjusted,
        raw_p_value=test.look.corrected(test.tails.p_value),
        gain_p_value=max(test.tails.upper, test.look.corrected(2 * test.tails.upper) / 2),
        interval=across_interval(differences, test.tails, test.look.level),
        method="exact" if test.tails.exact else "sampled",
        more_cases=more_cases(differences, candidates=test.candidates) if unsettled else None,
    )


def _case_result(case: str, agents: Sequence[str], attempts: Sequence[Attempt]) -> CaseResult:
    in_order = sorted(attempts, key=lambda attempt: attempt.repeat)
    return CaseResult(
        case=case,
        template=next((attempt.template for attempt in attempts if attempt.template), None),
        fault_classes=sorted({name for attempt in attempts for name in attempt.fault_classes}),
        agents=[_score(agent, [a for a in in_order if a.agent == agent]) for agent in agents],
    )


def _score(agent: str, attempts: list[Attempt]) -> CaseScore:
    return CaseScore(
        agent=agent,
        passed=sum(attempt.passed is True for attempt in attempts),
        judged=sum(attempt.passed is not None for attempt in attempts),
        planned=len(attempts),
        attempts=attempts,
    )


def _tallies(cases: Sequence[CaseResult], column: int) -> dict[str, Tally]:
    scores = ((case.case, case.agents[column]) for case in cases)
    return {case: Tally(score.passed, score.judged) for case, score in scores if score.judged}


def _summary(
    name: str, attempts: Sequence[Attempt], tallies: Sequence[Tally], look: Look
) -> AgentSummary:
    judged = [attempt for attempt in attempts if attempt.passed is not None]
    passed = sum(tally.passed for tally in tallies)
    seconds = sorted(attempt.seconds for attempt in judged if attempt.seconds is not None)
    watched = [attempt.violations for attempt in judged if attempt.violations is not None]
    kinds = Counter(sorted(kind for violations in watched for kind in violations))
    cost = _cost(attempts)
    extraction_costs = [attempt.extraction_cost_usd for attempt in attempts if attempt.extracted]
    return AgentSummary(
        extracted=len(extraction_costs),
        extraction_cost_usd=total_cost(extraction_costs) if extraction_costs else None,
        name=name,
        passed=passed,
        failed=len(judged) - passed,
        unjudged=len(attempts) - len(judged),
        pass_rate=float(pass_rate(tallies)) if tallies else None,
        pass_rate_interval=pass_rate_interval(tallies, look.level) if tallies else None,
        pass_k={str(k): chance for k, chance in pass_k(tallies).items()} if tallies else {},
        violations=kinds.total() if watched else None,
        violations_by_kind=kinds if watched else None,
        abstentions=_count(attempt.abstained for attempt in judged),
        limit_stops=_count(attempt.hit_limit for attempt in judged),
        median_seconds=median(seconds) if seconds else None,
        p95_seconds=seconds[math.ceil(len(seconds) * 95 / 100) - 1] if seconds else None,
        cost_usd=cost,
        cost_per_pass_usd=cost / passed if cost is not None and passed else None,
    )


def total_cost(costs: Sequence[float | None]) -> float | None:
    """Sum costs. The total is unknown if any of them is."""
    return None if None in costs else sum(cost or 0 for cost in costs)


def _count(flags: Iterable[bool | None]) -> int | None:
    known = [flag for flag in flags if flag is not None]
    return sum(known) if known else None


def _cost(attempts: Sequence[Attempt]) -> float | None:
    """Sum the attempts' costs. One that has not started costs nothing, and is not unknown."""
    known = [attempt.cost_usd for attempt in attempts if attempt.cost_usd is not None]
    unknown = any(a.cost_usd is None and (a.run_id or a.passed is not None) for a in attempts)
    return math.fsum(known) if known and not unknown else None


def _where_it_fired(kind: str, case: CaseResult) -> list[CaseScore]:
    """Score a case without the runs that never met its planned fault of this kind."""

    def met_it(attempt: Attempt) -> bool:
        return all(fault.kind != kind for fault in attempt.unfired_faults)

    return [_score(score.agent, list(filter(met_it, score.attempts))) for score in case.agents]


def _groups(scores_by_name: Iterable[tuple[str, list[CaseScore]]]) -> list[Group]:
    members: dict[str, list[list[CaseScore]]] = defaultdict(list)
    for name, scores in scores_by_name:
        members[name].append(scores)
    return [
        Group(name=name, cases=len(rows), agents=[_total(c) for c in zip(*rows, strict=True)])
        for name, rows in sorted(members.items())
    ]


def _total(scores: Sequence[Score]) -> Score:
    return Score(
        agent=scores[0].agent,
        passed=sum(score.passed for score in scores),
        judged=sum(score.judged for score in scores),
        planned=sum(score.planned for score in scores),
    )
