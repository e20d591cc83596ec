"""Deleting the files by hash, and the versions of agents, that nothing needs any more."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from sqlalchemy import Connection, delete, except_, func, select, text

from agentlab.contracts.errors import HarnessFault
from agentlab.store.database import Database
from agentlab.store.tables import agent_versions, files, named_files, needed_files
from agentlab.upkeep.holds import any_job_running

_VERSIONS_KEPT = 2
"""`NAME@previous` is the last that was run from disk, or the one before if the file is that one."""
_POINTING_AT_FILES = ("snapshot_sha256", "agent_sha256")


def sweep_files(database: Database) -> int | None:
    """How many went. Admissions and starts wait meanwhile, and store again what they lack.

    None if a job is running, since its wait to store a file would count against its agent's time.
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
    """Each deleted file is looked for in `runs`. Lasting indexes for that would slow every run."""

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
