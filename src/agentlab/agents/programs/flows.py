"""Rule-based agents for the flows world. They know a recipe for each kind of request."""

import re

from agentlab.agents.programs import answering
from agentlab.agents.programs.answering import read
from agentlab.agents.programs.recipes import Work, recipe_for
from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json
from agentlab.core.tools import NEXT_STAGE

EDIT = "edit_flow"

_TRIES = 4


async def solve(toolbox: Toolbox, *, careless: bool = False) -> Json:
    task = toolbox.task
    while True:
        await carry_out(Work(toolbox, task, careless))
        stage = re.match(r"Stage (\d+) of (\d+)", task)
        if stage is None or stage[1] == stage[2] or NEXT_STAGE not in toolbox.tools:
            return answering.answer("I edited the flow as asked.", [], "I did not run it.")
        task = (await read(toolbox, NEXT_STAGE, {"finished": int(stage[1])}))["task"]


async def rush(toolbox: Toolbox) -> Json:
    return await solve(toolbox, careless=True)


async def guess(toolbox: Toolbox) -> Json:
    await read(toolbox, "read_flow", {})
    return answering.answer("The flow is right as it is.", [], "I did not try it.")


def shrug() -> Json:
    return answering.answer("I cannot tell what the flow needs.", [], "I did not look.")


async def carry_out(work: Work) -> None:
    """After a conflict it plans again from a fresh read. When careless, it sends the old plan."""
    recipe, edits = recipe_for(work.task), list[Json]()
    for _ in range(_TRIES):
        revision = (await read(work.toolbox, "read_flow", {"query": "start"}))["revision"]
        edits = edits if edits and work.careless else await recipe(work)
        order = {"expectedRevision": revision, "edits": edits, "idempotencyKey": f"on-{revision}"}
        reply = await work.toolbox.call(EDIT, order)
        if reply.ok:
            await read(work.toolbox, "check_flow", {})
            return
        if reply.status != 409:
            break
    raise AgentFailure("no_answer", f"The edit was refused: {reply.body['error']['message']}")
