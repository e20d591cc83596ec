"""Remember what was worked out from a finished experiment, for as long as none of its rows change.

Pages and lists use it. A gate does not: it checks every seal each time.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from sqlalchemy import Connection, text

from agentlab.store.lab import Lab

T = TypeVar("T")

_MOST = 64

# PostgreSQL gives a row a new `xmin` whenever it is written, even with the triggers disabled.
_VERSIONS = "SELECT count(*) || ':' || coalesce(sum(xmin::text::bigint), 0) FROM"
_STAMP = text(
    f"""
    SELECT
        EXISTS (SELECT FROM jobs WHERE experiment_id = :id AND status IN ('queued', 'running')),
        ({_VERSIONS} experiments WHERE id = :id),
        ({_VERSIONS} attempts WHERE experiment_id = :id),
        ({_VERSIONS} charges WHERE experiment_id = :id),
        ({_VERSIONS} runs WHERE id = ANY (ids)),
        ({_VERSIONS} events WHERE run_id = ANY (ids)),
        ({_VERSIONS} assessments WHERE run_id = ANY (ids)),
        ({_VERSIONS} files)
    FROM (SELECT array_agg(run_id) AS ids FROM attempts WHERE experiment_id = :id) AS its
    """
)

_known: OrderedDict[Hashable, tuple[Hashable, Any]] = OrderedDict()
_lock = threading.Lock()


def loaded_once(lab: Lab, experiment_id: str, load: Callable[[Lab, str], T]) -> T:
    with lab.database.reading() as connection:
        stamp = stamp_of(connection, lab, experiment_id)
    return remembered((experiment_id, load), stamp, lambda: load(lab, experiment_id))


def stamp_of(connection: Connection, lab: Lab, experiment_id: str) -> Hashable:
    """Return what changes with the experiment and the trusted keys, or None while it runs."""
    active, *rows = connection.execute(_STAMP, {"id": experiment_id}).one()
    return None if active else (*rows, lab.keyring.stamp())


def remembered(key: Hashable, stamp: Hashable, work: Callable[[], T]) -> T:
    """Take the stamp first, so that a change during the work is not taken for part of it."""
    if stamp is None:
        return work()
    with _lock:
        known = _known.get(key)
    value: T = known[1] if known and known[0] == stamp else work()
    with _lock:
        _known[key] = stamp, value
        _known.move_to_end(key)
        if len(_known) > _MOST:
            _known.popitem(last=False)
    return value
