"""The tools that one trial offers: those its case lists, and the one that takes the answer."""

import functools
from dataclasses import dataclass

from agentlab.contracts.answers import Answer
from agentlab.contracts.models import Model
from agentlab.contracts.replies import TOOLS_PREFIX
from agentlab.contracts.tools import SUBMIT_ANSWER, Briefing, Tool, ToolListing
from agentlab.contracts.worlds import Trial
from agentlab.gateway.schemas import input_schema, sketch
from agentlab.worlds.registry import world_of

SUBMIT_ROUTE = "/submit-answer"


class Accepted(Model):
    accepted: bool = True


@dataclass(frozen=True)
class Offer:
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


def offer_for(trial: Trial) -> Offer:
    case = trial.snapshot.case
    world = world_of(case)
    listed = [tool for tool in world.tools(trial) if tool.case_name in case.tools]
    return Offer(trial.snapshot.task, [*listed, _submit(world.answer_shape(trial.snapshot))])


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
