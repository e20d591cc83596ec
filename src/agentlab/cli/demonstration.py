"""The demo: one real outage, and a careful and a careless agent on its recording."""

import asyncio
import functools
from collections.abc import Sequence

from agentlab.agents.catalogue import find_agent, program
from agentlab.captures.recording.recorder import record
from agentlab.cli.following import perform
from agentlab.cli.reports import title_line, verdict_line
from agentlab.cli.signals import in_thread
from agentlab.cli.terminal import Line, command, say
from agentlab.contracts.agents import Agent
from agentlab.contracts.cases import Case
from agentlab.contracts.errors import Exit, HarnessFault
from agentlab.runs.investigate import admit_investigation, check_runnable
from agentlab.runs.jobs import Job
from agentlab.runs.lab import Lab
from agentlab.runs.report import RunReport, report
from agentlab.worlds.recording.world import case_for_capture


def cast(model: str | None, base_url: str | None) -> list[Agent]:
    """Checked first, so that a missing key does not cost a recording."""
    agents = [program("reference"), program("hasty")]
    if model or base_url:
        agents.append(find_agent("investigator", model=model, base_url=base_url))
        check_runnable(agents[-1])
    return agents


async def demonstrate(
    lab: Lab, agents: Sequence[Agent], stop: asyncio.Event
) -> tuple[str, list[RunReport]]:
    say(
        [
            (
                "Recording a real outage: Daily, a small feed API, is about to lose its database",
                "bold",
            )
        ]
    )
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
        say([(f"{agent.definition.name} ({agent.definition.kind}) investigates it", "bold")])
        admit = functools.partial(
            _admit, lab, case_for_capture(made.capture_id, lab.settings), agent
        )
        runs.append(report(await perform(lab, admit, stop)))
    return made.capture_id, runs


def summary_lines(capture_id: str, runs: Sequence[RunReport]) -> list[Line]:
    lines: list[Line] = [""]
    for run in runs:
        lines += [title_line(run), verdict_line(run), ""]
    if runs:
        lines.append(f"Try a model: {command(f'run --capture {capture_id} --model ollama:qwen3')}")
    return lines


def exit_code(runs: Sequence[RunReport]) -> Exit:
    """An agent that fails is part of the show. A lab that fails is not."""
    return Exit.OK if all(run.verdict in ("pass", "fail") for run in runs) else Exit.HARNESS_FAULT


def _admit(lab: Lab, case: Case, agent: Agent, worker: int) -> Job:
    return admit_investigation(lab, case, agent, worker=worker)
