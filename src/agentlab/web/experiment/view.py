"""What an experiment's page shows, the same on the workbench and in a file."""

from dataclasses import dataclass
from typing import Literal

from agentlab.core.errors import Tampered
from agentlab.core.models import Json
from agentlab.experiments import wording
from agentlab.experiments.analysis import violations_in
from agentlab.experiments.report import ExperimentReport
from agentlab.experiments.results import Analysis, Attempt, CaseResult
from agentlab.store.files import get_agent
from agentlab.store.lab import Lab
from agentlab.web.version_diff import PartDiff, agent_diff

Shift = Literal["regressed", "improved", ""]


@dataclass(frozen=True)
class GridRow:
    """One case's row. `pair` is the two runs most worth comparing: one seed, two verdicts."""

    case: CaseResult
    shift: Shift
    pair: tuple[str, str] | None
    telling: Attempt | None
    """The last run that went wrong and says why."""


def grid_rows(analysis: Analysis) -> list[GridRow]:
    """Order the cases: new violations, regressions, improvements, then the hardest first."""
    shifts: dict[str, Shift] = {}
    for comparison in analysis.comparisons:
        shifts |= dict.fromkeys(comparison.regressions, "regressed")
    for comparison in analysis.comparisons:
        shifts |= {case: "improved" for case in comparison.improvements if case not in shifts}
    rank = {case: position for position, case in enumerate(shifts)}
    harmed = {each.case for c in analysis.comparisons for each in c.new_violations}

    def order(case: CaseResult) -> tuple[bool, int, int]:
        failures = sum(score.judged - score.passed for score in case.agents)
        return case.case not in harmed, rank.get(case.case, len(rank)), -failures

    return [
        GridRow(case, shift := shifts.get(case.case, ""), _pair(case, shift), _telling(case))
        for case in sorted(analysis.cases, key=order)
    ]


def _telling(case: CaseResult) -> Attempt | None:
    attempts = (each for score in reversed(case.agents) for each in reversed(score.attempts))
    wrong = ("fail", "harness_fault", "tampered")
    return next((each for each in attempts if each.verdict in wrong and each.reason), None)


def _pair(case: CaseResult, shift: Shift) -> tuple[str, str] | None:
    baseline, *candidates = case.agents
    pairs = [
        (before, after)
        for candidate in candidates
        for before, after in zip(baseline.attempts, candidate.attempts, strict=False)
        if before.run_id and after.run_id and None not in (before.passed, after.passed)
    ]

    def interest(pair: tuple[Attempt, Attempt]) -> tuple[bool, bool]:
        before, after = pair
        return before.passed != after.passed, bool(after.passed) == (shift == "improved")

    best = max(pairs, key=interest, default=None)
    return best and (best[0].run_id or "", best[1].run_id or "")


def analysis_values(analysis: Analysis, title: str) -> Json:
    return {
        "title": title,
        "analysis": analysis,
        "rows": grid_rows(analysis),
        "violations": violations_in(analysis),
        "wording": wording,
        "kinds": {},
        "experiment": None,
        "diffs": {},
        "gate": None,
        "can_launch": False,
    }


def experiment_values(lab: Lab, report: ExperimentReport) -> Json:
    return analysis_values(report, report.title) | {
        "experiment": report,
        "kinds": {agent.label: agent.kind for agent in report.versions},
        "diffs": _diffs(lab, report),
    }


def _diffs(lab: Lab, report: ExperimentReport) -> dict[str, list[PartDiff]]:
    """Diff the baseline against each candidate, by that candidate's label."""
    try:
        with lab.database.reading() as connection:
            baseline, *candidates = (get_agent(connection, each.sha256) for each in report.versions)
    except Tampered:
        return {}
    labels = [each.label for each in report.versions[1:]]
    return {
        label: agent_diff(baseline, agent) for label, agent in zip(labels, candidates, strict=True)
    }
