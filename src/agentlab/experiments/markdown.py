"""An analysis as a pull request comment. Names and reasons stay text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from agentlab.core.phrases import listed
from agentlab.experiments import wording
from agentlab.experiments.analysis import violations_in
from agentlab.experiments.gate import Gate
from agentlab.experiments.results import AgentSummary, Analysis, CaseScore, Comparison, Group, Score

# GitHub refuses a comment of more than 65,536 characters.
MOST_ROWS = 20
_LONGEST_CELL = 200

_MARKUP = re.compile(r"[\\`*_\[\]<>|~&$#]|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# Mentions, references, emoji and bare addresses are found after backslashes are removed, so an
# invisible word joiner has to break them.
_AUTOMATIC = re.compile(r"[@#:](?=\S)|\bwww(?=\.)|\bgh(?=-\d)", re.IGNORECASE)


def markdown(
    analysis: Analysis, gate: Gate | None, *, title: str, notes: Sequence[str] = ()
) -> str:
    blocks = [f"## {escaped(title)}"]
    if gate is not None:
        blocks.append(f"**Gate {'passed' if gate.passed else 'failed'}.** {escaped(gate.reason)}")
    elif missing := wording.incomplete(analysis):
        blocks.append(f"**{escaped(missing)}**")
    for comparison in analysis.comparisons:
        blocks.append(f"**{escaped(wording.headline(comparison))}**")
        blocks += map(escaped, wording.details(comparison))
    blocks.append(_agents(analysis.agents))
    blocks += map(escaped, notes)
    blocks += _violations(analysis)
    for column, comparison in enumerate(analysis.comparisons, start=1):
        blocks += _changes(analysis, comparison, column)
    if len(analysis.agents) == 1:
        blocks += _failures(analysis)
    blocks += _groups("fault class", analysis.by_fault_class)
    blocks += _groups("template", analysis.by_template)
    return "\n\n".join(blocks) + "\n"


def _agents(agents: Sequence[AgentSummary]) -> str:
    """Build the table of agents. A measure that is unknown for every agent gets no row."""
    k = str(min((len(agent.pass_k) for agent in agents), default=0))
    measures: dict[str, Callable[[AgentSummary], str]] = {
        "Passed": lambda a: f"{a.passed:,} of {a.passed + a.failed:,}",
        "Unjudged": lambda a: _number(a.unjudged),
        "Pass rate": lambda a: wording.percent(a.pass_rate),
        "95% interval": lambda a: wording.percent_range(a.pass_rate_interval),
        f"pass^{k}": lambda a: wording.percent(a.pass_k.get(k)),
        "Violations": lambda a: _number(a.violations),
        "Abstentions": lambda a: _number(a.abstentions),
        "Stops at a limit": lambda a: _number(a.limit_stops),
        "Median time": lambda a: _seconds(a.median_seconds),
        "Cost": lambda a: wording.dollars(a.cost_usd),
        "Cost per pass": lambda a: wording.dollars(a.cost_per_pass_usd),
    }
    rows = [[name, *map(measure, agents)] for name, measure in measures.items()]
    known = [row for row in rows if set(row[1:]) != {wording.UNKNOWN}]
    return table(["", *(agent.name for agent in agents)], known)


def _violations(analysis: Analysis) -> Iterator[str]:
    rows = [
        [v.agent, v.rule + " (new)" * v.new, f"{v.runs:,}", listed(v.cases), v.found[0].reason]
        for v in violations_in(analysis)
    ]
    if rows:
        header = ["Agent", "Rule", "Runs", "Cases", "First violation"]
        yield from section("Violations", header, rows, opened=True)


def _changes(analysis: Analysis, comparison: Comparison, column: int) -> Iterator[str]:
    scores = {case.case: (case.agents[0], case.agents[column]) for case in analysis.cases}
    header = ["Case", comparison.baseline, comparison.candidate]
    if cases := comparison.regressions:
        rows = [[case, *map(_score, scores[case]), _why(scores[case][1])] for case in cases]
        yield from section("Cases that regressed", [*header, "First failure"], rows, opened=True)
    if cases := comparison.improvements:
        rows = [[case, *map(_score, scores[case])] for case in cases]
        yield from section("Cases that improved", header, rows)


def _failures(analysis: Analysis) -> Iterator[str]:
    scores = ((case.case, case.agents[0]) for case in analysis.cases)
    if rows := [[case, _score(s), _why(s)] for case, s in scores if s.passed < s.judged]:
        header = ["Case", "Passed", "First failure"]
        yield from section("Cases that failed", header, rows, opened=True)


def _groups(kind: str, groups: Sequence[Group]) -> Iterator[str]:
    if groups:
        header = [kind.capitalize(), *(score.agent for score in groups[0].agents)]
        yield from section(f"By {kind}", header, [[g.name, *map(_score, g.agents)] for g in groups])


def section(
    summary: str, header: Sequence[str], rows: Sequence[Sequence[str]], *, opened: bool = False
) -> Iterator[str]:
    yield f"<details{' open' if opened else ''}><summary>{summary} ({len(rows):,})</summary>"
    yield table(header, rows[:MOST_ROWS])
    if len(rows) > MOST_ROWS:
        yield f"And {len(rows) - MOST_ROWS:,} more, which `--json` lists."
    yield "</details>"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [map(_cell, header), ["---"] * len(header), *(map(_cell, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _score(score: Score) -> str:
    return f"{score.passed:,}/{score.judged:,}"


def _why(score: CaseScore) -> str:
    return next((a.reason for a in score.attempts if a.passed is False and a.reason), "")


def _number(count: int | None) -> str:
    return wording.UNKNOWN if count is None else f"{count:,}"


def _seconds(seconds: float | None) -> str:
    return wording.UNKNOWN if seconds is None else f"{seconds:,.1f} s"


def _cell(text: str) -> str:
    return escaped(text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 1]}…")


def escaped(text: str) -> str:
    inert = _AUTOMATIC.sub("\\g<0>\u2060", wording.printable(" ".join(text.split())))
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", inert))
