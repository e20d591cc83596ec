"""The try that is running now, from counts alone, which is all that a holdout may show."""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import Connection, func, select, text

from agentlab.contracts.canonical import sha256
from agentlab.experiments.progress import Progress, progress_of
from agentlab.repairs.repair import Repair
from agentlab.store.tables import attempts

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

    def progress(experiment_id: str) -> Progress:
        slots = select(func.count(attempts.c.slot.distinct()))
        planned = connection.scalar(slots.where(attempts.c.experiment_id == experiment_id))
        return progress_of(connection, experiment_id, planned or 0)

    if (holdout := progress(last.frozen.holdout_id)).planned:
        return Activity("holdout", holdout)
    return Activity("validation", progress(last.frozen.validation_id))
