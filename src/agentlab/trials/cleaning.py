"""Removing a person's trial, with its runs and its token, once nothing is using it."""

from sqlalchemy import Connection, delete, exists, select

from agentlab.core.errors import Refused
from agentlab.core.models import Model
from agentlab.gateway.grants import working_token_hash
from agentlab.runner.jobs import ACTIVE
from agentlab.store.lab import Lab
from agentlab.store.tables import jobs, repair_grounds, runs, trials
from agentlab.trials.finding import Held, hold_own_trial


class Cleaned(Model):
    trial_id: str
    run_ids: list[str]


def clean_trial(lab: Lab, name: str, *, abandon: bool = False) -> Cleaned:
    """`abandon` says that nobody is working in its open run any more."""
    with lab.database.transaction() as connection:
        held = hold_own_trial(connection, lab, name)
        own = select(runs.c.id).where(runs.c.trial_id == held.trial.id).order_by(runs.c.started_at)
        run_ids = list(connection.scalars(own))
        _require_unused(connection, held, run_ids, abandon)
        connection.execute(delete(jobs).where(jobs.c.run_id.in_(run_ids)))
        connection.execute(delete(trials).where(trials.c.id == held.trial.id))
    if held.run.status == "running":
        held.world.close(held.trial.snapshot)
    return Cleaned(trial_id=held.trial.id, run_ids=run_ids)


def _require_unused(connection: Connection, held: Held, run_ids: list[str], abandon: bool) -> None:
    in_use = held.run.status == "running" and working_token_hash(connection, held.trial.id)
    if in_use and not abandon:
        raise Refused(
            "conflict",
            "This trial is in use: its run is open, and its token still works.",
            "Finish it, or add --abandon if nobody is working in it.",
        )
    if connection.scalar(select(exists().where(ACTIVE, jobs.c.run_id.in_(run_ids)))):
        raise Refused("conflict", "This trial is in use: a job is reading its run.", "Let it end.")
    resting = select(repair_grounds).where(repair_grounds.c.id.in_(run_ids))
    if found := connection.execute(resting).first():
        raise Refused(
            "conflict", f"Repair {found.repair_id[:8]} rests on run {found.id[:8]} of this trial."
        )
