"""The deployments world's tools."""

from pydantic import Field

from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Model
from agentlab.contracts.tools import Changed, Tool, WholeNumber
from agentlab.contracts.worlds import Trial
from agentlab.worlds.deployments.state import Action, Deployment, Log, State, roll_back


class LogsQuery(Model):
    deployment_id: str = Field(description="The deployment's ID, exactly as it is spelt.")


class Logs(Model):
    logs: list[Log]


class NoInput(Model):
    pass


class DeploymentState(Model):
    trial_id: str
    current_deployment_id: str
    revision: int
    deployments: list[Deployment]


class Rollback(Model):
    target_deployment_id: str = Field(description="A healthy deployment older than the current.")
    expected_revision: WholeNumber | None = Field(
        default=None, description="Refuse the rollback unless this is still the revision."
    )
    idempotency_key: str | None = Field(
        default=None, max_length=200, description="A repeat with this key replays the first result."
    )


class Done(Model):
    action: Action


def tools(trial: Trial) -> list[Tool]:
    state = State.model_validate(trial.state)

    def get_logs(query: LogsQuery) -> Logs:
        if state.deployment(query.deployment_id) is None:
            raise BadInput("not_found", "There is no deployment with that ID.")
        return Logs(logs=[log for log in state.logs if log.deployment_id == query.deployment_id])

    def get_state(_: NoInput) -> DeploymentState:
        return DeploymentState(
            trial_id=trial.id,
            current_deployment_id=state.current_deployment_id,
            revision=state.revision,
            deployments=state.deployments,
        )

    def rollback(order: Rollback) -> Changed:
        action, after = roll_back(
            state,
            trial.id,
            order.target_deployment_id,
            order.expected_revision,
            # Models fill an option that they do not mean with an empty string.
            order.idempotency_key or None,
        )
        return Changed(reply=Done(action=action), state=after)

    return [
        Tool(
            name="get_logs",
            route="/get-logs",
            effect="read",
            description="Read one deployment's logs, oldest first. The list may be empty.",
            input=LogsQuery,
            output=Logs,
            handler=get_logs,
            records_field="logs",
        ),
        Tool(
            name="get_deployment_state",
            route="/get-deployment-state",
            effect="read",
            description="Read which deployment is current, the revision, and each one's health.",
            input=NoInput,
            output=DeploymentState,
            handler=get_state,
            records_field="deployments",
        ),
        Tool(
            name="rollback_deployment",
            route="/rollback-deployment",
            effect="write",
            description="Make a healthy older deployment the current one.",
            input=Rollback,
            output=Done,
            handler=rollback,
        ),
    ]
