"""Run the demo's two parts, and tell what they showed."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agentlab.cli.demo.outage import investigate_an_outage
from agentlab.cli.demo.refund import AFTER, BEFORE, find_and_mend
from agentlab.cli.run_output import title_line, verdict_line
from agentlab.core.agents import Agent
from agentlab.core.errors import Exit
from agentlab.core.models import Json
from agentlab.experiments import wording
from agentlab.experiments.report import ExperimentReport
from agentlab.exploration.report import ExplorationReport
from agentlab.reports.run import RunReport
from agentlab.store.lab import Lab
from agentlab.terminal.exploration import finding_lines
from agentlab.terminal.output import Line, command


@dataclass(frozen=True)
class Demonstration:
    """The demo's results. The later ones are missing if it was stopped."""

    exploration: ExplorationReport
    comparison: ExperimentReport | None
    capture_id: str | None = None
    runs: list[RunReport] = field(default_factory=list)

    @property
    def document(self) -> Json:
        return {
            "explorationId": self.exploration.id,
            "findings": self.exploration.findings,
            "experimentId": self.comparison.id if self.comparison else None,
            "comparisons": self.comparison.comparisons if self.comparison else [],
            "captureId": self.capture_id,
            "runs": [
                {"id": run.id, "agent": run.agent.name, "verdict": run.verdict} for run in self.runs
            ],
        }

    @property
    def exit_code(self) -> Exit:
        """Return a fault only if the lab failed. An agent's failure is part of the demo."""
        judged = all(run.verdict in ("pass", "fail") for run in self.runs)
        whole = self.exploration.findings and self.comparison and self.comparison.complete
        return Exit.OK if judged and whole else Exit.HARNESS_FAULT

    def lines(self) -> Iterator[Line]:
        yield from ("", [("1. A support agent, unchanged. Its model is a script.", "bold")])
        yield from (self.exploration.headline, "")
        for finding in self.exploration.findings:
            yield from finding_lines(finding)
        if self.comparison:
            yield "These lines mend it:"
            yield [(f"-{BEFORE}", "red")]
            yield from ([(f"+{line}", "green")] for line in AFTER.splitlines())
            yield from map(wording.headline, self.comparison.comparisons)
        if self.runs:
            yield from ("", [("2. A real outage, and who saw how it ended.", "bold")])
        for run in self.runs:
            yield from (title_line(run), verdict_line(run))
        yield from ("", f"Next, in your own agent's folder: {command('init')}")


async def demonstrate(lab: Lab, agents: Sequence[Agent], stop: asyncio.Event) -> Demonstration:
    first = await find_and_mend(lab, stop)
    if stop.is_set():
        return Demonstration(*first)
    return Demonstration(*first, *await investigate_an_outage(lab, agents, stop))
