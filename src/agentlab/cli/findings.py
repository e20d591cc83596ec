"""An analysis as lines for a person. The answer comes last, where the eye lands."""

from collections.abc import Iterator, Sequence

from agentlab.cli.terminal import Line, Styled, columns, heading
from agentlab.contracts.phrases import counted, listed
from agentlab.experiments import wording
from agentlab.experiments.plan import PlannedAgent
from agentlab.experiments.progress import Progress
from agentlab.experiments.results import AgentSummary, Analysis
from agentlab.runs.narration import dollars, duration

_COLOURS = {"better": "bold green", "worse": "bold red", "inconclusive": "bold"}
_MOST_LISTED = 8


def analysis_lines(analysis: Analysis, versions: Sequence[PlannedAgent] = ()) -> Iterator[Line]:
    rule_based = {agent.label for agent in versions if agent.kind == "rule-based"}
    top = max(map(int, analysis.agents[0].pass_k), default=1)
    header = heading(
        "AGENT", "PASSED", "RATE", "95% INTERVAL", f"PASS^{top}", "VIOLATIONS", "ABSTAINED",
        "AT A LIMIT", "MEDIAN", "COST", "PER PASS",
    )  # fmt: skip
    rows = [_row(agent, agent.name in rule_based, top) for agent in analysis.agents]
    filled = [at for at in range(len(header)) if any(row[at] for row in rows)]
    yield from columns([[row[at] for at in filled] for row in (header, *rows)])
    for agent in analysis.agents:
        if agent.extracted:
            yield (
                f"{agent.name} ended {counted(agent.extracted, 'run')} in prose. Extraction cost "
                f"{dollars(agent.extraction_cost_usd)}, which is kept apart."
            )
    if not analysis.comparisons:
        yield from _failures(analysis)
    for comparison in analysis.comparisons:
        yield ""
        for label, cases in (
            ("Regressed", comparison.regressions),
            ("Improved", comparison.improvements),
        ):
            if cases:
                yield f"{label}: {listed(cases, most=_MOST_LISTED)}"
        yield [(wording.headline(comparison), _COLOURS[comparison.verdict])]
        yield from wording.details(comparison)


def progress_line(progress: Progress) -> str:
    parts = [f"{progress.judged:,} of {progress.planned:,} runs judged"]
    if progress.stalled:
        parts.append("waiting for a worker (start one with agentlab-worker)")
    elif progress.seconds_left is not None:
        parts.append(f"about {duration(round(progress.seconds_left))} left")
    return ", ".join([*parts, f"spent {progress.spent}"])


def _row(agent: AgentSummary, rule_based: bool, top: int) -> list[str | Styled]:
    """A cell is empty where its source does not measure that."""
    judged, timed = agent.passed + agent.failed, agent.median_seconds is not None
    counts = (agent.violations, agent.abstentions, agent.limit_stops)
    return [
        f"{agent.name} (rule-based)" if rule_based else agent.name,
        f"{agent.passed}/{judged}" + (f" (+{agent.unjudged} unjudged)" if agent.unjudged else ""),
        wording.percent(agent.pass_rate),
        wording.percent_range(agent.pass_rate_interval),
        wording.percent(agent.pass_k.get(str(top))) if top > 1 else "",
        *("" if count is None else str(count) for count in counts),
        duration(agent.median_seconds),
        dollars(agent.cost_usd) if timed else "",
        dollars(agent.cost_per_pass_usd) if timed and agent.passed else "",
    ]


def _failures(analysis: Analysis) -> Iterator[Line]:
    rows = [
        [case.case, f"{score.passed}/{score.judged}", (first.run_id or "")[:8], first.reason or ""]
        for case in analysis.cases
        for score in case.agents
        for first in [each for each in score.attempts if each.passed is False][:1]
    ]
    if rows:
        yield ""
        yield from columns([heading("FAILING CASE", "PASSED", "RUN", "WHY"), *rows])
