"""List a trial's tools: those that its case names, `next_stage` and `submit_answer`."""

import functools
from dataclasses import dataclass

from pydantic import Field

from agentlab.core.answers import Answer
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.replies import TOOLS_PREFIX
from agentlab.core.stages import at_stage
from agentlab.core.tools import NEXT_STAGE, SUBMIT_ANSWER, Briefing, Tool, ToolListing, WholeNumber
from agentlab.core.worlds import Trial
from agentlab.gateway.schemas import input_schema, sketch
from agentlab.worlds.abilities import answer_shape
from agentlab.worlds.registry import world_of

SUBMIT_ROUTE = "/submit-answer"


class Accepted(Model):
    accepted: bool = True


class StageDone(Model):
    finished: WholeNumber = Field(description="The number of the stage that is done.")


class StageTask(Model):
    stage: int
    task: str


@dataclass(frozen=True)
class TrialTools:
    task: str
    tools: list[Tool]

    def at(self, route: str) -> Tool | None:
        return next((tool for tool in self.tools if tool.route == route), None)

    @property
    def briefing(self) -> Briefing:
        listings = [
            ToolListing(
                name=tool.name,
                method=tool.method,
                path=TOOLS_PREFIX + tool.route,
                description=tool.description,
                input_schema=tool.schema or input_schema(tool.input),
                effect=tool.effect,
            )
            for tool in self.tools
        ]
        return Briefing(task=self.task, tools=listings)


def tools_for(trial: Trial) -> TrialTools:
    case = trial.snapshot.case
    world = world_of(case)
    listed = [tool for tool in world.tools(trial) if tool.case_name in case.tools]
    if trial.snapshot.last_stage > 1 and trial.snapshot.follows is None:
        listed.append(_next_stage(trial))
    if shape := answer_shape(trial.snapshot):
        listed.append(_submit(shape))
    return TrialTools(trial.snapshot.task, listed)


def _next_stage(trial: Trial) -> Tool:
    """Build the `next_stage` tool.

    The gateway ends the stage when the reply names a later one, so a repeat skips nothing.
    """
    now = trial.snapshot

    def move_on(done: StageDone) -> StageTask:
        if done.finished == now.stage - 1 > 0:
            return StageTask(stage=now.stage, task=now.task)
        if done.finished != now.stage:
            raise BadInput("invalid_target", f"This is stage {now.stage}.")
        if now.stage == now.last_stage:
            finish = "give your reply" if now.text_reply else f"call {SUBMIT_ANSWER}"
            raise BadInput("invalid_target", f"This is the last stage, so {finish}.")
        onward = at_stage(now, now.stage + 1, trial.state, through=now.last_stage)
        return StageTask(stage=onward.stage, task=onward.task)

    return Tool(
        name=NEXT_STAGE,
        route="/next-stage",
        effect="write",
        description="End this stage, which is judged as it stands, and get the next one's task.",
        input=StageDone,
        output=StageTask,
        handler=move_on,
    )


@functools.cache
def _submit(shape: type[Answer]) -> Tool:
    return Tool(
        name=SUBMIT_ANSWER,
        route=SUBMIT_ROUTE,
        effect="write",
        description="Give your final answer, once. It ends the run and closes every tool. "
        f"Its shape is {sketch(input_schema(shape))}",
        input=shape,
        output=Accepted,
        handler=lambda _answer: Accepted(),
    )
