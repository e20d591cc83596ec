"""What rule-based agents share: reading a tool, building an answer and following a script."""

from collections.abc import Iterable

from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json
from agentlab.core.scripts import Read, Script


async def read(toolbox: Toolbox, name: str, arguments: Json) -> Json:
    """Return the reply to a call that the agent cannot do without. Give up if it fails."""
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


SCRIPTED = "scripted"
SCRIPT_FILE = "script.json"

_TRIES = 10
"""The attempts at one call, since a case may plan faults."""


async def follow(script: Script, toolbox: Toolbox) -> Json:
    received: set[str] = set()
    for read in script.reads:
        cursor: Json = {}
        while read.until not in received:
            page = await _page(toolbox, read, cursor)
            received |= {each["id"] for each in page.get("logs") or page.get("observations") or ()}
            if read.until is None or page.get("nextCursor") is None:
                break
            cursor = {"cursor": page["nextCursor"]}
    return script.answer


async def _page(toolbox: Toolbox, read: Read, cursor: Json) -> Json:
    for _ in range(_TRIES):
        if (reply := await toolbox.call(read.tool, read.arguments | cursor)).ok:
            return reply.body
    raise AgentFailure("no_answer", f"The agent gave up when {read.tool} gave {reply.status}.")
