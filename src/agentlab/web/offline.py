"""A page as one file to send to someone: no script, no server, and nothing to fetch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from markupsafe import Markup

from agentlab.core.settings import bundled
from agentlab.core.trace import Trace
from agentlab.experiments.gate import Gate
from agentlab.experiments.report import ExperimentReport
from agentlab.experiments.results import Analysis
from agentlab.exploration.report import ExplorationReport
from agentlab.store.lab import Lab
from agentlab.web.experiment.view import analysis_values, experiment_values
from agentlab.web.exploration.view import exploration_values
from agentlab.web.rendering import render
from agentlab.web.run.selection import Selection
from agentlab.web.run.view import view_run

# Text cannot match this: its quotation marks are escaped.
_TO_THE_SERVER = re.compile(r' href="(?!#)[^"]*"')


@dataclass(frozen=True)
class _FullSelection(Selection):
    """The selection of an offline page: every step is open, and links jump within the page."""

    places: dict[str, str] = field(default_factory=dict)

    def revealing(self, trace: Trace) -> Self:
        places: dict[str, str] = {}
        for seq, receipt in trace.receipts.items():
            for position, record in enumerate(receipt.records, start=1):
                places.setdefault(record["id"], f"#record-{seq}-{position}")
        shown = {seq: len(receipt.records) for seq, receipt in trace.receipts.items()}
        return type(self)(self.path, shown=shown, places=places)

    def stretch(self, steps: int) -> range:
        return range(steps)

    def to_record(self, record_id: str, *, step: int = 0, full: bool = False) -> str:
        return "" if full else self.places.get(record_id, "")

    def to_step(self, seq: int, seqs: Sequence[int]) -> str:
        return f"#step-{seq}"

    def toggling(self, seq: int) -> str:
        return f"#step-{seq}"


def run_html(lab: Lab, run_id: str) -> str:
    view = view_run(lab, run_id, _FullSelection(f"/runs/{run_id}"))
    return _file("run/page.html", {"view": view, "run": view.run, "selection": view.selection})


def experiment_html(lab: Lab, report: ExperimentReport, gate: Gate | None) -> str:
    return _file("experiment/page.html", experiment_values(lab, report) | {"gate": gate})


def exploration_html(report: ExplorationReport) -> str:
    return _file("exploration/page.html", exploration_values(report))


def analysis_html(analysis: Analysis, gate: Gate | None, title: str) -> str:
    return _file("experiment/page.html", analysis_values(analysis, title) | {"gate": gate})


def _file(template: str, values: dict[str, Any]) -> str:
    stylesheet = Markup((bundled("static") / "lab.css").read_text(encoding="utf-8"))
    html = render(template, **values | {"can_launch": False, "stylesheet": stylesheet})
    return _TO_THE_SERVER.sub("", html)
