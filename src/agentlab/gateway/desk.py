"""The gateway as an event loop meets it: calls in strands, errors as replies, and who is told."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from agentlab.core.errors import AgentFailure, BadInput, HarnessFault, LabError
from agentlab.core.replies import Reply
from agentlab.core.results import Traffic
from agentlab.gateway.calls import Call
from agentlab.gateway.dispatch import Gateway
from agentlab.gateway.offer import SUBMIT_ROUTE
from agentlab.store.strands import Lane

MAX_BODY_BYTES = 256 * 1024

log = logging.getLogger(__name__)

# A call holds a database connection for as long as its tool takes. In a lane of their own, slow
# tools leave room for claiming, cancelling and sealing.
_CALLS = Lane(10)


@dataclass(frozen=True)
class Watch:
    """What a run's driver hears of its agent's calls, since a program will not tell it."""

    secrets: Sequence[str] = field(default=(), repr=False)
    """The values from the agent's `env` that are kept out of its saved model calls."""
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    doomed: asyncio.Future[LabError] = field(default_factory=asyncio.Future)
    """Why nothing that the agent does next can matter."""

    def doom(self, error: LabError) -> None:
        if not (self.answered.is_set() or self.doomed.done()):
            self.doomed.set_result(error)


@dataclass(frozen=True)
class Desk:
    gateway: Gateway
    _watches: dict[str, Watch] = field(default_factory=dict, repr=False)

    @contextmanager
    def watching(self, token: str, watch: Watch) -> Iterator[Watch]:
        self._watches[token] = watch
        try:
            yield watch
        finally:
            del self._watches[token]

    async def briefing(self, token: str, *, sent: bool = False) -> Reply:
        return await self._serve(
            token, lambda: Reply(200, self.gateway.briefing(token, sent=sent).model_dump())
        )

    async def count(self, token: str, traffic: Traffic) -> None:
        def add() -> Reply:
            self.gateway.count(token, traffic)
            return Reply(200, {})

        await self._serve(token, add)

    async def call(self, token: str, call: Call) -> Reply:
        watch = self._watches.get(token)
        reply = await self._serve(token, lambda: self.gateway.call(token, call))
        if watch and reply.ok and call.route == SUBMIT_ROUTE:
            watch.answered.set()
        return reply

    async def _serve(self, token: str, work: Callable[[], Reply]) -> Reply:
        try:
            reply = await _CALLS.run(work)
        except LabError as error:
            reply = Reply.refusing(error)
        except Exception:
            log.exception("The gateway crashed")
            reply = Reply.refusing(HarnessFault("gateway_crashed", "The lab's gateway crashed."))
        if (watch := self._watches.get(token)) and not reply.ok:
            refusal = reply.body["error"]
            # Such a fault may have left no receipt, and would then be taken for the agent's.
            if reply.lab_fault:
                watch.doom(HarnessFault(**refusal))
            elif refusal["code"] == "limit_reached":
                watch.doom(AgentFailure(**refusal))
        return reply


def too_large() -> BadInput:
    return BadInput("too_large", f"A body may take at most {MAX_BODY_BYTES:,} bytes.")
