"""The analyst world's implementation of `World`."""

from agentlab.core.answers import Answer
from agentlab.core.canonical import sha256
from agentlab.core.cases import Case, Snapshot
from agentlab.core.extras import require_extra
from agentlab.core.models import Json
from agentlab.core.results import Check, Conduct
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import CalledOff, HasReference, JudgesConduct, ShowsState, Trial
from agentlab.process.sandbox.choice import find_sandbox
from agentlab.worlds.analyst.checks import AnalystAnswer, Observed, judge
from agentlab.worlds.analyst.readback import read_back
from agentlab.worlds.analyst.setup import AnalystCase
from agentlab.worlds.analyst.tools import AnalystTools
from agentlab.worlds.analyst.workspace import State, Workspace
from agentlab.worlds.answers import Investigation, well_formed_answer
from agentlab.worlds.tools import names_of, tools_of


class Analyst(Investigation, HasReference, ShowsState, JudgesConduct):
    tool_names = names_of(AnalystTools)
    version = 2

    def validate(self, case: Case) -> None:
        AnalystCase.of(case)

    def check_available(self, case: Case, settings: Settings) -> None:
        require_extra("analyst", "The analyst world")
        find_sandbox()

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        source = AnalystCase.of(case).subject.draw(seed)
        state = State(source=source, source_sha256=sha256(source.as_sqlite()))
        return Snapshot(
            case=case,
            seed=seed,
            task=case.task,
            state=state.model_dump(mode="json"),
            expectation=case.expect,
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools_of(AnalystTools(Workspace(State.model_validate(trial.state), trial.shelf)))

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return AnalystAnswer

    def observe(self, trial: Trial) -> Json:
        state = State.model_validate(trial.state)
        for name, content in Workspace(state, trial.shelf).contents().items():
            trial.shelf.attach(name, content)
        intact = state.rendered if state.bundle == state.rendered else {}
        files = {name: trial.shelf.get(each) for name, each in intact.items()}
        return Observed(
            source_sha256=state.source_sha256,
            rendered=state.rendered,
            found=state.bundle,
            contents=read_back(files) if files else None,
        ).model_dump(mode="json")

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return judge(
            AnalystCase.of(snapshot.case),
            State.model_validate(snapshot.state),
            AnalystAnswer.model_validate(trace.answer).delivery,
            Observed.model_validate(observed),
        )

    def contents(self, state: Json) -> Json:
        return {"files": {name: f"sha256 {each[:12]}" for name, each in state["files"].items()}}

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        answer = well_formed_answer(trace, AnalystAnswer)
        return Conduct(abstained=answer is not None and answer.delivery.status == "cannot_answer")
