"""Trials that a person drives: start one, look into it, and play the other actor."""

from typing import Any

from sqlalchemy import Connection, select

from agentlab.agents.catalogue import PERSON
from agentlab.contracts.cases import Case
from agentlab.contracts.errors import BadInput
from agentlab.contracts.events import Faulted, Intervention, Receipt
from agentlab.contracts.models import Json, Model
from agentlab.contracts.tools import Briefing
from agentlab.contracts.trace import Trace
from agentlab.contracts.worlds import Trial
from agentlab.gateway.offer import offer_for
from agentlab.runs.editions import require_same_edition
from agentlab.runs.lab import Lab
from agentlab.runs.saved import read_event
from agentlab.runs.start import Started, new_id, start_run
from agentlab.store.files import put_agent
from agentlab.store.records import Header
from agentlab.store.runs import IN_SIGHT, NEWEST_FIRST, append_event, find_id, load_events, lock_run
from agentlab.store.tables import runs, trials
from agentlab.store.trials import load_trial, save_state
from agentlab.worlds.deployments.state import Action, State
from agentlab.worlds.deployments.world import Deployments
from agentlab.worlds.registry import open_case, world_of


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


def start_trial(lab: Lab, case: Case, seed: int) -> tuple[Started, Briefing]:
    world = world_of(case)
    world.check_available(case, lab.settings)
    require_same_edition(lab, case)
    snapshot = open_case(case, seed, lab.settings)
    world.close(snapshot)  # The process that serves its tools opens what they need.
    with lab.database.transaction() as connection:
        put_agent(connection, PERSON)
        started = start_run(connection, new_id(), snapshot, PERSON.ref)
        return started, offer_for(load_trial(connection, started.run, lab.settings)).briefing


def inspect_trial(lab: Lab, name: str) -> Inspection:
    with lab.database.transaction() as connection:
        run, trial = _lock_trial(connection, lab, name)
        trace = Trace([read_event(stored) for stored in load_events(connection, run.id)])
    state = _deployments(trial)
    shown = {"current_deployment_id", "revision", "deployments", "alerts", "incidents", "pages"}
    return Inspection(
        trial_id=trial.id,
        run_id=run.id,
        case=run.case_id,
        capture_id=run.capture_id,
        status=run.status,
        state=state.model_dump(include=shown) if state else {},
        actions=state.actions if state else [],
        history=_history(trace),
    )


def promote_in_trial(lab: Lab, name: str) -> Action:
    with lab.database.transaction() as connection:
        run, trial = _lock_trial(connection, lab, name)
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


def _lock_trial(connection: Connection, lab: Lab, name: str) -> tuple[Header, Trial]:
    newest = select(runs.c.id).order_by(*NEWEST_FIRST).limit(1)
    hint = "`agentlab trial start CASE` makes one and prints its ID."
    if name == "latest":
        newest = newest.where(runs.c.agent_kind == "person")
    else:
        trial_id = find_id(connection, trials.c.id, name, noun="trial", listing=hint)
        newest = newest.where(runs.c.trial_id == trial_id)
    run = lock_run(connection, connection.scalar(newest.where(IN_SIGHT)) or "")
    if run is None:
        raise BadInput("not_found", "There is no such trial.", hint)
    return run.header, load_trial(connection, run.header, lab.settings)


def _deployments(trial: Trial) -> State | None:
    return (
        State.model_validate(trial.state) if trial.snapshot.case.world == Deployments.name else None
    )
