"""What a trial of the flows world holds: the flow, orders to try it on, and its latest runs."""

from pydantic import Field

from agentlab.core.models import Json, Model
from agentlab.worlds.flows.engine import Outcome, run
from agentlab.worlds.flows.graph import Flow
from agentlab.worlds.replays import Replay

KEPT_RUNS = 10


class Run(Outcome):
    id: str
    revision: int
    input: Json


class State(Model):
    flow: Flow
    orders: list[Json]
    runs: list[Run] = Field(default_factory=list)
    runs_made: int = 0
    notes_of_others: dict[str, str] = Field(default_factory=dict)
    """By node, what another actor wrote while the agent worked."""
    replays: dict[str, Replay] = Field(default_factory=dict)

    def after_running(self, given: Json) -> "State":
        number, outcome = self.runs_made + 1, run(self.flow, given, self.orders)
        new = Run(id=f"run-{number}", revision=self.flow.revision, input=given, **dict(outcome))
        return self.model_copy(update={"runs": [*self.runs, new][-KEPT_RUNS:], "runs_made": number})
