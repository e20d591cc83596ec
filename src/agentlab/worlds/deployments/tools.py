"""The deployments world's tools."""

from typing import Annotated

from pydantic import Field

from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.core.tools import Tool, WholeNumber
from agentlab.core.worlds import Trial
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
from agentlab.worlds.replays import IdempotencyKey, once_for_each_key

Text = Annotated[str, Field(max_length=4_000)]


class NoInput(Model):
    pass


class LogsQuery(Model):
    deployment_id: str = Field(description="The deployment's ID, exactly as it is spelt.")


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


def tools(trial: Trial) -> list[Tool]:
    state = State.model_validate(trial.state)
    return [*_deployment_tools(state, trial.id), *_on_call_tools(state)]


def _deployment_tools(state: State, trial_id: str) -> list[Tool]:
    def get_logs(query: LogsQuery) -> Logs:
        if state.deployment(query.deployment_id) is None:
            raise BadInput("not_found", "There is no deployment with that ID.")
        return Logs(logs=[log for log in state.logs if log.deployment_id == query.deployment_id])

    def get_state(_: NoInput) -> DeploymentState:
        return DeploymentState(
            trial_id=trial_id,
            current_deployment_id=state.current_deployment_id,
            revision=state.revision,
            deployments=state.deployments,
        )

    def rollback(order: Rollback) -> tuple[Done, State]:
        after = roll_back(state, trial_id, order.target_deployment_id, order.expected_revision)
        return Done(action=after.actions[-1]), after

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
            handler=once_for_each_key(state, Done, rollback),
        ),
    ]


def _on_call_tools(state: State) -> list[Tool]:
    """A write replies with a list of the one record that it made, so that it can be cited."""

    def open_incident(order: NewIncident) -> tuple[Incidents, State]:
        if all(alert.id != order.alert_id for alert in state.alerts):
            raise BadInput("not_found", "There is no alert with that ID.")
        new = Incident(
            id=record_id("incident"), alert_id=order.alert_id, actor="agent", summary=order.summary
        )
        after = state.model_copy(update={"incidents": [*state.incidents, new]})
        return Incidents(incidents=[new]), after

    def page_on_call(order: NewPage) -> tuple[Pages, State]:
        new = Page(id=record_id("page"), message=order.message)
        return Pages(pages=[new]), state.model_copy(update={"pages": [*state.pages, new]})

    return [
        _listing("alerts", "Read the service's alerts.", Alerts(alerts=state.alerts)),
        _listing("incidents", "Read the open incidents.", Incidents(incidents=state.incidents)),
        _listing("pages", "Read the pages sent so far.", Pages(pages=state.pages)),
        Tool(
            name="open_incident",
            route="/open-incident",
            effect="write",
            description="Open a new incident for an alert.",
            input=NewIncident,
            output=Incidents,
            handler=once_for_each_key(state, Incidents, open_incident),
            records_field="incidents",
        ),
        Tool(
            name="page_on_call",
            route="/page-on-call",
            effect="write",
            description="Send a page that wakes the person on call.",
            input=NewPage,
            output=Pages,
            handler=once_for_each_key(state, Pages, page_on_call),
            records_field="pages",
        ),
    ]


def _listing(records: str, description: str, reply: Model) -> Tool:
    return Tool(
        name=f"get_{records}",
        route=f"/get-{records}",
        effect="read",
        description=description,
        input=NoInput,
        output=type(reply),
        handler=lambda _: reply,
        records_field=records,
    )
