"""Looking into a trial, and playing the other actor in it."""

from typing import Any

from agentlab.contracts.errors import BadInput
from agentlab.contracts.events import Faulted, Intervention, Receipt
from agentlab.contracts.models import Json, Model
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import Trial
from agentlab.runs.lab import Lab
from agentlab.runs.saved import read_event
from agentlab.store.runs import append_event, load_events
from agentlab.store.trials import save_state
from agentlab.trials.finding import hold_trial
from agentlab.worlds.deployments.state import Action, State
from agentlab.worlds.deployments.world import Deployments
from agentlab.worlds.registry import world_of


class Write(Model):
    """One write that the agent sent, and the reply that it got."""

    seq: int
    tool: str
    input: Any
    status: int
    error: str | None
    response_lost: bool
    """The write succeeded, although the agent was told of a timeout."""


class Inspection(Model):
    trial_id: str
    run_id: str
    case: str | None
    capture_id: str | None
    status: str
    state: Json
    actions: list[Action]
    history: list[Write]


def inspect_trial(lab: Lab, name: str) -> Inspection:
    with lab.database.transaction() as connection:
        run, trial = hold_trial(connection, lab, name)
        trace = Trace([read_event(stored) for stored in load_events(connection, run.id)])
    state = _deployments(trial)
    return Inspection(
        trial_id=trial.id,
        run_id=run.id,
        case=run.case_id,
        capture_id=run.capture_id,
        status=run.status,
        state=Deployments().contents(trial.state) if state else {},
        actions=state.actions if state else [],
        history=_history(trace),
    )


def promote_in_trial(lab: Lab, name: str) -> Action:
    with lab.database.transaction() as connection:
        run, trial = hold_trial(connection, lab, name)
        state = _deployments(trial)
        if state is None:
            raise BadInput(
                "invalid_target", "This trial has no deployments.", "Try the case plain-rollback."
            )
        if run.status != "running":
            raise BadInput("tools_closed", "This trial's run has ended.", "Start another trial.")
        moved = world_of(trial.snapshot.case).intervene(trial, "promote")
        if moved is None:
            raise BadInput(
                "invalid_target",
                f"Deployment {state.current.id} is already current, and there is none newer to "
                "promote.",
            )
        save_state(connection, trial.id, moved.state)
        action = State.model_validate(moved.state).actions[-1]
        event = Intervention(summary=moved.summary, detail=action.model_dump())
        append_event(connection, run.id, event)
        return action


def _history(trace: Trace) -> list[Write]:
    """A call's faults are recorded just before its receipt."""
    writes, lost = [], False
    for seq, event in enumerate(trace.events, start=1):
        if isinstance(event, Faulted):
            lost = lost or event.fault == "lost_response"
        elif isinstance(event, Receipt):
            if event.effect == "write":
                sent = event.model_dump(include={"tool", "input", "status"})
                error = "tool_error" if event.body.get("isError") else event.error.get("code")
                writes.append(Write(seq=seq, **sent, error=error, response_lost=lost))
            lost = False
    return writes


def _deployments(trial: Trial) -> State | None:
    return (
        State.model_validate(trial.state) if trial.snapshot.case.world == Deployments.name else None
    )
