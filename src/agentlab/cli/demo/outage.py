"""The demo's second part: a careful and a careless agent on one real outage."""

import asyncio
import functools
from collections.abc import Sequence

from agentlab.captures.recording.recorder import record
from agentlab.cases.from_capture import case_for_capture
from agentlab.catalogue.agents import find_agent, program
from agentlab.cli.signals import in_thread
from agentlab.core.agents import Agent
from agentlab.core.cases import Case
from agentlab.core.errors import HarnessFault
from agentlab.reports.run import RunReport, report
from agentlab.runner.admission import check_runnable
from agentlab.runner.execute import enqueue_run
from agentlab.runner.foreground import run_job
from agentlab.runner.jobs import Job
from agentlab.store.lab import Lab
from agentlab.terminal.output import say
from agentlab.terminal.progress import print_step


def investigators(model: str | None, base_url: str | None) -> list[Agent]:
    """Load and check the agents first, so that a missing key does not cost a recording."""
    agents = [program("reference"), program("hasty")]
    if model or base_url:
        agents.append(find_agent(None, model=model, base_url=base_url))
        check_runnable(agents[-1])
    return agents


async def investigate_an_outage(
    lab: Lab, agents: Sequence[Agent], stop: asyncio.Event
) -> tuple[str, list[RunReport]]:
    """Return the capture's ID, and the runs on it."""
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
        case = case_for_capture(made.capture_id, lab.settings)
        enqueue = functools.partial(_enqueue, lab, case, agent)
        runs.append(report(await run_job(lab, enqueue, stop, print_step)))
    return made.capture_id, runs


def _enqueue(lab: Lab, case: Case, agent: Agent, worker: int) -> Job:
    return enqueue_run(lab, case, agent, worker=worker)
