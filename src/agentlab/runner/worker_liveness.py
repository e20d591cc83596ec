"""Track live workers. Each holds one advisory lock, which ends with its connection."""

from sqlalchemy import Connection, func, select, text

from agentlab.store.tables import worker_ids

# The first half of the two-part key. The second is the worker's number, negative if it is private.
_WORKERS = 0x4C41_4231


def register_worker(session: Connection, *, shared: bool) -> int:
    """Take a new worker number and its lock, for as long as the session lasts."""
    number = session.execute(select(worker_ids.next_value())).scalar_one()
    worker = number if shared else -number
    session.execute(select(func.pg_advisory_lock(_WORKERS, worker)))
    return worker


def is_private(worker: int | None) -> bool:
    """Tell whether a worker lives inside one command, and runs only that command's jobs."""
    return worker is not None and worker < 0


def is_gone(connection: Connection, worker: int) -> bool:
    """Tell whether a worker has died. Of two transactions that ask at once, one is told yes."""
    return bool(connection.scalar(select(func.pg_try_advisory_xact_lock(_WORKERS, worker))))


def shared_workers(connection: Connection) -> int:
    """Count the workers that would take an unowned job."""
    query = text(
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2"
        " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        " AND classid::bigint = :workers AND objid::bigint < 2147483648"
    )
    return int(connection.execute(query, {"workers": _WORKERS}).scalar_one())
