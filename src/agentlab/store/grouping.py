"""Group commit: the small writes that many runs are waiting to make go in one transaction.

A commit costs both sides more than such a write does. Nobody waits for company: a group is
whoever arrives while the one before it is committing.
"""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from anyio.lowlevel import RunVar
from sqlalchemy import Connection, func, select

from agentlab.core.cancelling import shield_from_cancel
from agentlab.store.database import Database
from agentlab.store.statements import Statement, commit, roll_back
from agentlab.store.strands import Lane

T = TypeVar("T")

_IN_TURN = Lane(1)
# A run that is locked, as by a slow tool, must neither hold up the others nor deadlock them.
_IMPATIENT = Statement(select(func.set_config("lock_timeout", "50ms", True)))
_GATHERING: RunVar[dict[Database, "_Group"]] = RunVar("gathering")


async def write_in_group(database: Database, work: Callable[[Connection], T]) -> T:
    """As `Database.write`. If the group is refused, `work` is called again, to commit alone."""
    if (gathering := _GATHERING.get(None)) is None:
        _GATHERING.set(gathering := {})
    if (group := gathering.get(database)) is None or group.results.done():
        group = gathering[database] = _Group(database, lambda: gathering.pop(database))
    place = len(group.works)
    group.works.append(work)
    results: list[T] | None = await shield_from_cancel(group.results)
    return await database.write(work) if results is None else results[place]


class _Group:
    def __init__(self, database: Database, close: Callable[[], object]) -> None:
        self._database, self._close = database, close
        self.works: list[Callable[[Connection], Any]] = []
        self.results = asyncio.create_task(_IN_TURN.run(self._commit))

    def _commit(self) -> list[Any] | None:
        """None only where it is certain that nothing was written."""
        self._close()
        with self._database.transaction() as connection:
            try:
                _IMPATIENT(connection)
                results = [work(connection) for work in self.works]
                commit(connection)
            except Exception:
                if connection.invalidated:
                    raise
                roll_back(connection)
                return None
            return results
