"""A lab's data in the lots by which it is deleted. Nothing smaller than a lot ever goes."""

import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, exists, func, select

from agentlab.contracts.captures import CAPTURE_ID
from agentlab.store.tables import attempts, experiments, jobs, runs

Kind = Literal["experiment", "trial", "capture"]

_IN_AN_EXPERIMENT = exists().where(attempts.c.run_id == runs.c.id)
_ENDED = func.max(func.coalesce(runs.c.finished_at, runs.c.started_at))
_JOB_WITHOUT_RUN = ~exists().where(runs.c.id == jobs.c.run_id) & jobs.c.experiment_id.is_(None)


@dataclass(frozen=True)
class Lot:
    """An experiment with its runs and its ledger, a trial with its runs, or a capture.

    A run that is in no experiment is a trial's only run, or one of its chain.
    """

    kind: Kind
    id: str
    last_used: datetime
    run_ids: tuple[str, ...] = ()


def experiment_lots(connection: Connection, *conditions: ColumnElement[bool]) -> list[Lot]:
    started = func.array_remove(func.array_agg(runs.c.id), None)
    query = (
        select(experiments.c.id, func.greatest(experiments.c.created_at, _ENDED), started)
        .select_from(experiments)
        .outerjoin(attempts, attempts.c.experiment_id == experiments.c.id)
        .outerjoin(runs, runs.c.id == attempts.c.run_id)
        .where(*conditions)
        .group_by(experiments.c.id)
    )
    return _lots(connection, "experiment", query)


def trial_lots(connection: Connection, *conditions: ColumnElement[bool]) -> list[Lot]:
    query = (
        select(runs.c.trial_id, _ENDED, func.array_agg(runs.c.id))
        .where(~_IN_AN_EXPERIMENT, *conditions)
        .group_by(runs.c.trial_id)
    )
    return _lots(connection, "trial", query)


def capture_lots(home: Path) -> list[Lot]:
    """The lab's own, each as old as its ID says. The bundled ones are part of the program."""
    names = sorted(each.name for each in home.glob("*") if re.fullmatch(CAPTURE_ID, each.name))
    return [Lot("capture", name, _made_at(home / name)) for name in names]


def spent_jobs(before: datetime) -> ColumnElement[bool]:
    """Recordings and jobs that never started their run, which belong to no lot."""
    ended = jobs.c.status.not_in(["queued", "running"])
    return ended & _JOB_WITHOUT_RUN & (jobs.c.created_at < before)


def _lots(connection: Connection, kind: Kind, query: Any) -> list[Lot]:
    found = [Lot(kind, name, at, tuple(sorted(ids))) for name, at, ids in connection.execute(query)]
    return sorted(found, key=lambda lot: (lot.last_used, lot.id))


def _made_at(folder: Path) -> datetime:
    try:
        return datetime.strptime(folder.name[:16], "%Y%m%dT%H%M%S%z")
    except ValueError:
        return datetime.fromtimestamp(os.lstat(folder).st_mtime, UTC)
