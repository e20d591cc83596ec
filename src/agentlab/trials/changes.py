"""What has changed in a trial's world since its newest run began."""

from sqlalchemy import Connection, select

from agentlab.contracts.changes import Change, changes_between
from agentlab.contracts.errors import BadInput
from agentlab.contracts.models import Json, Model
from agentlab.runs.lab import Lab
from agentlab.store.runs import NEWEST_FIRST, stored_run
from agentlab.store.tables import runs
from agentlab.store.trials import load_snapshot, read_state
from agentlab.trials.finding import find_trial, was_opened_here
from agentlab.worlds.registry import world_of


class Diff(Model):
    trial_id: str
    run_id: str
    world: str
    stage: int
    baseline: Json
    current: Json
    changes: list[Change]


def diff_trial(lab: Lab, name: str) -> Diff:
    with lab.database.reading() as connection:
        return read_diff(connection, find_trial(connection, name))


def read_diff(connection: Connection, trial_id: str) -> Diff:
    """It takes no lock and records nothing, so looking holds up no call and costs none."""
    if not was_opened_here(connection, trial_id):
        raise BadInput("invalid_target", "This trial was imported, without its state.")
    newest = select(runs).where(runs.c.trial_id == trial_id).order_by(*NEWEST_FIRST).limit(1)
    run = stored_run(connection.execute(newest).one()).header
    snapshot = load_snapshot(connection, run)
    contents = world_of(snapshot.case).contents
    baseline, current = contents(snapshot.state), contents(read_state(connection, trial_id))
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
