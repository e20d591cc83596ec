"""Load the model replies that a run of an exploration may replay, and save those that it got."""

from sqlalchemy import Connection

from agentlab.core.agents import Agent
from agentlab.core.probes import Probe
from agentlab.gateway.transactions import redactor_of
from agentlab.llm.replay import Tape
from agentlab.runner.lifecycle import Started
from agentlab.store.lab import Lab
from agentlab.store.saved_run import load_run
from agentlab.store.trials import RunShelf

_FILE = "model-replies.json"


def load_tape(lab: Lab, probe: Probe) -> Tape | None:
    """Make a probe's tape. A run that confirms a finding has none: it is a fresh sample."""
    if probe.purpose == "confirm":
        return None
    return Tape(load_run(lab, probe.replays).files.get(_FILE) if probe.replays else None)


def save_tape(started: Started, agent: Agent, tape: Tape, connection: Connection) -> None:
    if content := tape.recorded(redactor_of(agent.definition.env, started.snapshot.case)):
        RunShelf(connection, started.run.id).attach(_FILE, content)
