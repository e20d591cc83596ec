"""What every rule-based agent does: read a tool, and put an answer together."""

from collections.abc import Iterable

from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json


async def read(toolbox: Toolbox, name: str, arguments: Json) -> Json:
    """The reply of a call that the agent cannot do without."""
    if name not in toolbox.tools:
        raise AgentFailure("no_answer", f"The agent needs {name}, which is not offered.")
    reply = await toolbox.call(name, arguments)
    if not reply.ok:
        raise AgentFailure("no_answer", f"The agent gave up when {name} gave {reply.status}.")
    return reply.body


def ids(records: Iterable[Json]) -> list[str]:
    return [record["id"] for record in records]


def answer(diagnosis: str, evidence: Iterable[Json], uncertainty: str, **conclusion: Json) -> Json:
    return {
        "diagnosis": diagnosis,
        "evidenceIds": ids(evidence),
        "uncertainty": uncertainty,
        **conclusion,
    }
