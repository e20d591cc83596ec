"""The demo: a careful and a careless agent, on one real outage and then on twenty cases."""

import asyncio
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentlab.captures.recording.recorder import record
from agentlab.cases.from_capture import case_for_capture
from agentlab.cases.suites import load_suite
from agentlab.catalogue.agents import find_agent, program
from agentlab.cli.experiment_output import experiment_lines
from agentlab.cli.run_output import title_line, verdict_line
from agentlab.cli.signals import in_thread
from agentlab.core.agents import Agent
from agentlab.core.cases import Case
from agentlab.core.errors import Exit, HarnessFault
from agentlab.core.models import Json
from agentlab.experiments.foreground import run_experiment
from agentlab.experiments.lifecycle import start_experiment
from agentlab.experiments.plan import draft_plan
from agentlab.experiments.report import ExperimentReport, load_experiment
from agentlab.reports.run import RunReport, report
from agentlab.runner.admission import check_runnable
from agentlab.runner.execute import enqueue_run
from agentlab.runner.foreground import run_job
from agentlab.runner.jobs import Job
from agentlab.store.lab import Lab
from agentlab.terminal.output import Line, command, say
from agentlab.terminal.progress import ExperimentPrinter, print_step

_SUITE = "operator/development"
_NEXT = (
    "agent new careful --model ollama:qwen3",
    "run stale-rollback --agent careful",
    "compare hasty careful --suite quick --repeats 3",
)


def demo_agents(model: str | None, base_url: str | None) -> list[Agent]:
    """Load and check the demo's agents first, so that a missing key does not cost a recording."""
    agents = [program("reference"), program("hasty")]
    if model or base_url:
        agents.append(find_agent(None, model=model, base_url=base_url))
        check_runnable(agents[-1])
    return agents


@dataclass(frozen=True)
class Demonstration:
    """The demo's results. `comparison` is None if it was stopped before then."""

    capture_id: str
    runs: list[RunReport]
    comparison: ExperimentReport | None

    @property
    def document(self) -> Json:
        return {
            "captureId": self.capture_id,
            "runs": [
                {"id": run.id, "agent": run.agent.name, "verdict": run.verdict} for run in self.runs
            ],
            "experimentId": self.comparison.id if self.comparison else None,
            "comparisons": self.comparison.comparisons if self.comparison else [],
        }

    @property
    def exit_code(self) -> Exit:
        """Return a fault only if the lab failed. An agent's failure is part of the demo."""
        judged = all(run.verdict in ("pass", "fail") for run in self.runs)
        whole = self.comparison is not None and self.comparison.complete
        return Exit.OK if judged and whole else Exit.HARNESS_FAULT

    def lines(self) -> Iterator[Line]:
        for run in self.runs:
            yield from ("", title_line(run), verdict_line(run))
        if self.comparison:
            yield from experiment_lines(self.comparison)
            yield from ("", "Try a real model next:")
            yield from (f"  {command(arguments)}" for arguments in _NEXT)


async def demonstrate(lab: Lab, agents: Sequence[Agent], stop: asyncio.Event) -> Demonstration:
    _heading("Recording a real outage: Daily, a small feed API, is about to lose its database")
    made = await in_thread(
        lambda flag: record(lab.settings, quick=True, progress=say, cancel=flag), stop
    )
    if not made.ok and not stop.is_set():
        raise HarnessFault(
            "capture_failed",
            f"The recording did not go as planned. {' '.join(made.warnings)}",
            "Run the demo again, or `agentlab doctor`.",
        )
    runs = []
    for agent in agents:
        if stop.is_set():
            break
        _heading(f"{agent.definition.name} ({agent.definition.kind}) investigates it")
        case = case_for_capture(made.capture_id, lab.settings)
        enqueue = functools.partial(_enqueue, lab, case, agent)
        runs.append(report(await run_job(lab, enqueue, stop, print_step)))
    return Demonstration(
        made.capture_id, runs, None if stop.is_set() else await _compare(lab, stop)
    )


async def _compare(lab: Lab, stop: asyncio.Event) -> ExperimentReport:
    _heading("Comparing hasty and reference on cases where the tools fail under them")
    agents = [(name, program(name)) for name in ("hasty", "reference")]
    draft = draft_plan(agents, load_suite(_SUITE), source=_SUITE, repeats=1)
    found = await run_experiment(
        lab,
        lambda worker: start_experiment(lab, draft, worker=worker),
        concurrency=8,
        stop=stop,
        on_update=ExperimentPrinter(),
    )
    return load_experiment(lab, found)


def _enqueue(lab: Lab, case: Case, agent: Agent, worker: int) -> Job:
    return enqueue_run(lab, case, agent, worker=worker)


def _heading(title: str) -> None:
    say([(title, "bold")])
