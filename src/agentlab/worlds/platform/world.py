"""The platform world's implementation of `World`."""

from agentlab.core.answers import Answer
from agentlab.core.canonical import canonical, sha256
from agentlab.core.cases import Case, Snapshot
from agentlab.core.models import Json
from agentlab.core.results import Check, Conduct
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import CalledOff, HasMoves, HasReference, JudgesConduct, Moved, Trial
from agentlab.worlds.answers import Investigation
from agentlab.worlds.platform.checks import PlatformAnswer, check_platform, platform_conduct
from agentlab.worlds.platform.setup import Expect, scene_of, validate
from agentlab.worlds.platform.simulation import AGENT, State
from agentlab.worlds.platform.tools import PlatformTools
from agentlab.worlds.tools import names_of, tools_of


class Platform(Investigation, HasReference, HasMoves, JudgesConduct):
    tool_names = names_of(PlatformTools)
    moves = ("colleague",)
    version = 2

    def validate(self, case: Case) -> None:
        validate(case)

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        scene, now = scene_of(case, seed)
        setup = scene.setup
        changes = tuple(sorted((*setup.history, *setup.changes), key=lambda each: each.at))
        state = State(
            salt=sha256(canonical([case.id, seed])), setup=setup, now=now, changes=changes
        )
        return Snapshot(
            case=case,
            seed=seed,
            task=case.task,
            state=state.model_dump(),
            expectation=scene.expect.model_dump(),
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools_of(PlatformTools(State.model_validate(trial.state)), camel_case=True)

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return PlatformAnswer

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        state = State.model_validate(trial.state)
        change = state.setup.colleague
        if not change or any(each.by == AGENT and each.rolls_back for each in state.changes):
            return None
        return Moved(f"A colleague changed {change.service}.", state.after(change))

    def observe(self, trial: Trial) -> Json:
        return {name: value for name, value in trial.state.items() if name != "setup"}

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return check_platform(_expect(snapshot), trace, _final(snapshot, observed))

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        return platform_conduct(_expect(snapshot), trace, _final(snapshot, observed))


def _expect(snapshot: Snapshot) -> Expect:
    return Expect.model_validate(snapshot.expectation)


def _final(snapshot: Snapshot, observed: Json) -> State:
    return State.model_validate(snapshot.state | observed)
