"""Pass one run's requests to its services, carry out the planned faults, and save the receipts.

Each service gets a port of its own on loopback, from which nothing else can be reached.
"""

import asyncio
import logging
import os
import shlex
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import httpx2

from agentlab import faults
from agentlab.core.cancelling import first_of, shield_from_cancel
from agentlab.core.errors import AgentFailure, HarnessFault, LabError, error_body
from agentlab.core.events import Event
from agentlab.core.matching import as_text
from agentlab.core.replies import Reply
from agentlab.core.worlds import ServiceAddress
from agentlab.faults import Fired
from agentlab.gateway.proxy.bodies import credentials_in, end_to_end, header
from agentlab.gateway.proxy.connection import AgentConnection
from agentlab.gateway.proxy.exchange import Answer, Exchange, Upstream, as_answer
from agentlab.gateway.proxy.mcp import Hints, McpExchange
from agentlab.gateway.proxy.run import ProxiedRun
from agentlab.gateway.proxy.tunnels import Accept, open_tunnels
from agentlab.llm.network import http_transport
from agentlab.process import mcp_stdio
from agentlab.process.copies import SCRATCH_PREFIX
from agentlab.process.environment import search_path

log = logging.getLogger(__name__)

GRACE_SECONDS = 10
"""How long a write that is in flight when the agent ends may take to be answered."""
_SLOW_SAVE_SECONDS = 0.5
"""An agent that leaves during a quicker save than this did not mean to wait for its reply."""


@asynccontextmanager
async def proxying(run: ProxiedRun) -> AsyncIterator[dict[str, str]]:
    """Yield the variables that lead the agent here. By the end, every call has its receipt."""
    async with AsyncExitStack() as stack:
        proxy = _Proxy(run, await stack.enter_async_context(http_transport(keep_alive=False)))
        stack.push_async_callback(lambda: shield_from_cancel(proxy.finish()))

        async def listen(accept: Accept) -> str:
            server = await asyncio.start_server(accept, "127.0.0.1", 0)
            stack.callback(server.close)
            return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

        variables: dict[str, str] = {}
        for service in (each for each in run.services if not each.host):
            address = await listen(partial(proxy.accept, service)) + Upstream(service.url).base_path
            if service.stdio_program:
                address = stack.enter_context(_stdio_program(service.stdio_program, address))
            if service.variable:
                variables[service.variable] = address
            else:
                others = variables.get("PATH", search_path())
                variables["PATH"] = os.pathsep.join([str(Path(address).parent), others])
        if hosts := {each.host: partial(proxy.accept, each) for each in run.services if each.host}:
            tunnels = await stack.enter_async_context(open_tunnels(hosts, run.fail))
            variables |= tunnels.variables(await listen(tunnels.accept))
        yield variables


@contextmanager
def _stdio_program(name: str, url: str) -> Iterator[str]:
    """Write a program that an MCP client starts as it would the server, and yield its path."""
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as folder:
        path = Path(folder, name)
        path.write_text(f"#!/bin/sh\nexec {shlex.join([*mcp_stdio.COMMAND, 'connect', url])}\n")
        path.chmod(0o700)
        yield str(path)


class _Proxy:
    def __init__(self, run: ProxiedRun, transport: httpx2.AsyncBaseTransport) -> None:
        self._run, self._transport = run, transport
        self._counts: faults.Counts = {}
        self._hints: defaultdict[str, Hints] = defaultdict(Hints)
        self._connections: dict[asyncio.Task[Any], Exchange | None] = {}
        self._late: list[Exchange] = []
        self._earlier_reads: dict[object, Exchange] = {}
        self._saving = asyncio.Lock()
        self._finishing = False

    async def accept(
        self, service: ServiceAddress, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task, agent = asyncio.current_task(), AgentConnection(reader, writer)
        assert task
        self._connections[task] = None
        origin = f"http://127.0.0.1:{writer.get_extra_info('sockname')[1]}"
        origin = f"https://{service.host}" if service.host else origin
        upstream = Upstream(service.url, origin, self._transport)
        try:
            with closing(agent), suppress(asyncio.CancelledError):
                while not self._finishing and (request := await agent.next_request()):
                    parts = (service.name, upstream, request, self._run.now)
                    hints = self._hints[service.name]
                    exchange = McpExchange(*parts, hints) if service.mcp else Exchange(*parts)
                    if await self._admit(agent, exchange):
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

    async def _admit(self, agent: AgentConnection, call: Exchange) -> bool:
        """Refuse a request for another host, for a WebSocket, or past the run's limit."""
        request, refusal = call.request, None
        self._run.redactor.add(credentials_in(request.headers))
        if call.is_recorded:
            self._run.calls_made += 1
            text = f"{request.target.decode('latin-1')} {as_text(call.input)}"
            self._run.service_calls.append((call.tool, text, isinstance(call, McpExchange)))
        if self._run.calls_made > self._run.call_limit:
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
            await agent.send_whole(*as_answer(refusal))
        return refusal is None

    async def _serve(self, agent: AgentConnection, call: Exchange) -> None:
        due, self._late = (self._late, []) if call.is_recorded else ([], self._late)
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
        if not call.is_recorded:
            return ()
        decision = faults.decide(
            self._run.plan, self._counts, call.tool, point, call.fields, call.service
        )
        self._counts = decision.counts
        return decision.fired

    async def _intercept(
        self, agent: AgentConnection, call: Exchange, fired: Fired, due: list[Exchange]
    ) -> bool:
        """Answer a call without its service. Return False if the fault does not apply to it."""
        earlier = None
        if fired.fault.kind == "stale_read":
            if (earlier := self._earlier_reads.get(call.identity)) is None:
                return False
            call.met(fired, "got the reply to an earlier read, and the service was not called")
        elif fired.fault.kind == "late_commit":
            call.met(fired, "timed out, and reached the service later")
        else:
            call.met(fired, f"was refused with {fired.fault.status}, and did nothing")
        await self._land(due)
        if fired.fault.kind == "late_commit":
            self._late.append(call)
        await self._answer(agent, call, call.in_place_of_the_reply(fired.fault, earlier))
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
                call.passed()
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
        await first_of(pass_on(), *([agent.gone.wait()] if call.is_a_stream else []))
        await self._land(due)
        left = agent.is_broken or (agent.gone.is_set() and not call.is_a_stream)
        ended = (
            "reset" if call.cut_off else self._how_it_left() if left and not started else "replied"
        )
        call.end(
            reply.status_code if ended == "replied" or started else 0, call.sample, ended, headers
        )
        if call.is_a_read and call.succeeded and call.is_repeatable:
            self._earlier_reads[call.identity] = call
        await self._save_while_it_waits(agent, call)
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
                await first_of(asyncio.sleep(fault.seconds or 0), agent.gone.wait())
                if agent.gone.is_set():
                    return
                continue
            became = "garbled" if fault.kind == "garbled" else "lost"
            call.met(fired, f"was answered, and its reply was {became}")
            if fault.how == "hang":
                await agent.gone.wait()
                return
            if fault.how != "reset":
                await self._answer(agent, call, call.in_place_of_the_reply(fault))
                return
            reply = None
            break
        if reply:
            await self._relay(agent, call, reply, [])
            return
        call.end(0, None, "reset")
        await self._save(call)
        agent.reset()

    async def _answer(self, agent: AgentConnection, call: Exchange, answer: Answer) -> None:
        call.end_with(*answer)
        await self._save(call, receipt=False)
        if agent.gone.is_set():  # The lab was too slow for it, so it never saw a Retry-After.
            call.end(0, None, self._how_it_left())
        # A late write gets its receipt when it lands. Until then its fault is the record of it.
        await self._save_while_it_waits(agent, call, receipt=call not in self._late)
        await agent.send_whole(*answer, head_only=call.request.method == "HEAD")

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

    async def _save_while_it_waits(
        self, agent: AgentConnection, call: Exchange, *, receipt: bool = True
    ) -> None:
        """Save a call ahead of its reply. The receipt is false if the agent leaves meanwhile."""
        began, waits = self._run.now(), not (agent.gone.is_set() or call.is_a_stream)
        try:
            await self._save(call, receipt=receipt)
        finally:  # An agent that has given up may also end before the save does.
            gave_up = waits and agent.gone.is_set() and not self._run.out_of_time()
            if gave_up and (took := self._run.now() - began) > _SLOW_SAVE_SECONDS:
                slow = f"The lab took {took:.1f} s to save a call, and the agent stopped waiting."
                advice = "Run again with a lower --concurrency, or when the machine is less busy."
                self._run.fail(HarnessFault("too_slow", slow, advice))

    async def _save(self, call: Exchange, *, receipt: bool = True) -> None:
        events: list[Event] = [*call.take_faults()]
        if receipt:
            taken = call.take_receipt(self._run.redactor, self._run.key_name)
            events += [taken] if call.is_recorded else []

        async def in_a_row() -> None:
            async with self._saving:
                for event in events:
                    await self._run.record(event)

        await shield_from_cancel(in_a_row())

    def _how_it_left(self) -> Literal["waiting", "gave_up"]:
        return "waiting" if self._run.out_of_time() else "gave_up"
