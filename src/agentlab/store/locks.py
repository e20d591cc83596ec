"""Named locks that span transactions and hosts, and die with the process that holds them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy import Connection, func, select, text

from agentlab.core.canonical import sha256
from agentlab.store.database import Database

_HELD = text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    " AND (classid::bigint << 32 | objid::bigint) = :key"
)


@contextmanager
def exclusively(database: Database, name: str, *, wait: bool = False) -> Iterator[bool]:
    """Take a named lock for the length of the block, and yield whether that succeeded."""
    take = func.pg_advisory_lock if wait else func.pg_try_advisory_lock
    with closing(database.session()) as session:
        with database.explained():
            held = session.scalar(select(take(_key(name)))) is not False
        yield held
        with database.explained():  # Closing would free it too, but only a moment later.
            session.execute(select(func.pg_advisory_unlock_all()))


def is_held(connection: Connection, name: str) -> bool:
    """Tell whether a lock is held, without taking it, which could turn someone else away."""
    return bool(connection.scalar(_HELD, {"key": _key(name)}))


def _key(name: str) -> int:
    return int(sha256(name.encode())[:15], 16)
