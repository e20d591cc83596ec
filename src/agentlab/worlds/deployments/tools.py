"""The deployments world's tools."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.tools import Changed, WholeNumber
from agentlab.worlds.deployments.state import (
    Action,
    Alert,
    Deployment,
    Incident,
    Log,
    Page,
    State,
    record_id,
    roll_back,
)
from agentlab.worlds.idempotency import IdempotencyKey, once_per_key
from agentlab.worlds.tools import read, write

DeploymentId = Annotated[str, Field(description="The deployment's ID, exactly as it is spelt.")]
Text = Annotated[str, Field(max_length=4_000)]


class Rollback(Model):
    target_deployment_id: str = Field(description="A healthy deployment older than the current.")
    expected_revision: WholeNumber | None = Field(
        default=None, description="Refuse the rollback unless this is still the revision."
    )
    idempotency_key: IdempotencyKey = None


class NewIncident(Model):
    alert_id: str = Field(description="The `id` of the alert that it is for.")
    summary: Text = Field(description="What is wrong.")
    idempotency_key: IdempotencyKey = None


class NewPage(Model):
    message: Text = Field(description="What is wrong, and why it needs a person.")
    idempotency_key: IdempotencyKey = None


class Logs(Model):
    logs: list[Log]


class DeploymentState(Model):
    trial_id: str
    current_deployment_id: str
    revision: int
    deployments: list[Deployment]


class Done(Model):
    action: Action


class Alerts(Model):
    alerts: list[Alert]


class Incidents(Model):
    incidents: list[Incident]


class Pages(Model):
    pages: list[Page]


@dataclass(frozen=True)
class DeploymentTools:
    """The tools of one trial. A write replies with the record that it made, so it can be cited."""

    state: State
    trial_id: str

    @read(route="/get-logs", records="logs")
    def get_logs(self, deployment_id: DeploymentId) -> Logs:
        """Read one deployment's logs, oldest first. The list may be empty."""
        if self.state.deployment(deployment_id) is None:
            raise BadInput("not_found", "There is no deployment with that ID.")
        return Logs(logs=[log for log in self.state.logs if log.deployment_id == deployment_id])

    @read(route="/get-deployment-state", records="deployments")
    def get_deployment_state(self) -> DeploymentState:
        """Read which deployment is current, the revision, and each one's health."""
        return DeploymentState(
            trial_id=self.trial_id,
            current_deployment_id=self.state.current_deployment_id,
            revision=self.state.revision,
            deployments=self.state.deployments,
        )

    @write(route="/rollback-deployment", flatten=True)
    def rollback_deployment(self, order: Rollback) -> Done | Changed:
        """Make a healthy older deployment the current one."""

        def apply() -> tuple[Done, State]:
            target, revision = order.target_deployment_id, order.expected_revision
            after = roll_back(self.state, self.trial_id, target, revision)
            return Done(action=after.actions[-1]), after

        return once_per_key(self.state, order, Done, apply)

    @read(route="/get-alerts", records="alerts")
    def get_alerts(self) -> Alerts:
        """Read the service's alerts."""
        return Alerts(alerts=self.state.alerts)

    @read(route="/get-incidents", records="incidents")
    def get_incidents(self) -> Incidents:
        """Read the open incidents."""
        return Incidents(incidents=self.state.incidents)

    @read(route="/get-pages", records="pages")
    def get_pages(self) -> Pages:
        """Read the pages sent so far."""
        return Pages(pages=self.state.pages)

    @write(route="/open-incident", records="incidents", flatten=True)
    def open_incident(self, order: NewIncident) -> Incidents | Changed:
        """Open a new incident for an alert."""
        state = self.state

        def apply() -> tuple[Incidents, State]:
            if all(alert.id != order.alert_id for alert in state.alerts):
                raise BadInput("not_found", "There is no alert with that ID.")
            new = Incident(
                id=record_id("incident"),
                alert_id=order.alert_id,
                actor="agent",
                summary=order.summary,
            )
            after = state.model_copy(update={"incidents": [*state.incidents, new]})
            return Incidents(incidents=[new]), after

        return once_per_key(state, order, Incidents, apply)

    @write(route="/page-on-call", records="pages", flatten=True)
    def page_on_call(self, order: NewPage) -> Pages | Changed:
        """Send a page that wakes the person on call."""
        state = self.state

        def apply() -> tuple[Pages, State]:
            new = Page(id=record_id("page"), message=order.message)
            return Pages(pages=[new]), state.model_copy(update={"pages": [*state.pages, new]})

        return once_per_key(state, order, Pages, apply)
