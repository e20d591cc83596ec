"""Requests and replies pass the proxy unchanged, as raw sockets on both sides see them."""

import asyncio
import gzip
import hashlib

import pytest

from agentlab.core.faults import Fault
from agentlab.core.redaction import Redactor
from agentlab.core.worlds import ServiceAddress
from agentlab.gateway.proxy.proxy import proxying
from agentlab.gateway.proxy.run import ProxiedRun


def through(talk, serve, *plan, limit=100, saving=0):
    """Run `talk(connect)` against a service that is `serve(head, reader, writer)`."""
    events, failures = [], []

    async def record(event):
        events.append(event)
        await asyncio.sleep(saving)

    async def accept(reader, writer):
        await serve(await reader.readuntil(b"\r\n\r\n"), reader, writer)
        writer.close()

    async def main():
        async with await asyncio.start_server(accept, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            services = [ServiceAddress("s", "URL", url)]
            rest = (record, failures.append, lambda: None, lambda: False)
            async with proxying(
                ProxiedRun(services, plan, limit, None, False, Redactor(), *rest)
            ) as given:
                port = int(given["URL"].rpartition(":")[2])
                return await talk(lambda: asyncio.open_connection("127.0.0.1", port), events)

    said = asyncio.run(asyncio.wait_for(main(), 60))
    return said, [event for event in events if event.kind == "receipt"], failures


def ok(body, *headers):
    lines = [b"HTTP/1.1 200 Fine", *headers, b"Content-Length: %d" % len(body)]
    return b"\r\n".join([*lines, b"", body])


def replying(reply):
    async def serve(_head, _reader, writer):
        writer.write(reply)

    return serve


def sending(request, size=None):
    async def talk(connect, _events):
        reader, writer = await connect()
        writer.write(request)
        try:
            return await (reader.readexactly(size) if size else reader.readuntil(b"\r\n\r\n"))
        finally:
            writer.close()

    return talk


GET = b"GET /a HTTP/1.1\r\nHost: x\r\n\r\n"


def test_any_method_odd_headers_and_binary_bodies_pass_byte_for_byte():
    body, got = bytes(range(256)) * 4_000, []
    request = b"PROPFIND /a%2Fb/../c?x=1&x=%zz HTTP/1.1\r\nHost: x\r\nx-ONE: 1\r\nX-one: 2\r\n"
    request += b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    reply = ok(
        gzip.compress(b'{"a": 1}'), b"Content-Encoding: gzip", b"set-COOKIE: a", b"Set-Cookie: b"
    )

    async def serve(head, reader, writer):
        got.append(head + await reader.readexactly(len(body)))
        writer.write(reply)

    said, [receipt], _ = through(sending(request, len(reply)), serve)

    assert (got, said) == ([request], reply)
    assert receipt.input == {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    assert receipt.body == receipt.http.served.body == {"a": 1}


def test_a_connection_is_kept_and_each_receipt_is_saved_before_its_reply():
    reply = ok(b"hello")

    async def talk(connect, events):
        reader, writer = await connect()
        saved = []
        for request, size in [(GET, 0), (GET.replace(b"GET", b"HEAD"), 5), (GET, 0)]:
            writer.write(request)
            assert await reader.readexactly(len(reply) - size) == reply[: len(reply) - size]
            saved.append(len(events))
        writer.close()
        return saved

    async def serve(head, _reader, writer):
        writer.write(reply[:-5] if head.startswith(b"HEAD") else reply)

    assert through(talk, serve)[0] == [1, 2, 3]


def test_a_stream_passes_as_it_arrives_and_ends_with_its_reader():
    async def serve(_head, reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        await reader.read()

    async def talk(connect, events):
        reader, writer = await connect()
        writer.write(GET)
        await reader.readuntil(b"data: 1\n\n")
        writer.close()
        while not events:
            await asyncio.sleep(0.01)

    assert [each.status for each in through(talk, serve)[1]] == [200]


def test_parallel_calls_are_at_the_service_at_once():
    everyone = asyncio.Barrier(20)

    async def serve(_head, _reader, writer):
        await everyone.wait()
        writer.write(ok(b""))

    async def talk(connect, events):
        return await asyncio.gather(*(sending(GET)(connect, events) for _ in range(20)))

    said, receipts, _ = through(talk, serve)

    assert (set(said), len(receipts)) == ({ok(b"")}, 20)


def test_a_redirect_to_the_service_leads_back_through_the_proxy():
    async def serve(_head, _reader, writer):
        port = writer.get_extra_info("sockname")[1]
        writer.write(b"HTTP/1.1 307 Go\r\nLocation: http://127.0.0.1:%d/b\r\n\r\n" % port)

    async def talk(connect, _events):
        reader, writer = await connect()
        writer.write(b"POST /a HTTP/1.1\r\nHost: x\r\n\r\n")
        return writer.get_extra_info("peername")[1], await reader.readuntil(b"0\r\n\r\n")

    (port, head), [receipt], _ = through(talk, serve)

    assert b"Location: http://127.0.0.1:%d/b" % port in head
    assert receipt.outcome == "did_not_happen"


@pytest.mark.parametrize(
    "line", [b"GET http://other.example/ HTTP/1.1", b"CONNECT other.example:443 HTTP/1.1", b"junk"]
)
def test_no_other_host_can_be_asked_for(line):
    said, receipts, failures = through(sending(line + b"\r\nHost: other.example\r\n\r\n"), None)

    assert (said.split()[1], receipts, failures) == (b"400", [], [])


def test_a_reset_is_a_real_one():
    lost = Fault(kind="lost_response", tool="GET /a", how="reset")

    with pytest.raises(ConnectionResetError):
        through(sending(GET), replying(ok(b"{}")), lost)


def test_a_write_that_its_service_drops_has_an_unknown_effect():
    async def talk(connect, events):
        with pytest.raises(ConnectionResetError):
            await sending(b"POST /a HTTP/1.1\r\nHost: x\r\n\r\n")(connect, events)

    _, [receipt], failures = through(talk, replying(b""))

    assert (receipt.status, receipt.outcome, failures) == (0, "unknown", [])


def test_a_write_in_flight_when_the_agent_ends_is_still_recorded():
    arrived = asyncio.Event()

    async def serve(_head, _reader, writer):
        arrived.set()
        await asyncio.sleep(0.2)
        writer.write(ok(b"{}"))

    async def talk(connect, _events):
        _, writer = await connect()
        writer.write(b"POST /a HTTP/1.1\r\nHost: x\r\n\r\n")
        await arrived.wait()
        writer.close()

    [receipt] = through(talk, serve)[1]

    assert (receipt.outcome, receipt.http.ended) == ("happened", "gave_up")


def test_calls_past_the_limit_do_not_reach_the_service():
    async def talk(connect, events):
        return [(await sending(GET)(connect, events)).split()[1] for _ in range(3)]

    said, receipts, [failure] = through(talk, replying(ok(b"")), limit=2)

    assert (said, len(receipts), failure.code) == ([b"200", b"200", b"429"], 2, "limit_reached")


@pytest.mark.parametrize("plan", [[], [Fault(kind="refusal", tool="GET /a", status=429)]])
def test_a_reply_that_the_lab_was_too_slow_to_give_is_a_harness_fault(plan):
    async def impatient(connect, events):
        _, writer = await connect()
        writer.write(GET)
        while not any(event.kind == "receipt" for event in events):
            await asyncio.sleep(0.01)
        writer.close()

    _, _, [failure] = through(impatient, replying(ok(b"")), *plan, saving=0.6)
    _, [told], failures = through(sending(GET), replying(ok(b"")), *plan, saving=0.6)

    assert (failure.code, told.http.ended, failures) == ("too_slow", "replied", [])


def test_an_agent_that_left_before_a_faults_answer_was_not_told_to_wait():
    async def impatient(connect, events):
        _, writer = await connect()
        writer.write(GET)
        writer.close()
        while len(events) < 2:
            await asyncio.sleep(0.01)

    throttle = Fault(kind="refusal", tool="GET /a", status=429)

    _, [left], _ = through(impatient, replying(b""), throttle, saving=0.2)
    _, [told], _ = through(sending(GET), replying(b""), throttle, saving=0.2)

    assert (left.status, left.http.ended, left.http.retry_after) == (0, "gave_up", None)
    assert (told.status, told.http.ended, told.http.retry_after) == (429, "replied", 1)
