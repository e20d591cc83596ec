"""Each candidate against the baseline, with one error rate kept over all of them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from statistics import mean
from typing import NamedTuple

from agentlab.experiments.results import AcrossCases, Comparison, Direction
from agentlab.experiments.statistics.rates import Tally, pass_rate
from agentlab.experiments.statistics.sign_flip import across_interval, more_cases, sign_flip_test
from agentlab.experiments.statistics.significance import ALPHA, Tails, holm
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

    def verdict(self, difference: float) -> Direction:
        # With uneven repeats the stratified test leans on the cases that ran most, and can point
        # away from the plain mean. That settles nothing.
        if self.adjusted > ALPHA or difference * (self.tails.lower - self.tails.upper) <= 0:
            return "inconclusive"
        return "better" if difference > 0 else "worse"


def compare(
    agents: Sequence[str],
    templates: Mapping[str, str | None],
    tallies: Mapping[str, Mapping[str, Tally]],
) -> list[Comparison]:
    """`templates` gives each case's. `tallies` holds what is judged, by agent and then by case."""
    shared = [_shared(tallies[agents[0]], tallies[candidate]) for candidate in agents[1:]]
    here = _corrected([stratified_test(list(pairs.values())) for pairs in shared])
    across = _corrected([sign_flip_test(_by_template(pairs, templates)) for pairs in shared])
    return [
        _comparison(agents[0], candidate, templates, shared[index], here[index], across[index])
        for index, candidate in enumerate(agents[1:])
    ]


def _shared(baseline: Mapping[str, Tally], candidate: Mapping[str, Tally]) -> dict[str, Pair]:
    return {case: Pair(baseline[case], candidate[case]) for case in baseline if case in candidate}


def _by_template(shared: Mapping[str, Pair], templates: Mapping[str, str | None]) -> list[Fraction]:
    """Each template's mean difference. Its cases move together, so they count once."""
    differences: dict[str, list[Fraction]] = defaultdict(list)
    for case, pair in shared.items():
        differences[templates[case] or case].append(pair.difference)
    return [mean(each) for each in differences.values()]


def _corrected(family: Sequence[Tails]) -> list[_Test]:
    adjusted = holm([tails.p_value for tails in family])
    return [_Test(tails, p, len(family)) for tails, p in zip(family, adjusted, strict=True)]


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
        interval=difference_interval(pairs, here.tails),
        verdict=verdict,
        p_value=here.adjusted,
        raw_p_value=here.tails.p_value,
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
        raw_p_value=test.tails.p_value,
        gain_p_value=test.tails.upper,
        interval=across_interval(differences, test.tails),
        method="exact" if test.tails.exact else "sampled",
        more_cases=more_cases(differences, candidates=test.candidates) if unsettled else None,
    )
