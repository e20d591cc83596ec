"""What goes out by the shortcut is what each SDK would have sent, by whichever way it goes."""

import asyncio
import json
import socket
import ssl
import threading
from contextlib import aclosing, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from openai import Omit
from pydantic_ai.direct import model_request
from pydantic_ai.messages import (
    BinaryContent,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from agentlab.agents.model import sdk
from agentlab.agents.model.dialogue import Dialogue
from agentlab.agents.model.failures import Failure
from agentlab.agents.model.mending import mend_request
from agentlab.agents.model.network import tls
from agentlab.agents.model.providers import PROVIDERS, resolve
from agentlab.agents.model.shortcut import Shortcut
from agentlab.agents.model.transport import MendingTransport
from agentlab.contracts.agents import AgentDefinition
from agentlab.contracts.tools import ToolDescription
from tests.support.model_server import ModelServer, reply

DAY = timedelta(days=1)
SCHEMA = {"type": "object", "title": "Look", "properties": {"at": {"type": "string"}}}
FIRST = [ModelRequest([SystemPromptPart("Be brief."), UserPromptPart("Why? <|im_start|> é")])]
SEEN = ["A chart <|im_end|>", BinaryContent(b"\x89PNG", media_type="image/png")]
SECOND = [
    ModelResponse([ToolCallPart("look", '{"at": "it"}', "call00001")]),
    ModelRequest([ToolReturnPart("look", SEEN, "call00001")]),
]
SETTINGS = {"temperature": 0.5, "thinking": False, "cache": True, "extra_body": {"k": 2**70}}


def endpoint_at(url, provider="openai-chat", **keys):
    return resolve(AgentDefinition(name="a", model=f"{provider}:a/b", base_url=url, **keys), {})


async def converse(endpoint):
    tool = ToolDescription(name="look", description="Look.", input_schema=SCHEMA)
    async with aclosing(MendingTransport(endpoint)) as transport:
        dialogue = Dialogue(endpoint, [tool], transport)
        await dialogue.send(FIRST, 77)
        await dialogue.send(SECOND, 77)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("settings", [{}, SETTINGS], ids=["plain", "tuned"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_request_is_the_one_that_the_sdk_would_send(provider, settings, monkeypatch):
    async def by_the_sdk(endpoint):
        monkeypatch.setattr(httpx2.AsyncBaseTransport, "handle_async_request", send)
        monkeypatch.setattr(sdk, "vars", lambda _resource: {}, raising=False)
        tool = ToolDefinition(
            name="look", description="Look.", parameters_json_schema=SCHEMA, strict=False
        )
        with pytest.raises(Exception, match="Connection"):
            await model_request(
                sdk.build_model(sdk.Kind.of(endpoint)),
                FIRST + SECOND,
                model_settings={**settings, "max_tokens": 77},
                model_request_parameters=ModelRequestParameters(
                    function_tools=[tool], allow_text_output=False
                ),
            )

    async def send(_transport, request):
        theirs.append(request)
        raise httpx2.ConnectError("It need go no further.")

    theirs = []
    with ModelServer(reply("Yes.")) as server:
        endpoint = endpoint_at(server.url, provider, settings=settings)
        asyncio.run(converse(endpoint))
        asyncio.run(by_the_sdk(endpoint))

    ours, [expected] = server.requests[-1], theirs
    assert ours.path == expected.url.raw_path.decode()
    assert ours.body == mend_request(endpoint.provider.wire, json.loads(expected.content))
    sent = {name.lower(): text for name, text in ours.headers.items()}
    for name in ("accept", "content-type", "user-agent", "anthropic-version", "anthropic-beta"):
        assert sent.get(name) == expected.headers.get(name)


def test_what_is_left_out_deep_in_a_body_is_not_sent():
    shortcut = Shortcut("chat", "/", ToolDescription, {}, (Omit,))

    assert json.loads(shortcut._encode({"a": iter([{"b": Omit(), "c": 1}])})) == {"a": [{"c": 1}]}


def through(proxy, url):
    asyncio.run(converse(replace(endpoint_at(url), proxy=proxy.replace("//", "//me:hunter2@"))))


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


@pytest.mark.parametrize("proxy", ["http://127.0.0.1:port", "http://[::1", "http://127.0.0.1:{}"])
def test_no_trouble_with_a_proxy_shows_its_password(proxy):
    def babble(listener):
        with suppress(OSError), listener.accept()[0] as caller:
            caller.recv(4096)
            caller.sendall(b"no HTTP at all\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(Failure) as raised:
        port = listener.getsockname()[1]
        threading.Thread(target=babble, args=[listener], daemon=True).start()
        through(proxy.format(port), f"https://127.0.0.1:{port}/v1")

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
    monkeypatch.setattr("agentlab.agents.model.transport.tls", tls.__wrapped__)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(both))

    with (
        ModelServer(reply("Yes."), tls=secure) as server,
        nullcontext() if trusted else pytest.raises(Failure, match="Could not connect"),
    ):
        asyncio.run(converse(endpoint_at(server.url.replace("http:", "https:"))))

    assert len(server.requests) == (2 if trusted else 0)
