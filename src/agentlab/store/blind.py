"""A repair's holdout stays out of sight until a person has decided that repair."""

from typing import Any

from sqlalchemy import Connection, select

from agentlab.contracts.errors import BadInput
from agentlab.store.tables import attempts, experiments, repairs

UNDECIDED = ("captured", "triaged", "validating")
# Under other names, so that they are not taken for the tables of the query that these go into.
_experiment, _attempt = experiments.alias(), attempts.alias()

BLIND_EXPERIMENTS = (
    select(_experiment.c.id)
    .join(repairs, repairs.c.id == _experiment.c.holdout_of)
    .where(repairs.c.state.in_(UNDECIDED))
)
BLIND_RUNS = select(_attempt.c.run_id).where(_attempt.c.experiment_id.in_(BLIND_EXPERIMENTS))


def in_sight(connection: Connection, found: str, blind: Any = BLIND_RUNS) -> str:
    """The ID again, unless it is among those that `blind` selects."""
    if connection.scalar(blind.where(blind.selected_columns[0] == found)):
        raise BadInput(
            "forbidden",
            "That is part of a repair's holdout, which stays blind until the repair is accepted, "
            "rejected, superseded or stale.",
        )
    return found
