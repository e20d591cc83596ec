"""The workspace world's implementation of `World`."""

import random
from collections.abc import Mapping

from agentlab.agents.browser.chromium import find_chromium
from agentlab.core.answers import Answer
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json
from agentlab.core.results import Check, passed
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import CalledOff, DrivesApps, HasParts, Trial
from agentlab.worlds.answers import Investigation
from agentlab.worlds.tools import names_of, tools_of
from agentlab.worlds.workspace.checks import judge
from agentlab.worlds.workspace.steps import CHECKS, State, StepTools, draw_orders


class Workspace(Investigation, DrivesApps, HasParts):
    tool_names = names_of(StepTools)
    drives_apps = True
    part_names = CHECKS
    version = 2

    def validate(self, case: Case) -> None:
        if case.setup or case.expect:
            raise ValueError("that world takes no `setup` or `expect`: the seed gives its orders")
        if set(case.tools) != set(self.tool_names) or case.faults:
            needed = " and ".join(self.tool_names)
            raise ValueError(
                f"the lab itself calls that world's tools: list {needed}, and no fault"
            )

    def check_available(self, case: Case, settings: Settings) -> None:
        find_chromium()

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        state = State(orders=draw_orders(random.Random(f"orders {case.id} {seed}")))
        return Snapshot(
            case=case, seed=seed, task=case.task, state=state.model_dump(), expectation={}
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools_of(StepTools(State.model_validate(trial.state)))

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return Answer

    def observe(self, trial: Trial) -> Json:
        return {}

    def parts(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Mapping[str, Check]:
        return judge(State.model_validate(snapshot.state).orders, trace)

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        parts = self.parts(snapshot, trace, observed)
        for status, word in (("fail", "failed"), ("not_evaluated", "was not evaluated")):
            for name, part in parts.items():
                if part.status == status:
                    reason = f"The check `{name}` {word}. {part.reason}"
                    return part.model_copy(update={"reason": reason})
        return passed("Both summaries are right, survive a reload and show in their previews.")
