"""The tap changes nothing that passes it, and reaches nothing but its upstream."""

import gzip
import json
import logging
from http.client import HTTPConnection
from urllib.parse import urlsplit

import anthropic
import httpx2
import openai
import pytest

from agentlab.core.events import ModelFailed, ModelReplied
from tests.support.model_server import (
    BODIES,
    PROTOCOLS,
    Held,
    ModelServer,
    Raw,
    Usage,
    call,
    events,
    reply,
    stream,
)
from tests.support.tapped import KEY, PATHS, puppet

HELLO = reply("Héllo.", call("look", {"at": "B"}), usage=Usage(120, 7, cached=100))
QUERY = "?api-version=2026-01-01&odd=a%2Fb+c&odd=%7e&bare"


def without(headers, *names):
    return {name: value for name, value in headers.items() if name not in names}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_upstream_and_the_agent_see_what_they_would_without_the_tap(lab, protocol):
    whole = json.dumps(BODIES[protocol](HELLO), indent=3).encode()
    pieces = [*events(protocol, HELLO), b": after the last event\n\n"]
    extra, zipped = {"X-Request-Id": "req-1"}, {"Content-Encoding": "gzip"}
    replies = [
        Raw(200, whole, extra),
        Raw(200, gzip.compress(whole), zipped),
        stream(*pieces, headers=extra),
        stream(gzip.compress(b"".join(pieces)), headers=zipped),
    ]
    content = '{ "model":"scripted",\n"input": "é\\u00e9" }'.encode()
    headers = {"Anthropic-Beta": "a,b", "Accept-Encoding": "gzip, deflate"}

    def exchange(base, zip_it):
        with agent.http.stream(
            "POST",
            base + PATHS[protocol] + QUERY,
            content=gzip.compress(content, mtime=0) if zip_it else content,
            headers=headers | (zipped if zip_it else {}),
        ) as response:
            got = b"".join(response.iter_raw())
        sent = server.requests[-1]
        assert len(response.headers.get_list("date")) == 1
        return (
            (sent.path, sent.content, without(sent.headers, "connection")),
            (response.status_code, got, without(response.headers, "date")),
        )

    twice = [each for each in replies for _ in range(2)]
    with ModelServer(*twice) as server, puppet(lab, server.url) as agent:
        for zip_it in (False, True, False, True):
            assert exchange(agent.url, zip_it) == exchange(server.url, zip_it)

    used = agent.usage
    assert (used.model_calls, used.input_tokens, used.output_tokens) == (4, 480, 28)
    assert used.cached_input_tokens == 400


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_arrives_while_the_upstream_is_still_writing_it(lab, protocol):
    (first, *rest), pause = events(protocol, HELLO), Held()
    with (
        ModelServer(stream(first, pause, *rest)) as server,
        puppet(lab, server.url) as agent,
        agent.http.stream("POST", agent.url + PATHS[protocol], json={}) as response,
    ):
        chunks = response.iter_raw()
        assert next(chunks) == first
        pause.release()
        assert b"".join(chunks) == b"".join(rest)


def test_the_providers_own_clients_work_through_it_and_are_billed_at_the_agents_price(lab):
    price = "[price]\ninput = 10.0\ncached_input = 1.0\noutput = 100.0"
    asking = {"model": "scripted", "messages": [{"role": "user", "content": "Hi"}]}
    with (
        ModelServer(HELLO) as server,
        puppet(lab, server.url.removesuffix("/v1"), price) as agent,
        openai.OpenAI(base_url=f"{agent.url}/v1", api_key=KEY) as gpt,
        anthropic.Anthropic(base_url=agent.url, api_key=KEY) as claude,
    ):
        texts = [
            gpt.chat.completions.create(**asking).choices[0].message.content,
            gpt.responses.create(model="scripted", input="Hi").output_text,
            claude.messages.create(**asking, max_tokens=50).content[0].text,
        ]
        with gpt.chat.completions.stream(**asking, stream_options={"include_usage": True}) as s:
            texts.append(s.get_final_completion().choices[0].message.content)
        with gpt.responses.stream(model="scripted", input="Hi") as s:
            texts.append(s.get_final_response().output_text)
        with claude.messages.stream(**asking, max_tokens=50) as s:
            texts.append(s.get_final_text())

    assert texts == [event.text for event in agent.events(ModelReplied)] == ["Héllo."] * 6
    assert {event.tool_calls[0].arguments for event in agent.events(ModelReplied)} == {
        '{"at": "B"}'
    }
    assert agent.usage.cost_usd == pytest.approx(6 * (20 * 10 + 100 * 1 + 7 * 100) / 1e6)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_that_breaks_off_does_so_for_the_agent_too_and_its_cost_is_unknown(
    lab, protocol, caplog
):
    price = "[price]\ninput = 1.0\noutput = 1.0"
    with (
        ModelServer(stream(*events(protocol, HELLO)[:3], None)) as server,
        puppet(lab, server.url, price) as agent,
        pytest.raises(httpx2.RemoteProtocolError),
    ):
        agent.ask(protocol)

    assert agent.ending == ("harness_fault", "model_unavailable")
    assert (agent.usage.input_tokens, agent.usage.cost_usd) == (None, None)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_nothing_outside_the_upstreams_address_can_be_reached(lab):
    with (
        ModelServer(HELLO) as server,
        ModelServer(HELLO) as other,
        puppet(lab, server.url) as agent,
    ):
        tap, elsewhere = urlsplit(agent.url), urlsplit(other.url)
        root = tap.path.removesuffix("/v1")

        def status(target):
            connection = HTTPConnection(tap.netloc)
            connection.request("POST", target, "{}", {"Host": elsewhere.netloc})
            with connection.getresponse() as response:
                connection.close()
                return response.status

        escapes = ("/../x", "/%2e%2E/x", "/..%2fx", "/%252e%252e/x", "/..;/x", "/..\\x", "/..")
        disguises = ("#/cancel", "%3F/cancel", ";/cancel")
        targets = [
            *(tap.path + each for each in escapes),
            *(f"{tap.path}/responses{each}" for each in disguises),
            *(f"{root}{each}" for each in ("", "/admin", "/v1x", f"//{elsewhere.netloc}/v1")),
            f"{root}/v1@{elsewhere.netloc}/v1/responses",
            f"{other.url}/responses",
            f"/tap/{'0' * 24}/v1/responses",
        ]
        assert {target: status(target) for target in targets} == dict.fromkeys(targets, 404)
        assert server.requests == []
        assert status(f"{tap.path}/responses") == 200

    assert [request.headers["host"] for request in server.requests] == [urlsplit(server.url).netloc]
    assert other.requests == []


def test_a_redirect_is_neither_followed_nor_handed_to_the_agent(lab):
    with ModelServer(HELLO) as other:
        moved = Raw(307, headers={"Location": f"{other.url}/chat/completions"})
        with ModelServer(moved) as server, puppet(lab, server.url) as agent:
            agent.http.follow_redirects = True
            assert agent.ask().status_code == 502

    assert other.requests == []
    assert agent.ending == ("harness_fault", "model_misconfigured")
    assert "redirect" in agent.events(ModelFailed)[0].message
