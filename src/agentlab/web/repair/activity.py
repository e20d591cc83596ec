"""The try that is running now, from counts alone, which is all that a holdout may show."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, select, text

from agentlab.contracts.canonical import sha256
from agentlab.experiments.progress import Progress, progress_of
from agentlab.experiments.saved import experiment_of
from agentlab.repairs.repair import Repair
from agentlab.store.tables import experiments

_HELD = text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    " AND (classid::bigint << 32 | objid::bigint) = :key"
)


@dataclass(frozen=True)
class Activity:
    stage: Literal["validation", "holdout"]
    progress: Progress


def being_validated(connection: Connection, repair_id: str) -> bool:
    """It only looks at the lock. Taking it for a moment could turn a real `validate` away."""
    key = int(sha256(f"validate {repair_id}".encode())[:15], 16)
    return bool(connection.scalar(_HELD, {"key": key}))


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
