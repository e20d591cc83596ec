"""The try that is running now, from counts alone, which is all that a holdout may show."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, select

from agentlab.experiments.progress import Progress, progress_of
from agentlab.experiments.saved import experiment_of
from agentlab.repairs.history import validation_lock
from agentlab.repairs.repair import Repair
from agentlab.store.locks import is_held
from agentlab.store.tables import experiments


@dataclass(frozen=True)
class Activity:
    stage: Literal["validation", "holdout"]
    progress: Progress


def being_validated(connection: Connection, repair_id: str) -> bool:
    return is_held(connection, validation_lock(repair_id))


def activity_of(connection: Connection, repair: Repair) -> Activity | None:
    last = repair.tries[-1] if repair.tries and repair.state == "validating" else None
    if last is None or last.evaluation or not being_validated(connection, repair.id):
        return None
    frozen = last.frozen
    begun = select(experiments).where(
        experiments.c.id.in_([frozen.validation_id, frozen.holdout_id])
    )
    plans = {row.id: experiment_of(row).plan for row in connection.execute(begun)}
    now = frozen.holdout_id if frozen.holdout_id in plans else frozen.validation_id
    progress = progress_of(connection, now, plans.get(now))
    return Activity("holdout" if now == frozen.holdout_id else "validation", progress)
