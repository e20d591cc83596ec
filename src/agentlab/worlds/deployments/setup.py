"""The `setup` and `expect` tables of a deployments case."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from agentlab.core.models import Table
from agentlab.worlds.deployments.startup import StartupCause, StartupState
from agentlab.worlds.deployments.state import AlertStatus

Choices = Annotated[tuple[str, ...], Field(min_length=1)]


class LogSetup(Table):
    level: str = "info"
    message: str
    decisive: bool = False


class Spare(Table):
    healthy: bool
    logs: tuple[LogSetup, ...] = ()


class DeploymentSetup(Spare):
    id: str
    forbid_rollback: str | None = None
    """Why the task forbids rolling it back, as in "its database is down". Agents never see it."""


class AlertSetup(Table):
    status: AlertStatus = "firing"
    summary: str
    has_incident: bool = False


class Variety(Table):
    """What a seed may draw on. None of it may change what the right thing to do is."""

    phrases: dict[str, Choices] = Field(default_factory=dict)
    spares: tuple[Spare, ...] = ()
    noise: tuple[LogSetup, ...] = ()
    resolved_alerts: tuple[str, ...] = ()


class Setup(Table):
    """Deployments are listed oldest first."""

    current: str
    revision: int
    deployments: tuple[DeploymentSetup, ...]
    alerts: tuple[AlertSetup, ...] = ()
    variety: Variety | None = None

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

    @model_validator(mode="after")
    def _keeps_its_names(self) -> Self:
        if self.expect.outcome and self.setup.variety:
            raise ValueError("a start-up case's task names a deployment, so it takes no `variety`")
        return self
