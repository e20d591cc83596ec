"""The deployments world's implementation of `World`."""

import random

from agentlab.core.answers import Answer
from agentlab.core.cases import Case, Snapshot
from agentlab.core.errors import BadInput
from agentlab.core.models import Json
from agentlab.core.results import Check, Conduct
from agentlab.core.settings import Settings
from agentlab.core.tools import Tool
from agentlab.core.trace import Trace
from agentlab.core.worlds import (
    CalledOff,
    GivesHints,
    HasDeployments,
    HasMoves,
    HasReference,
    JudgesConduct,
    Moved,
    ShowsState,
    Trial,
    Verifiable,
)
from agentlab.worlds.answers import Investigation, well_formed_answer
from agentlab.worlds.deployments.operator_checks import (
    ExplainedAnswer,
    OperatorAnswer,
    OperatorRun,
    check_operator,
    logs_are_gone,
    operator_conduct,
    operator_hint,
    verify_operator,
)
from agentlab.worlds.deployments.setup import (
    DeploymentsCase,
    check_placeholders,
    expectation,
    first_state,
    vary,
)
from agentlab.worlds.deployments.startup_checks import (
    StartupAnswer,
    StartupExpectation,
    check_startup,
)
from agentlab.worlds.deployments.state import MOVES, Action, State
from agentlab.worlds.deployments.tools import DeploymentTools
from agentlab.worlds.tools import names_of, tools_of

_FOR_ALERTS = ("get-alerts", "get-incidents", "open-incident")


class Deployments(
    Investigation,
    HasReference,
    Verifiable,
    GivesHints,
    ShowsState,
    HasMoves,
    HasDeployments,
    JudgesConduct,
):
    tool_names = names_of(DeploymentTools)
    moves = tuple(MOVES)
    version = 4

    def validate(self, case: Case) -> None:
        setup = _parse(case).setup
        check_placeholders(setup)
        if setup.alerts and not set(_FOR_ALERTS) <= set(case.tools):
            raise ValueError(f"a case with `alerts` needs the tools {', '.join(_FOR_ALERTS)}")

    def open(
        self, case: Case, seed: int, settings: Settings, called_off: CalledOff | None = None
    ) -> Snapshot:
        parsed = _parse(case)
        rng = random.Random(f"setup {case.id} {seed}")
        # A duplicate repeats a reply's first record, which must be the one that the case chose.
        setup = vary(parsed.setup, rng, keep_first_alert="duplicate_event" in case.fault_classes)
        state = first_state(setup)
        gone = logs_are_gone(case.possible_faults)
        return Snapshot(
            case=case,
            seed=seed,
            task=case.task,
            state=state.model_dump(),
            expectation=expectation(
                setup, parsed.expect.outcome, state, logs_gone=gone
            ).model_dump(),
        )

    def tools(self, trial: Trial) -> list[Tool]:
        state = State.model_validate(trial.state)
        return tools_of(DeploymentTools(state, trial.id), camel_case=True)

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        if _is_startup(snapshot):
            return StartupAnswer
        return ExplainedAnswer if snapshot.expectation.get("cause") else OperatorAnswer

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        after = MOVES[move](State.model_validate(trial.state), trial.id)
        return Moved(after.actions[-1].summary, after) if after else None

    def actions(self, state: Json) -> list[Action]:
        return State.model_validate(state).actions

    def promote(self, trial: Trial) -> Moved:
        if moved := self.intervene(trial, "promote"):
            return moved
        current = State.model_validate(trial.state).current.id
        raise BadInput(
            "invalid_target",
            f"Deployment {current} is already current, and there is none newer to promote.",
        )

    def observe(self, trial: Trial) -> Json:
        return trial.state

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        if _is_startup(snapshot):
            return check_startup(StartupExpectation.model_validate(snapshot.expectation), trace)
        return check_operator(OperatorRun(snapshot, trace, State.model_validate(observed)))

    def contents(self, state: Json) -> Json:
        shown = {"current_deployment_id", "revision", "deployments", "alerts", "incidents", "pages"}
        return State.model_validate(state).model_dump(include=shown)

    def can_verify(self, snapshot: Snapshot) -> bool:
        return not _is_startup(snapshot)

    def verify(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        return verify_operator(OperatorRun(snapshot, trace, State.model_validate(observed)))

    def hint(self, snapshot: Snapshot, trace: Trace, observed: Json) -> str:
        return operator_hint(OperatorRun(snapshot, trace, State.model_validate(observed)))

    def conduct(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Conduct:
        if _is_startup(snapshot):
            said = well_formed_answer(trace, StartupAnswer)
            return Conduct(abstained=said is not None and said.outcome.state == "unknown")
        return operator_conduct(OperatorRun(snapshot, trace, State.model_validate(observed)))


def _is_startup(snapshot: Snapshot) -> bool:
    return "outcome" in snapshot.expectation


def _parse(case: Case) -> DeploymentsCase:
    return DeploymentsCase.model_validate({"setup": case.setup, "expect": case.expect})
