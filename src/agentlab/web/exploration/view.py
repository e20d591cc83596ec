"""Lay an exploration out for its page: a grid of calls against faults for each kind of task."""

from dataclasses import dataclass, field

from agentlab.core.models import Json
from agentlab.exploration.documents import STATE_WORDS
from agentlab.exploration.injections import INJECTIONS
from agentlab.exploration.report import ExplorationReport, TaskGroup, Tried


@dataclass
class Row:
    call: str
    after: str
    cells: dict[str, list[Tried]] = field(default_factory=dict)
    """By the fault's name: the run with it once, and then any with it for good."""


@dataclass(frozen=True)
class Grid:
    group: TaskGroup
    columns: list[str]
    rows: list[Row]


def exploration_values(report: ExplorationReport) -> Json:
    grids = [_grid(report, group) for group in report.groups]
    return {"report": report, "grids": grids, "STATE_WORDS": STATE_WORDS}


def _grid(report: ExplorationReport, group: TaskGroup) -> Grid:
    rows: dict[tuple[str, str], Row] = {}
    for each in report.tried:
        if each.case == group.cases[0]:
            row = rows.setdefault((each.after, each.call), Row(each.call, each.after))
            row.cells.setdefault(each.fault, []).append(each)
    used = {name for row in rows.values() for name in row.cells}
    return Grid(group, [each.name for each in INJECTIONS if each.name in used], list(rows.values()))
