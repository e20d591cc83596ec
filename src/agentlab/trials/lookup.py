"""Find a person's trial by name, and lock it."""

from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from agentlab.core.errors import BadInput
from agentlab.core.worlds import Trial, World
from agentlab.store.lab import Lab
from agentlab.store.records import Header
from agentlab.store.runs import NEWEST_FIRST, find_id, require_visible
from agentlab.store.tables import grants, runs, trials
from agentlab.store.trials import lock_trial
from agentlab.worlds.registry import world_of

_HINT = "`agentlab trial start CASE` makes one and prints its ID."


class LockedTrial(NamedTuple):
    """A trial whose newest run is locked, so that no call starts or commits."""

    run: Header
    trial: Trial

    @property
    def world(self) -> World:
        return world_of(self.trial.snapshot.case)


def find_trial(connection: Connection, name: str) -> str:
    """Find a trial's ID from `latest`, or from the start of its ID or of one of its runs'."""
    newest = select(runs.c.id, runs.c.trial_id).order_by(*NEWEST_FIRST).limit(1)
    if name.strip().lower() == "latest":
        newest = newest.where(runs.c.agent_name == "person", runs.c.agent_kind == "person")
    else:
        try:
            trial_id = find_id(connection, trials.c.id, name, noun="trial", listing=_HINT)
            newest = newest.where(runs.c.trial_id == trial_id)
        except BadInput as error:
            if error.code != "not_found":
                raise
            run_id = find_id(connection, runs.c.id, name, noun="trial", listing=_HINT)
            newest = newest.where(runs.c.id == run_id)
    if (found := connection.execute(newest).first()) is None:
        raise BadInput("not_found", "There is no such trial.", _HINT)
    require_visible(connection, found.id)
    return str(found.trial_id)


def was_opened_here(connection: Connection, trial_id: str) -> bool:
    """Tell whether a trial was started in this lab.

    An imported trial has no grant. Any code in its case is untrusted, and is never run.
    """
    return bool(connection.scalar(select(exists().where(grants.c.trial_id == trial_id))))


def lock_named_trial(connection: Connection, lab: Lab, name: str) -> LockedTrial:
    trial_id = find_trial(connection, name)
    found = lock_trial(connection, trial_id, lab.settings)
    if found is None:
        raise BadInput("not_found", "There is no such trial.", _HINT)
    return LockedTrial(*found)


def lock_own_trial(connection: Connection, lab: Lab, name: str) -> LockedTrial:
    locked = lock_named_trial(connection, lab, name)
    if locked.run.agent_kind != "person":
        raise BadInput("conflict", "The lab drove this trial, so it is not a person's.", _HINT)
    if not was_opened_here(connection, locked.trial.id):
        raise BadInput("conflict", "This trial was imported, so it can only be looked at.", _HINT)
    return locked
