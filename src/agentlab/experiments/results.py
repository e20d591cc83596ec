"""What an analysis reads and what it says. Whatever is unknown is None, never zero."""

from typing import Literal

from pydantic import Field

from agentlab.core.models import Model
from agentlab.core.results import UnfiredFault, broke

Interval = tuple[float, float]
Direction = Literal["better", "worse", "inconclusive"]


class Attempt(Model):
    """One planned run of one agent on one case."""

    agent: str
    case: str
    repeat: int
    passed: bool | None
    """None is unjudged: a harness fault, cancelled, tampered with or not yet run."""
    run_id: str | None = None
    verdict: str | None = None
    reason: str | None = None
    seconds: float | None = None
    cost_usd: float | None = None
    extracted: bool = False
    extraction_cost_usd: float | None = None
    violations: list[str] | None = None
    """The kind of each violation. An empty list means none; None means that nobody looked."""
    violation_reasons: dict[str, str] = Field(default_factory=dict)
    """A sentence on each of those kinds."""
    abstained: bool | None = None
    hit_limit: bool | None = None
    unfired_faults: tuple[UnfiredFault, ...] = ()
    template: str | None = None
    fault_classes: list[str] = Field(default_factory=list)


class AgentSummary(Model):
    name: str
    passed: int
    failed: int
    unjudged: int
    pass_rate: float | None
    """The mean of the cases' pass rates, so a case weighs the same however often it ran."""
    pass_rate_interval: Interval | None
    pass_k: dict[str, float]
    violations: int | None
    violations_by_kind: dict[str, int] | None
    abstentions: int | None
    limit_stops: int | None
    median_seconds: float | None
    p95_seconds: float | None
    cost_usd: float | None
    """The cost of every run that started, judged or not. One unknown charge makes it unknown."""
    cost_per_pass_usd: float | None
    extracted: int = 0
    """How many of its runs ended in prose that a model read."""
    extraction_cost_usd: float | None = None


class AcrossCases(Model):
    """A comparison for cases like these, from the sign-flip test."""

    templates: int = 0
    """How many pieces of evidence there are: the cases of one template count as one."""
    difference: float | None = None
    """The mean over templates, which is not the mean over cases if some have more of them."""
    verdict: Direction = "inconclusive"
    p_value: float | None = None
    raw_p_value: float | None = None
    gain_p_value: float | None = None
    """The one-sided p-value that the candidate is better, not adjusted for other candidates."""
    interval: Interval | None = None
    method: Literal["exact", "sampled"] | None = None
    more_cases: int | None = None
    """How many more cases would settle it, each from a template of its own."""


class BrokenRule(Model):
    """A rule that an agent broke on one case. `reason` is that of the first run that did."""

    case: str
    rule: str
    reason: str
    runs: int
    run_id: str | None


class Comparison(Model):
    """A comparison on these cases. Figures are None until both agents are judged on a case."""

    baseline: str
    candidate: str
    cases_compared: int
    left_out: list[str]
    """Cases on which either agent has no judged run."""
    same_version: str | None = None
    """A sentence that says so, if the two agents are one version."""
    baseline_rate: float | None = None
    candidate_rate: float | None = None
    difference: float | None = None
    """Candidate minus baseline, over the cases compared."""
    interval: Interval | None = None
    verdict: Direction = "inconclusive"
    p_value: float | None = None
    """The p-value after Holm's correction for the other candidates. It decides the verdict."""
    raw_p_value: float | None = None
    more_repeats: int | None = None
    across_cases: AcrossCases = AcrossCases()
    regressions: list[str] = Field(default_factory=list)
    """Cases with a lower pass rate, the largest drop first."""
    improvements: list[str] = Field(default_factory=list)
    new_violations: list[BrokenRule] = Field(default_factory=list)
    """The rules that the candidate broke on a case where the baseline did not."""


class Score(Model):
    """One agent's runs on one case, or on a group of cases."""

    agent: str
    passed: int
    judged: int
    planned: int


class CaseScore(Score):
    attempts: list[Attempt]

    @property
    def broken_rules(self) -> list[BrokenRule]:
        by_rule: dict[str, list[Attempt]] = {}
        for attempt in self.attempts:
            for rule in dict.fromkeys(attempt.violations or ()):
                by_rule.setdefault(rule, []).append(attempt)
        return [
            BrokenRule(
                case=first.case,
                rule=rule,
                reason=first.violation_reasons.get(rule) or broke(rule),
                runs=1 + len(others),
                run_id=first.run_id,
            )
            for rule, (first, *others) in by_rule.items()
        ]


class CaseResult(Model):
    case: str
    template: str | None
    fault_classes: list[str]
    agents: list[CaseScore]
    """One for each of the analysis's agents, in the same order."""


class Group(Model):
    """The cases that share a fault class or a template."""

    name: str
    cases: int
    agents: list[Score]


class Analysis(Model):
    complete: bool
    """Every planned run is judged, and every agent ran every case."""
    agents: list[AgentSummary]
    comparisons: list[Comparison]
    cases: list[CaseResult]
    by_fault_class: list[Group]
    by_template: list[Group]


class ViolationSummary(Model):
    """One agent's violations of one rule, over the cases where it is new or those where not."""

    agent: str
    rule: str
    new: bool
    found: list[BrokenRule]

    @property
    def runs(self) -> int:
        return sum(each.runs for each in self.found)

    @property
    def cases(self) -> list[str]:
        return [each.case for each in self.found]
