"""From attempts, however few are judged yet, to everything that reports and pages show."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from agentlab.experiments.comparisons import compare
from agentlab.experiments.results import (
    AgentSummary,
    Analysis,
    Attempt,
    CaseResult,
    CaseScore,
    Group,
    Score,
)
from agentlab.experiments.statistics.rates import Tally, pass_k, pass_rate, pass_rate_interval


def analyse(agents: Sequence[str], attempts: Sequence[Attempt]) -> Analysis:
    """The first agent is the baseline. Cases keep the order in which they first appear."""
    by_agent: dict[str, list[Attempt]] = {agent: [] for agent in agents}
    by_case: dict[str, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        by_agent[attempt.agent].append(attempt)
        by_case[attempt.case].append(attempt)
    cases = [_case_result(case, agents, its) for case, its in by_case.items()]
    tallies = tallies_of(agents, cases)
    scores = [score for case in cases for score in case.agents]
    return Analysis(
        complete=bool(scores) and all(0 < score.judged == score.planned for score in scores),
        agents=[_summary(name, by_agent[name], list(tallies[name].values())) for name in agents],
        comparisons=compare(agents, {case.case: case.template for case in cases}, tallies),
        cases=cases,
        by_fault_class=_groups(cases, lambda case: case.fault_classes),
        by_template=_groups(cases, lambda case: [case.template] if case.template else []),
    )


def tallies_of(agents: Sequence[str], cases: Sequence[CaseResult]) -> dict[str, dict[str, Tally]]:
    """What has been judged, by agent and then by case."""
    return {agent: _tallies(cases, column) for column, agent in enumerate(agents)}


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


def _summary(name: str, attempts: Sequence[Attempt], tallies: Sequence[Tally]) -> AgentSummary:
    judged = [attempt for attempt in attempts if attempt.passed is not None]
    passed = sum(tally.passed for tally in tallies)
    seconds = sorted(attempt.seconds for attempt in judged if attempt.seconds is not None)
    watched = [attempt.violations for attempt in judged if attempt.violations is not None]
    kinds = Counter(sorted(kind for violations in watched for kind in violations))
    cost = _cost(attempts)
    readings = [attempt.extraction_cost_usd for attempt in attempts if attempt.extracted]
    return AgentSummary(
        extracted=len(readings),
        extraction_cost_usd=total_cost(readings) if readings else None,
        name=name,
        passed=passed,
        failed=len(judged) - passed,
        unjudged=len(attempts) - len(judged),
        pass_rate=float(pass_rate(tallies)) if tallies else None,
        pass_rate_interval=pass_rate_interval(tallies) if tallies else None,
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
    """Unknown if any of them is."""
    return None if None in costs else sum(cost or 0 for cost in costs)


def _count(flags: Iterable[bool | None]) -> int | None:
    known = [flag for flag in flags if flag is not None]
    return sum(known) if known else None


def _cost(attempts: Sequence[Attempt]) -> float | None:
    """An attempt that has not started has no charge yet, which is not an unknown one."""
    known = [attempt.cost_usd for attempt in attempts if attempt.cost_usd is not None]
    unknown = any(a.cost_usd is None and (a.run_id or a.passed is not None) for a in attempts)
    return math.fsum(known) if known and not unknown else None


def _groups(cases: Sequence[CaseResult], names: Callable[[CaseResult], list[str]]) -> list[Group]:
    members: dict[str, list[list[CaseScore]]] = defaultdict(list)
    for case in cases:
        for name in names(case):
            members[name].append(case.agents)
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
