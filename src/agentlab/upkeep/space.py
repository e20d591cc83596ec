"""Give the space of deleted rows back to the file system, and measure what the lab takes."""

import os
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import Connection, func, select, text

from agentlab.core.errors import HarnessFault
from agentlab.core.models import Model
from agentlab.store.database import Database
from agentlab.store.lab import Lab
from agentlab.store.tables import jobs, metadata
from agentlab.upkeep.retention_rules import any_job_running

BUSY = "Jobs are running, and freeing the space would hold them up."
_SMALLEST_FIRST = text(
    "SELECT name FROM unnest(CAST(:names AS text[])) name ORDER BY pg_total_relation_size(name)"
)
_SPARE_SEGMENTS = text(
    "SELECT count(*) FROM pg_ls_waldir() WHERE name > pg_walfile_name(pg_current_wal_lsn())"
)


class Space(Model):
    """The lab's size: its own server's whole folder, or the size that another server reports."""

    database_bytes: int
    capture_bytes: int

    @property
    def total(self) -> int:
        return self.database_bytes + self.capture_bytes


def space_of(lab: Lab) -> Space:
    if lab.settings.database_url:
        with lab.database.reading() as connection:
            size = select(func.pg_database_size(func.current_database()))
            database = connection.execute(size).scalar_one()
    else:
        database = _on_disk(lab.settings.home / "postgres" / "data")
    return Space(database_bytes=database, capture_bytes=_on_disk(lab.settings.captures))


def compact(lab: Lab) -> str | None:
    """Give free space back to the disk, and return why some could not be, if so."""
    database = lab.database
    with closing(database.session()) as session:
        with database.transaction() as gate:
            # No job starts meanwhile, or its wait would count against its agent's time.
            gate.execute(text("LOCK TABLE jobs IN EXCLUSIVE MODE"))
            busy = any_job_running(gate)
            others = {"names": [name for name in metadata.tables if name != jobs.name]}
            tables = [] if busy else gate.scalars(_SMALLEST_FIRST, others).all()
            refusals = [_rewrite(database, session, table) for table in tables]
        refusals.append(BUSY if busy else _rewrite(database, session, jobs.name))
        why = next(filter(None, refusals), None)
        if why:
            with suppress(HarnessFault), database.explained():  # Autovacuum does it too, later.
                session.execute(text(f"VACUUM (SKIP_LOCKED) {', '.join(metadata.tables)}"))
        if not (lab.settings.database_url or busy):
            with suppress(HarnessFault), database.explained():
                _shrink_log(session)
    return why


def _rewrite(database: Database, session: Connection, table: str) -> str | None:
    try:
        with database.explained():
            # Others queue behind a rewrite that waits for its lock, so it must not wait long.
            session.execute(text("SET lock_timeout = '500ms'"))
            session.execute(text(f"VACUUM (FULL, ANALYZE) {table}"))
    except HarnessFault as error:
        said = str(getattr(error.__cause__, "orig", error)).partition("\n")[0]
        return f"The table `{table}` could not be rewritten ({said})."
    return None


def _shrink_log(session: Connection) -> None:
    """Make PostgreSQL delete its spare write-ahead log segments.

    PostgreSQL keeps up to a gigabyte of spare log segments, and drops only used ones.
    """
    session.execute(text("ALTER SYSTEM SET wal_recycle = off"))
    try:
        session.execute(select(func.pg_reload_conf()))
        for _ in range(session.execute(_SPARE_SEGMENTS).scalar_one()):
            session.execute(select(func.pg_logical_emit_message(False, "", "")))
            session.execute(select(func.pg_switch_wal()))
        session.execute(text("CHECKPOINT"))
    finally:
        session.execute(text("ALTER SYSTEM RESET wal_recycle"))
        session.execute(select(func.pg_reload_conf()))


def _on_disk(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).lstat().st_blocks * 512
    return total
