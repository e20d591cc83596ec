"""Whether a run's page can offer to capture a repair."""

from pathlib import Path

from agentlab.agents.catalogue import find_agent
from agentlab.contracts.errors import LabError
from agentlab.repairs.target import Target
from agentlab.runs.lab import Lab
from agentlab.runs.saved import SavedRun
from agentlab.store.files import recall_agent


def repairable_file(lab: Lab, run: SavedRun) -> str | None:
    """The name of the file that a repair would target, if the agent failed and still has one."""
    if run.verdict != "fail" or run.integrity.status != "verified":
        return None
    try:
        with lab.database.reading() as connection:
            origin = recall_agent(connection, run.header.agent_sha256).origin
        if origin is None:
            return None
        agent = find_agent(str(Path(origin.folder, origin.file)))
        same = agent.definition.name == run.header.agent_name
        return Target.locate(agent, None).shown if same else None
    except LabError:
        return None
