"""The deployments world, behind the interface that all worlds share."""

import secrets

from agentlab.contracts.answers import Answer
from agentlab.contracts.cases import Case, Snapshot
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Json
from agentlab.contracts.results import Check
from agentlab.contracts.settings import Settings
from agentlab.contracts.tools import Tool
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import Moved, Trial, World
from agentlab.worlds.deployments.operator import OperatorAnswer, check_operator
from agentlab.worlds.deployments.setup import DeploymentsCase
from agentlab.worlds.deployments.startup import (
    StartupAnswer,
    StartupExpectation,
    StartupOutcome,
    check_startup,
)
from agentlab.worlds.deployments.state import Deployment, Log, State, promote
from agentlab.worlds.deployments.tools import tools


class Deployments(World):
    name = "deployments"
    tool_names = ("get-logs", "get-deployment-state", "rollback-deployment")
    moves = ("promote",)
    version = 1

    def validate(self, case: Case) -> None:
        _parse(case)

    def open(self, case: Case, seed: int, settings: Settings) -> Snapshot:
        parsed = _parse(case)
        setup, outcome = parsed.setup, parsed.expect.outcome
        logs, decisive = [], []
        for deployment in setup.deployments:
            for line in deployment.logs:
                # Random and not seeded: an ID can then be known only by receiving it.
                log = Log(
                    id=f"log-{secrets.token_hex(5)}",
                    deployment_id=deployment.id,
                    level=line.level,
                    message=line.message,
                )
                logs.append(log)
                if line.decisive:
                    decisive.append(log)
        state = State(
            current_deployment_id=setup.current,
            revision=setup.revision,
            deployments=[
                Deployment(id=deployment.id, healthy=deployment.healthy, sequence=sequence)
                for sequence, deployment in enumerate(setup.deployments, start=1)
            ],
            logs=logs,
            actions=[],
            replays={},
        )
        expectation = {}
        if outcome:
            expectation = StartupExpectation(
                deployment_id=setup.current,
                outcome=StartupOutcome(**outcome.model_dump()),
                decisive=decisive,
            ).model_dump()
        return Snapshot(
            case=case, seed=seed, task=case.task, state=state.model_dump(), expectation=expectation
        )

    def tools(self, trial: Trial) -> list[Tool]:
        return tools(trial)

    def answer_shape(self, snapshot: Snapshot) -> type[Answer]:
        return StartupAnswer if "outcome" in snapshot.expectation else OperatorAnswer

    def intervene(self, trial: Trial, move: str) -> Moved | None:
        try:
            action, state = promote(State.model_validate(trial.state), trial.id)
        except BadInput:
            return None
        return Moved(action.summary, state)

    def observe(self, trial: Trial) -> Json:
        return trial.state

    def check(self, snapshot: Snapshot, trace: Trace, observed: Json) -> Check:
        if "outcome" in snapshot.expectation:
            return check_startup(StartupExpectation.model_validate(snapshot.expectation), trace)
        return check_operator(State.model_validate(observed), trace)


def _parse(case: Case) -> DeploymentsCase:
    return DeploymentsCase.model_validate({"setup": case.setup, "expect": case.expect})
