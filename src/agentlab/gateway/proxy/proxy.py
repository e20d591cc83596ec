"""Pass one run's requests to its services, carry out the planned faults, and save the receipts.

Each service gets a port of its own on loopback, from which nothing else can be reached.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import httpx2

from agentlab import faults
from agentlab.core.cancelling import shield_from_cancel
from agentlab.core.canonical import compact
from agentlab.core.errors import AgentFailure, HarnessFault, LabError, error_body
from agentlab.core.events import Event
from agentlab.core.faults import Fault
from agentlab.core.redaction import Redactor
from agentlab.core.replies import Reply
from agentlab.core.worlds import ServiceAddress
from agentlab.faults import Fired
from agentlab.gateway.proxy.bodies import credentials_in, end_to_end, header
from agentlab.gateway.proxy.connection import AgentConnection, Request
from agentlab.gateway.proxy.exchange import Exchange, Upstream
from agentlab.llm.network import http_transport

log = logging.getLogger(__name__)

GRACE_SECONDS = 10
"""How long a write that is in flight when the agent ends may take to be answered."""

_ERROR_PAGE = b"<!DOCTYPE html>\n<html><body><h1>We'll be right back</h1></body></html>\n"


@dataclass(frozen=True)
class ProxiedRun:
    """What the proxy needs from a run."""

    services: Sequence[ServiceAddress]
    plan: Sequence[Fault]
    call_limit: int
    key_name: str | None
    redactor: Redactor
    record: Callable[[Event], Awaitable[None]]
    fail: Callable[[LabError], None]
    """Ends the run, for a reason that nothing the agent does next can change."""
    check_services: Callable[[], None]
    """Raises a harness fault if a service has died. It may wait a moment, so it gets a thread."""
    out_of_time: Callable[[], bool]


@asynccontextmanager
async def proxying(run: ProxiedRun) -> AsyncIterator[dict[str, str]]:
    """Yield the address for each service's variable. By the end, every call has its receipt."""
    async with AsyncExitStack() as stack:
        proxy = _Proxy(run, await stack.enter_async_context(http_transport(keep_alive=False)))
        servers, addresses = [], {}
        try:
            for service in run.services:
                server = await asyncio.start_server(partial(proxy.accept, service), "127.0.0.1", 0)
                servers.append(server)
                origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
                addresses[service.variable] = origin + Upstream(service.url).base_path
            yield addresses
        finally:
            for server in servers:
                server.close()
            await shield_from_cancel(proxy.finish())


class _Proxy:
    def __init__(self, run: ProxiedRun, transport: httpx2.AsyncBaseTransport) -> None:
        self._run, self._transport = run, transport
        self._counts: faults.Counts = {}
        self._calls, self._began = 0, asyncio.get_running_loop().time()
        self._connections: dict[asyncio.Task[Any], Exchange | None] = {}
        self._late: list[Exchange] = []
        self._earlier_reads: dict[tuple[str, bytes], Exchange] = {}
        self._saving = asyncio.Lock()
        self._finishing = False

    async def accept(
        self, service: ServiceAddress, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task, agent = asyncio.current_task(), AgentConnection(reader, writer)
        assert task
        self._connections[task] = None
        origin = f"http://127.0.0.1:{writer.get_extra_info('sockname')[1]}"
        upstream = Upstream(service.url, origin, self._transport)
        try:
            with closing(agent), suppress(asyncio.CancelledError):
                while not self._finishing and (request := await agent.next_request()):
                    if await self._admit(agent, request):
                        exchange = Exchange(service.name, upstream, request, self._now)
                        self._connections[task] = exchange
                        await self._serve(agent, exchange)
                        self._connections[task] = None
        except LabError as error:
            self._run.fail(error)
        except Exception:
            log.exception("The proxy crashed")
            self._run.fail(HarnessFault("proxy_crashed", "The lab's proxy crashed."))
        finally:
            del self._connections[task]

    async def finish(self) -> None:
        """End every connection, once the writes in flight are answered, and land late writes."""
        self._finishing = True
        writing = [task for task, call in self._connections.items() if call and call.awaits_a_write]
        if writing:
            await asyncio.wait(writing, timeout=GRACE_SECONDS)
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)
        await self._land(list(self._late))

    async def _admit(self, agent: AgentConnection, request: Request) -> bool:
        """Refuse a request for another host, for a WebSocket, or past the run's limit."""
        self._run.redactor.add(credentials_in(request.headers))
        self._calls += 1
        refusal = None
        if self._calls > self._run.call_limit:
            limit = f"The agent went past its limit of {self._run.call_limit:,} tool calls."
            self._run.fail(AgentFailure("limit_reached", limit))
            refusal = Reply(429, error_body("limit_reached", limit))
        elif not request.target.startswith(b"/"):
            refusal = Reply(
                400, error_body("not_a_path", "This address leads to one service only.")
            )
        elif (header(request.headers, "upgrade") or "").lower() == "websocket":
            unsupported = "The agent opened a WebSocket, which the lab cannot pass on."
            self._run.fail(HarnessFault("not_supported", unsupported))
            refusal = Reply(501, error_body("not_supported", unsupported))
        if refusal:
            await agent.send_whole(refusal.status, _json_headers(refusal), compact(refusal.body))
        return refusal is None

    async def _serve(self, agent: AgentConnection, call: Exchange) -> None:
        due, self._late = self._late, []
        try:
            for fired in self._decide(call, "before"):
                if await self._intercept(agent, call, fired, due):
                    return
            async with self._forwarded(call) as reply:
                fired_after = self._decide(call, "after") if call.succeeded else ()
                if not fired_after and reply:
                    await self._relay(agent, call, reply, due)
                    return
                if reply and not call.is_a_stream:
                    await call.read(reply)
                await self._land(due)
                await self._distort(agent, call, reply, fired_after)
        finally:
            self._late += due
            if not (call.saved or call in self._late):
                call.end(0, None, self._how_it_left())
                await shield_from_cancel(self._save(call))

    def _decide(self, call: Exchange, point: Literal["before", "after"]) -> tuple[Fired, ...]:
        decision = faults.decide(
            self._run.plan, self._counts, call.tool, point, call.fields, call.service
        )
        self._counts = decision.counts
        return decision.fired

    async def _intercept(
        self, agent: AgentConnection, call: Exchange, fired: Fired, due: list[Exchange]
    ) -> bool:
        """Answer a call without its service. Return False if the fault does not apply to it."""
        if fired.fault.kind == "stale_read":
            if (earlier := self._earlier_reads.get((call.service, call.request.target))) is None:
                return False
            call.met(fired, "got the reply to an earlier read, and the service was not called")
            status, headers, body = earlier.true_reply
        else:
            if fired.fault.kind == "late_commit":
                call.met(fired, "timed out, and reached the service later")
                reply = faults.timed_out(504)
            else:
                reply, event = faults.refusal(fired, call.tool)
                call.met(fired, event.summary.removeprefix(f"{call.tool} ").removesuffix("."))
            status, headers, body = reply.status, _json_headers(reply), compact(reply.body)
        await self._land(due)
        if fired.fault.kind == "late_commit":
            self._late.append(call)
        await self._answer(agent, call, status, headers, body)
        return True

    @asynccontextmanager
    async def _forwarded(self, call: Exchange) -> AsyncIterator[httpx2.Response | None]:
        """Send a request on, and yield the start of its reply, or None if the service hung up."""
        try:
            reply = await call.send()
        except httpx2.HTTPError as error:
            await asyncio.to_thread(self._run.check_services)
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise HarnessFault(
                    "service_failed",
                    f"The service {call.service} cannot be reached ({error or 'no answer'}).",
                    "Check that it is running, and its `url`.",
                ) from None
            yield None
            return
        self._run.redactor.add(credentials_in(reply.headers.raw))
        try:
            yield reply
        finally:
            await shield_from_cancel(reply.aclose())

    async def _relay(
        self, agent: AgentConnection, call: Exchange, reply: httpx2.Response, due: list[Exchange]
    ) -> None:
        """Pass a reply on as it arrives, except its very end, which waits for the receipt."""
        headers = call.upstream.for_the_agent(end_to_end(reply.headers.raw))
        head = partial(
            agent.send_head, reply.status_code, headers, reply.extensions.get("reason_phrase")
        )
        length = header(headers, "content-length")
        has_body = call.request.method != "HEAD" and reply.status_code not in (204, 304)
        held, started = b"", has_body and length is None
        if started:
            await head()

        async def pass_on() -> None:
            nonlocal held, started
            async for chunk in call.chunks(reply):
                if length and call.reply_bytes >= int(length):
                    held = chunk
                    continue
                if not started:
                    started = True
                    await head()
                await agent.send_data(chunk)
                if agent.is_broken and call.is_a_read:
                    return

        # Only a stream that may never end is dropped as soon as the agent leaves.
        await _first(pass_on(), *([agent.gone.wait()] if call.is_a_stream else []))
        await self._land(due)
        left = agent.is_broken or (agent.gone.is_set() and not call.is_a_stream)
        ended = (
            "reset" if call.cut_off else self._how_it_left() if left and not started else "replied"
        )
        call.end(
            reply.status_code if ended == "replied" or started else 0, call.sample, ended, headers
        )
        if call.is_a_read and call.succeeded and call.is_repeatable:
            self._earlier_reads[call.service, call.request.target] = call
        await self._save(call)
        if call.cut_off:
            await asyncio.to_thread(self._run.check_services)
            agent.reset()
            return
        if not started:
            await head()
        if held:
            await agent.send_data(held)
        await agent.send_end()

    async def _distort(
        self,
        agent: AgentConnection,
        call: Exchange,
        reply: httpx2.Response | None,
        fired_after: Sequence[Fired],
    ) -> None:
        """Carry out the faults that come after the service has done its part."""
        for fired in sorted(fired_after, key=lambda each: each.fault.kind != "delay"):
            fault = fired.fault
            if fault.kind == "delay":
                call.met(fired, f"was answered, and its reply was held for {fault.seconds:g} s")
                await _first(asyncio.sleep(fault.seconds or 0), agent.gone.wait())
                if agent.gone.is_set():
                    return
                continue
            if fault.kind == "garbled":
                call.met(fired, "was answered, and its reply was garbled")
                kind, body = b"text/html", _ERROR_PAGE
                if fault.how != "html":
                    whole = call.sample.plain if call.sample else b""
                    kind, body = b"application/json", whole[: len(whole) // 2] or b'{"'
                await self._answer(agent, call, 200, [(b"Content-Type", kind)], body)
                return
            call.met(fired, "was answered, and its reply was lost")
            if fault.how == "hang":
                await agent.gone.wait()
                return
            if fault.how != "reset":
                lost = faults.timed_out(fault.lost_status)
                await self._answer(
                    agent, call, lost.status, _json_headers(lost), compact(lost.body)
                )
                return
            reply = None
            break
        if reply:
            await self._relay(agent, call, reply, [])
            return
        call.end(0, None, "reset")
        await self._save(call)
        agent.reset()

    async def _answer(
        self, agent: AgentConnection, call: Exchange, status: int, headers: Any, body: bytes
    ) -> None:
        call.end_with(status, headers, body)
        # A late write gets its receipt when it lands. Until then its fault is the record of it.
        await self._save(call, receipt=call not in self._late)
        await agent.send_whole(status, headers, body, head_only=call.request.method == "HEAD")

    async def _land(self, due: list[Exchange]) -> None:
        """Send the late writes that were waiting for the agent's next call."""
        while due:
            call = due.pop(0)
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(GRACE_SECONDS), self._forwarded(call) as reply:
                        if reply:
                            await call.read(reply)
            finally:
                await shield_from_cancel(self._save(call))

    async def _save(self, call: Exchange, *, receipt: bool = True) -> None:
        events: list[Event] = [*call.take_faults()]
        if receipt:
            events.append(call.take_receipt(self._run.redactor, self._run.key_name))

        async def in_a_row() -> None:
            async with self._saving:
                for event in events:
                    await self._run.record(event)

        await shield_from_cancel(in_a_row())

    def _how_it_left(self) -> Literal["waiting", "gave_up"]:
        return "waiting" if self._run.out_of_time() else "gave_up"

    def _now(self) -> float:
        return round(asyncio.get_running_loop().time() - self._began, 4)


async def _first(*work: Awaitable[object]) -> None:
    """Wait until one piece of work ends, and cancel the others."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _json_headers(reply: Reply) -> list[tuple[bytes, bytes]]:
    wait = [] if reply.retry_after is None else [(b"Retry-After", b"%d" % reply.retry_after)]
    return [(b"Content-Type", b"application/json"), *wait]
