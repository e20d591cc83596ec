"""Serve tool calls, overlapping all that need no order, and turn their errors into replies.

A tool runs in a thread, and holds no connection or database lock while it does.
Within one trial, calls are admitted in the order of their arrival, and then:

- reads, and all calls to an external service, overlap;
- writes to a simulated world go one at a time;
- an answer waits until every earlier call has its receipt;
- a write that a fault put off runs after the next call, or before an answer.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.canonical import compact
from agentlab.core.errors import AgentFailure, BadInput, HarnessFault, LabError
from agentlab.core.replies import Reply
from agentlab.core.results import Traffic
from agentlab.gateway.calls import Call, Performed, perform, tools_closed
from agentlab.gateway.grants import hash_token, read_granted
from agentlab.gateway.late_writes import run_late_writes
from agentlab.gateway.transactions import (
    Admitted,
    admit,
    commit,
    count_for_faults,
    leaves_only_a_receipt,
    refresh,
    save_receipt,
)
from agentlab.gateway.trial_tools import SUBMIT_ROUTE, tools_for
from agentlab.store.lab import Lab
from agentlab.store.records import Header
from agentlab.store.trials import add_traffic

T = TypeVar("T")

MOST_AT_ONCE = 64
"""The calls of one trial that may run at the same time."""
_POLL_SECONDS = 0.5

log = logging.getLogger(__name__)

# Threads start as they are needed. The bound that matters is each trial's own.
_TOOL_THREADS = ThreadPoolExecutor(256 * MOST_AT_ONCE, thread_name_prefix="tool")


@dataclass
class Watch:
    """What the gateway tells the runner about an agent's calls."""

    clock_stopped: Callable[[], AbstractContextManager[None]] = nullcontext
    """Entered for as long as the lab, and not a tool, keeps a call waiting."""
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: str | None = None
    """Why the agent's latest answer was not taken."""
    failure: asyncio.Future[LabError] = field(default_factory=asyncio.Future)
    """The first error that decides the run, whatever the agent does next."""

    def fail(self, error: LabError) -> None:
        if not (self.answered.is_set() or self.failure.done()):
            self.failure.set_result(error)


class _TrialCalls:
    """The calls that one trial has in this process, and the locks that order them."""

    def __init__(self) -> None:
        self.watch = Watch()
        self.admission, self.writing, self._database = (
            asyncio.Lock(),
            asyncio.Lock(),
            asyncio.Lock(),
        )
        self.slots = asyncio.Semaphore(MOST_AT_ONCE)
        self.in_flight: set[asyncio.Task[Reply]] = set()
        self.admitted = 0
        self.closed = False

    @asynccontextmanager
    async def holding(self, lock: asyncio.Lock | asyncio.Semaphore) -> AsyncIterator[None]:
        with self.watch.clock_stopped():
            await lock.acquire()
        try:
            yield
        finally:
            lock.release()

    async def in_database(
        self,
        execute: Callable[[Callable[[Connection], T]], Awaitable[T]],
        work: Callable[[Connection], T],
    ) -> T:
        """Do work in the database. A trial does one piece at a time, so it starves no other."""
        with self.watch.clock_stopped():
            async with self._database:
                return await execute(work)

    async def wait_until_idle(self) -> None:
        if self.in_flight:
            with self.watch.clock_stopped():
                await asyncio.wait(self.in_flight)


class Gateway:
    def __init__(
        self, lab: Lab, on_answer: Callable[[Connection, Header], None] | None = None
    ) -> None:
        """Serve a lab's trials. `on_answer` is called in the transaction that saves an answer."""
        self._lab, self._on_answer = lab, on_answer
        self._trials = WeakValueDictionary[str, _TrialCalls]()

    @contextmanager
    def watching(self, token: str, watch: Watch) -> Iterator[None]:
        calls = self._calls_of(hash_token(token))
        calls.watch = watch
        try:
            yield
        finally:
            calls.watch = Watch()

    @asynccontextmanager
    async def paused(self, token_sha256: str, *, closing: bool = False) -> AsyncIterator[None]:
        """Hold back a trial's new calls, once those in flight have their receipts.

        With `closing`, calls whose tools have yet to start are refused.
        """
        calls = self._calls_of(token_sha256)
        calls.closed = calls.closed or closing
        async with calls.admission:
            await calls.wait_until_idle()
            yield

    async def briefing(self, token: str, *, sent: bool = False) -> Reply:
        """List the task and the tools. If that is `sent` as a reply, it counts as traffic."""

        def read(connection: Connection) -> Reply:
            run, trial, *_ = read_granted(connection, token, self._lab.settings)
            briefing = tools_for(trial).briefing
            if sent:
                listing = Traffic(round_trips=1, response_bytes=len(compact(briefing)))
                add_traffic(connection, run, listing)
            return Reply(200, briefing.model_dump())

        calls = self._calls_of(hash_token(token))
        return await _as_reply(calls.watch, calls.in_database(self._lab.database.run, read))

    async def count(self, token: str, traffic: Traffic) -> None:
        """Count a request whose size no receipt holds."""

        def add(connection: Connection) -> Reply:
            run = read_granted(connection, token, self._lab.settings).run
            add_traffic(connection, run, traffic)
            return Reply(200, {})

        calls = self._calls_of(hash_token(token))
        await _as_reply(calls.watch, calls.in_database(self._lab.database.run, add))

    async def wait_for_end(self, token: str) -> None:
        """Wait until the token's run has its answer or has ended, which another process may do."""

        def open_run(connection: Connection) -> str | None:
            granted = read_granted(connection, token, self._lab.settings)
            return None if granted.answered or granted.run.status != "running" else granted.run.id

        with suppress(LabError):  # The run's end revokes its token.
            run_id = await self._lab.database.run(open_run)
            while run_id and run_id == await self._lab.database.run(open_run):
                await asyncio.sleep(_POLL_SECONDS)

    async def call(self, token: str, call: Call) -> Reply:
        """Serve one call. It gets its receipt even if the caller gives up on it."""
        calls = self._calls_of(hash_token(token))
        watch = calls.watch
        reply = await shield_from_cancel(_as_reply(watch, self._serve(calls, token, call)))
        if reply.ok and call.route == SUBMIT_ROUTE:
            watch.answered.set()
        elif call.route == SUBMIT_ROUTE:
            watch.refusal = reply.body["error"]["message"]
        return reply

    async def _serve(self, calls: _TrialCalls, token: str, call: Call) -> Reply:
        async with calls.holding(calls.admission):
            overlaps = bool(calls.in_flight)
            admitted = await self._admit(calls, token, call)
            if admitted.ends_a_stage:
                await calls.wait_until_idle()
                await self._run_late_writes(calls, admitted, first=None)
                outdated = overlaps or bool(admitted.late_writes)
                return await self._write(calls, admitted, outdated=outdated)
            task = asyncio.create_task(self._run(calls, admitted, outdated=overlaps))
            calls.in_flight.add(task)
            task.add_done_callback(calls.in_flight.discard)
        return await task

    async def _admit(self, calls: _TrialCalls, token: str, call: Call) -> Admitted:
        lab, before = self._lab, calls.admitted if calls.in_flight else None
        admitted = await calls.in_database(
            lab.database.run, lambda connection: admit(connection, lab, token, call, before)
        )
        calls.admitted = admitted.calls_before + 1
        if not any(fault.point == "before" for fault in admitted.planned):
            return admitted
        return await calls.in_database(
            lab.database.write, lambda connection: count_for_faults(connection, lab, admitted)
        )

    async def _run(self, calls: _TrialCalls, admitted: Admitted, *, outdated: bool) -> Reply:
        if admitted.changes_state:
            reply = await self._write(calls, admitted, outdated=outdated)
        else:
            reply = await self._overlap(calls, admitted)
        # Before the reply goes out, so that the call after this one is sure to see them.
        if admitted.late_writes:
            await self._run_late_writes(calls, admitted, first=admitted.late_writes)
        return reply

    async def _run_late_writes(
        self, calls: _TrialCalls, admitted: Admitted, first: int | None
    ) -> None:
        work = partial(run_late_writes, self._lab, admitted.run, admitted.trial.snapshot, first)
        with calls.watch.clock_stopped():
            async with calls.writing:
                await asyncio.wrap_future(_TOOL_THREADS.submit(work))

    async def _overlap(self, calls: _TrialCalls, admitted: Admitted) -> Reply:
        done = await _perform(calls, admitted)
        if leaves_only_a_receipt(admitted, done) and await calls.in_database(
            self._lab.database.run, lambda connection: save_receipt(connection, admitted, done)
        ):
            return done.reply
        # A `World` may keep notes of its reads in its state. Such a change commits like a write.
        async with nullcontext() if done.state is None else calls.holding(calls.writing):
            reply = await self._commit(calls, admitted, done)
        return reply or await self._write(calls, admitted, outdated=True)

    async def _write(self, calls: _TrialCalls, admitted: Admitted, *, outdated: bool) -> Reply:
        def on_present_state(connection: Connection) -> Admitted:
            return refresh(connection, self._lab, admitted)

        async with calls.holding(calls.writing):
            while True:
                present = admitted
                if outdated:
                    present = await calls.in_database(self._lab.database.write, on_present_state)
                if reply := await self._commit(calls, present, await _perform(calls, present)):
                    return reply
                outdated = True  # Another process changed the state, as `trial promote` does.

    async def _commit(
        self, calls: _TrialCalls, admitted: Admitted, done: Performed
    ) -> Reply | None:
        on_answer = self._on_answer if admitted.call.route == SUBMIT_ROUTE else None

        def save(connection: Connection) -> Reply | None:
            reply = commit(connection, self._lab, admitted, done)
            if on_answer and reply and reply.ok:
                try:
                    on_answer(connection, admitted.run)
                except BadInput as error:
                    # Such as a broken signing key: the operator's input, not the agent's to see.
                    log.error("Run %s cannot be finished: %s", admitted.run.id, error)
                    message = "The lab could not save the answer. Its server's log says why."
                    raise HarnessFault("unavailable", message) from error
            return reply

        # Judging and another actor's move both run the case's own code.
        slow = bool(on_answer) or any(fault.move for fault in admitted.planned)
        return await calls.in_database(partial(self._lab.database.write, slow=slow), save)

    def _calls_of(self, token_sha256: str) -> _TrialCalls:
        if (calls := self._trials.get(token_sha256)) is None:
            calls = self._trials[token_sha256] = _TrialCalls()
        return calls


async def _perform(calls: _TrialCalls, admitted: Admitted) -> Performed:
    trial, tool, arguments = admitted.trial, admitted.tool, admitted.arguments
    if admitted.refusal:
        return Performed(Reply.refusing(admitted.refusal))
    assert tool and arguments is not None
    async with calls.holding(calls.slots):
        if calls.closed:
            raise tools_closed()
        running = _TOOL_THREADS.submit(
            perform, trial, tool, arguments, admitted.faults_before, admitted.earlier_reply
        )
        return await asyncio.wrap_future(running)


async def _as_reply(watch: Watch, work: Awaitable[Reply]) -> Reply:
    """Turn an exception into an error reply, and tell the runner of one that decides the run."""
    try:
        reply = await work
    except LabError as error:
        reply = Reply.refusing(error)
    except Exception:
        log.exception("The gateway crashed")
        reply = Reply.refusing(HarnessFault("gateway_crashed", "The lab's gateway crashed."))
    # The lab's fault may have left no receipt, and would then be taken for the agent's.
    if reply.lab_fault:
        watch.fail(HarnessFault(**reply.body["error"]))
    elif reply.code == "limit_reached":
        watch.fail(AgentFailure(**reply.body["error"]))
    return reply
