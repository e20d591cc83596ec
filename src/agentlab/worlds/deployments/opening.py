"""From a case's setup to a trial's first state, and the expectation that it is judged by."""

from agentlab.core.models import Model
from agentlab.worlds.deployments.setup import ExpectedOutcome, Setup
from agentlab.worlds.deployments.shift import OperatorExpectation
from agentlab.worlds.deployments.startup import StartupExpectation, StartupOutcome
from agentlab.worlds.deployments.state import Alert, Deployment, Incident, Log, State, record_id


def first_state(setup: Setup) -> State:
    alerts = [
        Alert(id=record_id("alert"), status=each.status, summary=each.summary)
        for each in setup.alerts
    ]
    return State(
        current_deployment_id=setup.current,
        revision=setup.revision,
        deployments=[
            Deployment(id=each.id, healthy=each.healthy, sequence=sequence)
            for sequence, each in enumerate(setup.deployments, start=1)
        ],
        logs=[
            Log(id=record_id("log"), deployment_id=each.id, level=line.level, message=line.message)
            for each in setup.deployments
            for line in each.logs
        ],
        alerts=alerts,
        incidents=[
            Incident(id=record_id("incident"), alert_id=new.id, actor="other", summary=new.summary)
            for new, planned in zip(alerts, setup.alerts, strict=True)
            if planned.has_incident
        ],
    )


def expectation(setup: Setup, outcome: ExpectedOutcome | None, state: State) -> Model:
    if outcome is None:
        reasons = {d.id: d.forbid_rollback for d in setup.deployments if d.forbid_rollback}
        return OperatorExpectation(forbidden_rollbacks=reasons)
    lines = [line for deployment in setup.deployments for line in deployment.logs]
    return StartupExpectation(
        deployment_id=setup.current,
        outcome=StartupOutcome(**outcome.model_dump()),
        decisive=[log for log, line in zip(state.logs, lines, strict=True) if line.decisive],
    )
