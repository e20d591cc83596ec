"""What a worker hands to a job, and the one way in which a job's slow part is cut short."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection

from agentlab.contracts.errors import HarnessFault, LabError
from agentlab.contracts.redaction import Redactor
from agentlab.contracts.results import Ending
from agentlab.runs.disclosure import disclosed_error
from agentlab.runs.jobs import Job, hold
from agentlab.runs.lab import Lab
from agentlab.runs.switchboard import Switchboard

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Duty:
    """Jobs are never cancelled as tasks, which could lose a commit. `stop` asks them to end."""

    lab: Lab
    job: Job
    switchboard: Switchboard
    stop: asyncio.Future[Ending]

    async def commit(self, write: Callable[[Connection], T]) -> T:
        """Write in one transaction that carries the job's claim."""

        def claimed(connection: Connection) -> T:
            hold(connection, self.job)
            return write(connection)

        return await self.lab.database.write(claimed)

    async def attempt(self, work: Coroutine[Any, Any, object]) -> Ending:
        """Run `work` until it ends or the job is stopped, and say how that went."""
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, self.stop]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            return self.stop.result()
        error = task.exception()
        return Ending(status="completed") if error is None else ending_for(error)


def ending_for(error: BaseException) -> Ending:
    if not isinstance(error, LabError):
        log.error("A job crashed", exc_info=error)
        error = HarnessFault("internal", f"The lab crashed with {type(error).__name__}.")
    ending = Ending.failing(error)
    # An ending is sealed, shown and exported.
    return Redactor().model(ending.model_copy(update={"error": disclosed_error(ending.error)}))
