"""Plan a prune, and carry it out in a lab that may have changed since the plan."""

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
from agentlab.upkeep import deletion_groups as choosing
from agentlab.upkeep.deletion_groups import Lot, experiment_lots, spent_jobs, trial_lots
from agentlab.upkeep.retention_rules import among, any_job_running, held_captures, held_rows

_USED_SINCE = "It was used again after the plan was made."
_BIN = ".pruned-"


@dataclass(frozen=True)
class Sorted:
    """The groups that a prune deletes, and those that it keeps, each with the reason."""

    going: list[Lot]
    kept: list[tuple[Lot, str]]


def plan_prune(lab: Lab, names: Sequence[str], before: datetime | None) -> Sorted:
    """Plan to delete what is named, or else what was last used before a time."""
    library = Library(lab.settings.captures)
    with lab.database.reading() as connection:
        if before is None:
            lots = choosing.named(connection, library, names)
        else:
            lots = choosing.older_than(connection, library, before)
        rows = [lot for lot in lots if lot.kind != "capture"]
        held = held_rows(connection, lab, rows)
        held |= held_captures(connection, lab.settings, _sorted(rows, held).going)
    return _sorted(lots, held)


def prune(lab: Lab, plan: Sorted, before: datetime | None = None) -> Sorted:
    """Delete what the plan names, checking each group again under its locks."""
    rows = [lot for lot in plan.going if lot.kind != "capture"]
    with lab.database.transaction() as connection:
        held = _delete_rows(connection, lab, rows)
        if before:
            connection.execute(delete(jobs).where(spent_jobs(before)))
    held |= _delete_captures(lab, [lot.id for lot in plan.going if lot.kind == "capture"])
    done = _sorted(plan.going, held)
    return Sorted(done.going, [*plan.kept, *done.kept])


def _sorted(lots: Sequence[Lot], held: dict[str, str]) -> Sorted:
    return Sorted(
        [lot for lot in lots if lot.id not in held],
        [(lot, held[lot.id]) for lot in lots if lot.id in held],
    )


def _delete_rows(connection: Connection, lab: Lab, lots: Sequence[Lot]) -> dict[str, str]:
    # Whoever continues a trial, resumes an experiment or captures a repair needs one of these
    # locks. Runs come before experiments, as for every writer.
    ids = [lot.id for lot in lots]
    for key, wanted in ((runs.c.id, _runs_of(lots)), (experiments.c.id, ids)):
        connection.execute(select(key).where(among(key, wanted)).order_by(key).with_for_update())
    now = [
        *experiment_lots(connection, among(experiments.c.id, ids)),
        *trial_lots(connection, among(runs.c.trial_id, ids)),
    ]
    held = {lot.id: _USED_SINCE for lot in set(now) - set(lots)}
    held |= held_rows(connection, lab, _sorted(now, held).going)
    going = _sorted(now, held).going
    run_ids = _runs_of(going)
    connection.execute(delete(experiments).where(among(experiments.c.id, [g.id for g in going])))
    connection.execute(delete(jobs).where(among(jobs.c.run_id, run_ids)))
    theirs = select(runs.c.trial_id).where(among(runs.c.id, run_ids))
    connection.execute(delete(trials).where(trials.c.id.in_(theirs)))
    return held


def _runs_of(lots: Sequence[Lot]) -> list[str]:
    return [run_id for lot in lots for run_id in lot.run_ids]


def _delete_captures(lab: Lab, names: Sequence[str]) -> dict[str, str]:
    """Delete captures, renaming each first so that a crash leaves it whole or gone."""
    library, held = Library(lab.settings.captures), {}
    if names:
        with lab.database.transaction() as connection:
            # Whatever admits, starts or imports a run stores a file, so none is under way.
            connection.execute(text("LOCK TABLE files IN SHARE ROW EXCLUSIVE MODE"))
            held = held_captures(connection, lab.settings)
            for name in set(names) - held.keys():
                for path in (library.home / name, *library.indexes.glob(f"{name}.*")):
                    if os.path.lexists(path):
                        path.rename(library.home / f"{_BIN}{os.getpid()}-{path.name}")
    for path in library.home.glob(f"{_BIN}*"):
        _remove(path)
    return held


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
