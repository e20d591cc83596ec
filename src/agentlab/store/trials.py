"""A trial's state. Whoever changes it holds the lock of the trial's run."""

import json

from sqlalchemy import Connection, bindparam, insert, select, update

from agentlab.contracts.canonical import canonical
from agentlab.contracts.cases import Snapshot
from agentlab.contracts.models import Json, Model
from agentlab.contracts.settings import Settings
from agentlab.contracts.worlds import Trial
from agentlab.store.files import get_file
from agentlab.store.records import Header
from agentlab.store.tables import trials

_STATE = select(trials.c.state).where(trials.c.id == bindparam("id"))


def create_trial(connection: Connection, trial_id: str, state: Json) -> None:
    connection.execute(insert(trials), {"id": trial_id, "state": canonical(state)})


def load_trial(connection: Connection, run: Header, settings: Settings) -> Trial:
    state = connection.execute(_STATE, {"id": run.trial_id}).scalar_one()
    snapshot = Snapshot.model_validate(json.loads(get_file(connection, run.snapshot_sha256)))
    return Trial(id=run.trial_id, snapshot=snapshot, state=json.loads(state), settings=settings)


def save_state(connection: Connection, trial_id: str, state: Model) -> None:
    connection.execute(update(trials).where(trials.c.id == trial_id).values(state=canonical(state)))


def count_towards_faults(connection: Connection, trial_id: str, aimed: list[int]) -> dict[int, int]:
    """Count one more call for each of these faults, by position, and give their new counts."""
    this = trials.c.id == trial_id
    calls = json.loads(connection.scalar(select(trials.c.fault_calls).where(this)) or "{}")
    calls |= {str(index): calls.get(str(index), 0) + 1 for index in aimed}
    connection.execute(update(trials).where(this).values(fault_calls=canonical(calls)))
    return {index: calls[str(index)] for index in aimed}
