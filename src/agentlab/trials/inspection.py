"""Show a trial's state, writes and changes, and change its world as another actor."""

from typing import Any

from pydantic import SerializeAsAny
from sqlalchemy import Connection, select

from agentlab.core.diffs import Change, changes_between
from agentlab.core.errors import BadInput
from agentlab.core.events import Faulted, Intervention, Receipt
from agentlab.core.models import Json, Model
from agentlab.core.trace import Trace
from agentlab.core.worlds import HasDeployments, LoggedAction, Trial
from agentlab.store.lab import Lab
from agentlab.store.runs import NEWEST_FIRST, append_event, load_events, stored_run
from agentlab.store.saved_run import read_event
from agentlab.store.tables import runs
from agentlab.store.trials import load_snapshot, read_state, save_state
from agentlab.trials.lookup import find_trial, lock_named_trial, was_opened_here
from agentlab.worlds.abilities import contents
from agentlab.worlds.registry import WORLDS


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
    actions: list[SerializeAsAny[LoggedAction]]
    history: list[Write]


class Diff(Model):
    trial_id: str
    run_id: str
    world: str
    stage: int
    baseline: Json
    current: Json
    changes: list[Change]


def inspect_trial(lab: Lab, name: str) -> Inspection:
    with lab.database.transaction() as connection:
        run, trial = lock_named_trial(connection, lab, name)
        trace = Trace([read_event(stored) for stored in load_events(connection, run.id)])
    world = _deployments(trial)
    return Inspection(
        trial_id=trial.id,
        run_id=run.id,
        case=run.case_id,
        capture_id=run.capture_id,
        status=run.status,
        state=(world and contents(trial.snapshot.case, trial.state)) or {},
        actions=list(world.actions(trial.state)) if world else [],
        history=_history(trace),
    )


def promote_in_trial(lab: Lab, name: str) -> LoggedAction:
    with lab.database.transaction() as connection:
        run, trial = lock_named_trial(connection, lab, name)
        world = _deployments(trial)
        if world is None:
            raise BadInput(
                "invalid_target", "This trial has no deployments.", "Try the case plain-rollback."
            )
        if run.status != "running":
            raise BadInput("tools_closed", "This trial's run has ended.", "Start another trial.")
        moved = world.promote(trial)
        save_state(connection, trial.id, moved.state)
        action = world.actions(moved.state.model_dump())[-1]
        event = Intervention(summary=moved.summary, detail=action.model_dump())
        append_event(connection, run.id, event)
        return action


def diff_trial(lab: Lab, name: str) -> Diff:
    with lab.database.reading() as connection:
        return read_diff(connection, find_trial(connection, name))


def read_diff(connection: Connection, trial_id: str) -> Diff:
    """Compare a trial's state with its baseline. This takes no lock and records nothing."""
    if not was_opened_here(connection, trial_id):
        raise BadInput("invalid_target", "This trial was imported, without its state.")
    newest = select(runs).where(runs.c.trial_id == trial_id).order_by(*NEWEST_FIRST).limit(1)
    run = stored_run(connection.execute(newest).one()).header
    snapshot = load_snapshot(connection, run)
    baseline = contents(snapshot.case, snapshot.state)
    current = contents(snapshot.case, read_state(connection, trial_id))
    if baseline is None or current is None:
        raise BadInput("invalid_target", "This trial's world has no state that the lab can see.")
    return Diff(
        trial_id=trial_id,
        run_id=run.id,
        world=snapshot.case.world,
        stage=snapshot.stage,
        baseline=baseline,
        current=current,
        changes=list(changes_between(baseline, current)),
    )


def _history(trace: Trace) -> list[Write]:
    """List the agent's writes. A call's faults are recorded just before its receipt."""
    writes, lost = [], False
    for seq, event in enumerate(trace.events, start=1):
        if isinstance(event, Faulted):
            lost = lost or event.fault in ("lost_response", "garbled")
        elif isinstance(event, Receipt):
            if event.effect == "write":
                sent = event.model_dump(include={"tool", "input", "status"})
                error = "tool_error" if event.body.get("isError") else event.error.get("code")
                writes.append(Write(seq=seq, **sent, error=error, response_lost=lost))
            lost = False
    return writes


def _deployments(trial: Trial) -> HasDeployments | None:
    # An imported trial's own code is untrusted, and is never loaded.
    world = WORLDS.get(trial.snapshot.case.world)
    return world if isinstance(world, HasDeployments) else None
