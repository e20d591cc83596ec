"""Run one run at a time on a server that the lab did not start."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, nullcontext
from typing import Any

from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.store.lab import Lab
from agentlab.store.locks import exclusively, is_held
from agentlab.worlds.abilities import shared_server

_POLL_SECONDS = 0.1

_wanted: set[tuple[object, str]] = set()


def refuse_shared_state(runs: Iterable[tuple[Case, int]]) -> None:
    """Refuse a plan in which a run would meet what another left. Each case comes with its runs."""
    shared = [(case, n, server) for case, n in runs if (server := shared_server(case))]
    uses: Counter[str] = Counter()
    for _, count, server in shared:
        uses[server.address] += count
    for case, _, server in shared:
        if uses[server.address] > 1 and not server.repeatable:
            raise BadInput(
                "shared_state",
                f"{uses[server.address]:,} runs would use the server of {case.id}, and each would "
                "meet what the ones before it left there. Nothing was run.",
                server.advice,
            )


def require_idle_server(lab: Lab, case: Case) -> None:
    if server := shared_server(case):
        with lab.database.reading() as connection:
            if is_held(connection, _lock_name(server.address)):
                raise BadInput(
                    "conflict", f"A run is using the server of {case.id}.", "Wait until it ends."
                )


@asynccontextmanager
async def lock_shared_server(
    lab: Lab, case: Case, stop: asyncio.Future[Any]
) -> AsyncIterator[None]:
    """Wait until no other run, in any process, uses the case's server, or until `stop` is done."""
    server = shared_server(case)
    async with taking_turns(lab, _lock_name(server.address), stop) if server else nullcontext():
        yield


@asynccontextmanager
async def taking_turns(lab: Lab, name: str, stop: asyncio.Future[Any]) -> AsyncIterator[None]:
    """Hold a lock that all the lab's processes share, or go on without it once `stop` is done."""
    # Only one job of this process asks the database, so waiting costs no connections.
    while (lab.database, name) in _wanted and not stop.done():
        await asyncio.wait([stop], timeout=_POLL_SECONDS / 5)
    with ExitStack() as mine:
        if not stop.done():
            _wanted.add((lab.database, name))
            mine.callback(_wanted.discard, (lab.database, name))
        lock = ExitStack()

        def take() -> bool:
            lock.close()
            return lock.enter_context(exclusively(lab.database, name))

        try:
            while not (stop.done() or await asyncio.to_thread(take)):
                await asyncio.wait([stop], timeout=_POLL_SECONDS)
            yield
        finally:
            await asyncio.to_thread(lock.close)


def _lock_name(address: str) -> str:
    return f"server {address}"
