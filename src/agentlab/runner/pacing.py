"""Pace an experiment's calls to a model, across workers, once its provider has answered 429.

The pace drops by a fifth at a refusal, and then grows by 4% a second, so it stays just under the
provider's limit. A process that has met no refusal lately asks the database nothing.
"""

import asyncio
import time
from collections import defaultdict, deque
from dataclasses import dataclass

from sqlalchemy import Double, cast, func, update
from sqlalchemy.dialects.postgresql import insert

from agentlab.store.database import Database
from agentlab.store.tables import paces

_SLOWDOWN, _GROWTH = 0.8, 0.04
_SLOWEST, _LEAST_AT_FIRST = 0.1, 5.0
_PACED_SECONDS = 120
_NOW = cast(func.extract("epoch", func.clock_timestamp()), Double)

_paced_until: dict[tuple[str, str], float] = {}
_served_at: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=1_000))


@dataclass(frozen=True)
class Pace:
    """One call's place in the pace. `slowdowns` is None if the call was not paced."""

    database: Database
    experiment_id: str
    model: str
    slowdowns: int | None = None

    def served(self) -> None:
        _served_at[self.model].append(time.monotonic())

    async def refused(self) -> None:
        """Start pacing, or slow down. A call paced before the last slowdown is old news."""
        now = time.monotonic()
        _paced_until[self.experiment_id, self.model] = now + _PACED_SECONDS
        lately = max(sum(at > now - 1 for at in _served_at[self.model]), _LEAST_AT_FIRST)
        row = {"experiment_id": self.experiment_id, "model": self.model, "per_second": lately}
        slower = func.greatest(paces.c.per_second * _SLOWDOWN, _SLOWEST)
        starting_or_slowing = (
            insert(paces)
            .values({**row, "next_at": _NOW, "slowdowns": 0})
            .on_conflict_do_update(
                index_elements=["experiment_id", "model"],
                set_={"per_second": slower, "slowdowns": paces.c.slowdowns + 1},
                where=paces.c.slowdowns == self.slowdowns,
            )
        )
        await self.database.run(lambda connection: connection.execute(starting_or_slowing).close())


async def wait_for_turn(database: Database, experiment_id: str, model: str) -> Pace:
    model = ascii(model)  # A program names its own, and a column takes no NUL.
    if _paced_until.get((experiment_id, model), 0) < time.monotonic():
        return Pace(database, experiment_id, model)
    rate = paces.c.per_second
    taking = (
        update(paces)
        .where(paces.c.experiment_id == experiment_id, paces.c.model == model)
        .values(
            next_at=func.greatest(paces.c.next_at + 1 / rate, _NOW),
            per_second=rate + _GROWTH * func.least(rate, 1),
        )
        .returning(paces.c.next_at - _NOW, paces.c.slowdowns)
    )
    wait, slowdowns = await database.run(lambda to: to.execute(taking).first() or (0, None))
    await asyncio.sleep(wait)
    return Pace(database, experiment_id, model, slowdowns)
