"""Proxies, TLS, and replies whose HTTP is odd or broken."""

import asyncio
import json
import socket
import ssl
from contextlib import asynccontextmanager, closing, nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from agentlab.core.errors import BadInput, HarnessFault
from agentlab.llm.failures import Failure
from agentlab.llm.network import tls
from agentlab.llm.providers import proxy_for
from agentlab.llm.transport import ModelTransport
from tests.support.model_agents import endpoint_at
from tests.support.model_server import ModelServer, chat_body, reply

DAY = timedelta(days=1)


async def post(endpoint, times=1):
    async with httpx2.AsyncClient(transport=ModelTransport(endpoint), trust_env=False) as http:
        for _ in range(times):
            response = await http.post(f"{endpoint.url}/chat/completions", json={"messages": []})
    return response.json()


async def converse(endpoint):
    await post(endpoint, times=2)


@asynccontextmanager
async def sending(*packets):
    """Listen on a port that answers with these packets, one at a time."""

    async def serve(reader, writer):
        with closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            for packet in packets:
                writer.write(packet)
                await asyncio.sleep(0.05)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server, asyncio.timeout(20):
        yield server.sockets[0].getsockname()[1]


def behind(proxy, url):
    return replace(endpoint_at(url), proxy=proxy.replace("//", "//me:hunter2@"))


def through(proxy, url):
    asyncio.run(converse(behind(proxy, url)))


def test_a_proxy_is_asked_in_place_of_the_server():
    with (
        ModelServer(reply("Yes.")) as server,
        ModelServer(reply("No.")) as proxy,
        pytest.raises(Failure, match="answered 404"),
    ):
        through(proxy.url.removesuffix("/v1"), server.url)

    [request] = proxy.requests
    assert (request.path, server.requests) == (f"{server.url}/chat/completions", [])
    assert "Basic bWU6aHVudGVyMg==" in request.headers.values()


def test_a_refused_tunnel_is_not_billed_and_keeps_the_proxys_password():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        ModelServer(reply("Yes.")) as proxy,
        pytest.raises(Failure) as raised,
    ):
        through(proxy.url.removesuffix("/v1"), f"https://127.0.0.1:{server.getsockname()[1]}/v1")

    assert raised.value.message.endswith("through the proxy: it answered 501.")
    assert not raised.value.maybe_billed


@pytest.mark.parametrize("address", ["@127.0.0.1:port", "@[::1", "/more@127.0.0.1:1"])
def test_a_malformed_proxy_is_refused_without_showing_its_password(address):
    with pytest.raises(BadInput, match="HTTPS_PROXY") as raised:
        proxy_for("https://models.example/v1", {"HTTPS_PROXY": f"http://me:hunter2{address}"})

    assert "hunter2" not in str(raised.value)


def test_a_proxy_that_speaks_no_http_does_not_show_its_password():
    async def ask():
        async with sending(b"no HTTP at all\r\n\r\n") as port:
            await converse(behind(f"http://127.0.0.1:{port}", f"https://127.0.0.1:{port}/v1"))

    with pytest.raises(Failure) as raised:
        asyncio.run(ask())

    assert "hunter2" not in raised.value.message


@pytest.mark.parametrize("trusted", [True, False])
def test_a_server_is_reached_over_tls_only_if_it_is_trusted(trusted, tmp_path, monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    name, now = x509.Name.from_rfc4514_string("CN=scripted"), datetime.now(UTC)
    here = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - DAY, now + DAY)
    signed = certificate.add_extension(here, critical=False).sign(key, hashes.SHA256())
    (both := tmp_path / "both.pem").write_bytes(
        signed.public_bytes(Encoding.PEM)
        + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    secure = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    secure.load_cert_chain(both)
    monkeypatch.setattr("agentlab.llm.network.tls", tls.__wrapped__)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(both))

    with (
        ModelServer(reply("Yes."), tls=secure) as server,
        nullcontext() if trusted else pytest.raises(Failure, match="Could not connect"),
    ):
        asyncio.run(converse(endpoint_at(server.url.replace("http:", "https:"))))

    assert len(server.requests) == (2 if trusted else 0)


HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"
WHOLE = json.dumps(chat_body(reply("Yes."))).encode()
IN_A_CHUNK = b"%x\r\n%s\r\n0\r\n\r\n" % (len(WHOLE), WHOLE)


async def answered_with(*packets):
    async with sending(*packets) as port:
        return await post(endpoint_at(f"http://127.0.0.1:{port}/v1"))


def test_a_slow_reply_with_many_headers_is_read_whole():
    head = HEAD + b"".join(b"X-%d: a\r\n" % n for n in range(200)) + b"\r\n"

    body = asyncio.run(answered_with(head, b"1\r\n \r\n", IN_A_CHUNK))

    assert body["choices"][0]["message"]["content"] == "Yes."


@pytest.mark.parametrize(
    ("packets", "retried"),
    [
        ([HEAD + b"\r\n1\r\n \r\n", b"HTTP/1.1 502 Bad Gateway\r\n\r\n"], True),
        ([HEAD + b"\r\n1\r\n \r\n"], True),
        ([HEAD + b"Content-Length: 5\r\n\r\n" + IN_A_CHUNK], False),
        ([b"no HTTP at all\r\n\r\n"], False),
    ],
    ids=["garbled midway", "cut off", "framed twice", "not HTTP"],
)
def test_a_broken_reply_is_the_providers_fault_at_once_and_may_be_billed(packets, retried):
    with pytest.raises(Failure) as raised:
        asyncio.run(answered_with(*packets))

    assert isinstance(raised.value.as_error(), HarnessFault) and raised.value.maybe_billed
    assert (raised.value.attempts > 1) == retried
