"""Plan a prune, and carry it out in a lab that may have changed since the plan.

A job that is admitted just as its capture goes fails with `capture_missing`, and is unjudged.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from sqlalchemy import Connection, delete, except_, func, select, text

from agentlab.captures.library import Library
from agentlab.core.errors import HarnessFault
from agentlab.store.database import Database
from agentlab.store.lab import Lab
from agentlab.store.tables import (
    agent_versions,
    experiments,
    files,
    jobs,
    named_files,
    needed_files,
    runs,
    trials,
)
from agentlab.upkeep import deletion_groups
from agentlab.upkeep.deletion_groups import (
    DeletionGroup,
    experiment_groups,
    jobs_without_runs,
    trial_groups,
)
from agentlab.upkeep.retention_rules import among, any_job_running, retained_captures, retained_rows

_USED_SINCE = "It was used again after the plan was made."
_DELETED_PREFIX = ".pruned-"


@dataclass(frozen=True)
class PrunePlan:
    """The groups that a prune deletes, and those that it keeps, each with the reason."""

    going: list[DeletionGroup]
    kept: list[tuple[DeletionGroup, str]]


def plan_prune(lab: Lab, names: Sequence[str], before: datetime | None) -> PrunePlan:
    """Plan to delete what is named, or else what was last used before a time."""
    library = Library(lab.settings.captures)
    with lab.database.reading() as connection:
        if before is None:
            groups = deletion_groups.named(connection, library, names)
        else:
            groups = deletion_groups.older_than(connection, library, before)
        rows = [group for group in groups if group.kind != "capture"]
        retained = retained_rows(connection, lab, rows)
        retained |= retained_captures(connection, lab.settings, _partition(rows, retained).going)
    return _partition(groups, retained)


def prune(lab: Lab, plan: PrunePlan, before: datetime | None = None) -> PrunePlan:
    """Delete what the plan names, checking each group again under its locks."""
    rows = [group for group in plan.going if group.kind != "capture"]
    with lab.database.transaction() as connection:
        retained = _delete_rows(connection, lab, rows)
        if before:
            connection.execute(delete(jobs).where(jobs_without_runs(before)))
    retained |= _delete_captures(lab, [group.id for group in plan.going if group.kind == "capture"])
    done = _partition(plan.going, retained)
    return PrunePlan(done.going, [*plan.kept, *done.kept])


def _partition(groups: Sequence[DeletionGroup], retained: dict[str, str]) -> PrunePlan:
    return PrunePlan(
        [group for group in groups if group.id not in retained],
        [(group, retained[group.id]) for group in groups if group.id in retained],
    )


def _delete_rows(
    connection: Connection, lab: Lab, groups: Sequence[DeletionGroup]
) -> dict[str, str]:
    # Whoever continues a trial, resumes an experiment or captures a repair needs one of these
    # locks. Runs come before experiments, as for every writer.
    ids = [group.id for group in groups]
    for key, wanted in ((runs.c.id, _runs_of(groups)), (experiments.c.id, ids)):
        connection.execute(select(key).where(among(key, wanted)).order_by(key).with_for_update())
    now = [
        *experiment_groups(connection, among(experiments.c.id, ids)),
        *trial_groups(connection, among(runs.c.trial_id, ids)),
    ]
    retained = {group.id: _USED_SINCE for group in set(now) - set(groups)}
    retained |= retained_rows(connection, lab, _partition(now, retained).going)
    going = _partition(now, retained).going
    run_ids = _runs_of(going)
    connection.execute(delete(experiments).where(among(experiments.c.id, [g.id for g in going])))
    connection.execute(delete(jobs).where(among(jobs.c.run_id, run_ids)))
    theirs = select(runs.c.trial_id).where(among(runs.c.id, run_ids))
    connection.execute(delete(trials).where(trials.c.id.in_(theirs)))
    return retained


def _runs_of(groups: Sequence[DeletionGroup]) -> list[str]:
    return [run_id for group in groups for run_id in group.run_ids]


def _delete_captures(lab: Lab, names: Sequence[str]) -> dict[str, str]:
    """Delete captures, renaming each first so that a crash leaves it whole or gone."""
    library, retained = Library(lab.settings.captures), {}
    if names:
        with lab.database.transaction() as connection:
            # Whatever admits, starts or imports a run stores a file, so none is under way.
            connection.execute(text("LOCK TABLE files IN SHARE ROW EXCLUSIVE MODE"))
            retained = retained_captures(connection, lab.settings)
            for name in set(names) - retained.keys():
                for path in (library.home / name, *library.indexes.glob(f"{name}.*")):
                    if os.path.lexists(path):
                        path.rename(library.home / f"{_DELETED_PREFIX}{os.getpid()}-{path.name}")
    for path in library.home.glob(f"{_DELETED_PREFIX}*"):
        _remove(path)
    return retained


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


_VERSIONS_KEPT = 2
"""`NAME@previous` is the last that was run from disk, or the one before if the file is that one."""
_POINTING_AT_FILES = ("snapshot_sha256", "agent_sha256")


def sweep_files(database: Database) -> int | None:
    """Delete the stored files that nothing needs, and count them.

    Admissions and starts wait meanwhile, and store again what they lack. None if a job is running,
    since its wait to store a file would count against its agent's time.
    """
    with _indexed(database), database.transaction() as connection:
        connection.execute(text("LOCK TABLE files IN SHARE ROW EXCLUSIVE MODE"))
        if any_job_running(connection):
            return None
        _forget_versions(connection)
        unneeded = except_(select(files.c.sha256), select(needed_files))
        return connection.execute(delete(files).where(files.c.sha256.in_(unneeded))).rowcount


def _forget_versions(connection: Connection) -> None:
    stored = agent_versions.c
    place = func.row_number().over(partition_by=stored.name, order_by=stored.on_disk_at.desc())
    ranked = select(stored.sha256, place.label("place")).where(stored.on_disk_at.is_not(None))
    by_age = ranked.subquery()
    recent = select(by_age.c.sha256).where(by_age.c.place <= _VERSIONS_KEPT)
    unneeded = except_(select(stored.sha256), recent, select(named_files))
    connection.execute(delete(agent_versions).where(stored.sha256.in_(unneeded)))


@contextmanager
def _indexed(database: Database) -> Iterator[None]:
    """Index the columns of `runs` that name files, for a while. Lasting indexes slow every run."""

    def for_each(statement: str) -> None:
        with closing(database.session()) as session, database.explained():
            for column in _POINTING_AT_FILES:
                session.execute(text(statement.format(column)))

    drop = "DROP INDEX CONCURRENTLY IF EXISTS sweeping_{0}"
    for_each(drop)  # One that a killed prune left may be half built.
    with suppress(HarnessFault):  # Such as for lack of room. It only saves time.
        for_each("CREATE INDEX CONCURRENTLY sweeping_{0} ON runs ({0})")
    yield
    for_each(drop)
