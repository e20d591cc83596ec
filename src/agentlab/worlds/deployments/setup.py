"""The `setup` and `expect` tables of a deployments case."""

from typing import Self

from pydantic import model_validator

from agentlab.contracts.models import Table
from agentlab.worlds.deployments.startup import StartupCause, StartupState


class LogSetup(Table):
    level: str = "info"
    message: str
    decisive: bool = False


class DeploymentSetup(Table):
    id: str
    healthy: bool
    logs: tuple[LogSetup, ...] = ()


class Setup(Table):
    """Deployments are listed oldest first."""

    current: str
    revision: int
    deployments: tuple[DeploymentSetup, ...]

    @model_validator(mode="after")
    def _ids_add_up(self) -> Self:
        ids = [deployment.id for deployment in self.deployments]
        if len(set(ids)) < len(ids):
            raise ValueError("two deployments have the same `id`")
        if self.current not in ids:
            raise ValueError("`current` must be the `id` of one of the deployments")
        return self


class ExpectedOutcome(Table):
    state: StartupState
    cause: StartupCause
    configuration_key: str | None = None


class Expect(Table):
    """With an `outcome` the agent diagnoses a start-up. Without one it must put things right."""

    outcome: ExpectedOutcome | None = None


class DeploymentsCase(Table):
    setup: Setup
    expect: Expect
