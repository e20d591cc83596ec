"""What is read from a reply depends on its bytes alone, and what cannot be read is unknown."""

import asyncio
import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.llm.prices import Tokens
from agentlab.llm.tap import traffic as framing
from agentlab.llm.tap.traffic import (
    Decompressor,
    ReplyReader,
    Unreadable,
    event_data,
    read_request,
    readable_codings,
)
from tests.support.model_server import BODIES, PROTOCOLS, Usage, call, events, reply

WIRES = dict(zip(PROTOCOLS, ["chat", "responses", "anthropic"], strict=True))
TEXT = "Déjà vu\u2028data: [DONE]\n\n日本"
REPLY = reply(TEXT, call("a", {"x": "é"}), call("b", {"y": 2}), usage=Usage(120, 7, cached=100))


def read(protocol, *chunks, streamed=True, coding=""):
    reading, decompressor = ReplyReader(WIRES[protocol], streamed=streamed), Decompressor(coding)

    async def plain():
        for chunk in chunks:
            yield decompressor.feed(chunk)

    async def read_events():
        async for data in event_data(plain()):
            reading.feed_event(data)

    if streamed:
        asyncio.run(read_events())
    else:
        for chunk in chunks:
            reading.feed(decompressor.feed(chunk))
    return reading.finish()


@settings(max_examples=150)
@given(
    protocol=st.sampled_from(PROTOCOLS),
    line_end=st.sampled_from([b"\n", b"\r\n", b"\r", None]),
    coding=st.sampled_from(["", "gzip"]),
    sizes=st.lists(st.integers(1, 300), min_size=1, max_size=6),
)
def test_where_a_reply_is_cut_changes_nothing(protocol, line_end, coding, sizes):
    if line_end:
        content = b"".join([b": keep-alive\n\n", *events(protocol, REPLY)]).replace(b"\n", line_end)
    else:
        content = json.dumps(BODIES[protocol](REPLY), ensure_ascii=False).encode()
    content, chunks = gzip.compress(content) if coding else content, []
    while content:
        size = sizes[len(chunks) % len(sizes)]
        chunks.append(content[:size])
        content = content[size:]

    said = read(protocol, *chunks, streamed=bool(line_end), coding=coding)

    assert (said.text, said.tokens, said.whole) == (TEXT, Tokens(120, 7, cache_read=100), True)
    calls = [(name, json.loads(arguments)) for name, arguments in said.calls.values()]
    assert calls == [("a", {"x": "é"}), ("b", {"y": 2})]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stream_that_stops_anywhere_has_the_right_count_or_none(protocol):
    content = b"".join(events(protocol, REPLY))

    counts = {read(protocol, content[:end]).tokens for end in range(0, len(content) + 7, 7)}

    assert counts == {None, Tokens(120, 7, cache_read=100)}


def test_the_last_event_counts_without_the_blank_line_after_it():
    content = b"".join(events("openai-responses", REPLY)).rstrip()

    assert read("openai-responses", content).tokens == Tokens(120, 7, cache_read=100)


def test_a_running_count_is_not_taken_for_the_total():
    part = {"choices": [{"delta": {}}], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}

    assert read("openai-chat", f"data: {json.dumps(part)}\n\n".encode()).tokens is None


_NAMES = "type usage choices message delta response output status content index error model"
_ANY_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(_NAMES.split()), inner, max_size=4)
    ),
    max_leaves=8,
)


@settings(max_examples=150)
@given(protocol=st.sampled_from(PROTOCOLS), part=_ANY_JSON, streamed=st.booleans())
def test_a_reply_of_any_other_shape_has_no_count(protocol, part, streamed):
    content = f"data: {json.dumps(part)}\n\n" if streamed else json.dumps(part)

    assert read(protocol, content.encode(), streamed=streamed).tokens is None


@pytest.mark.parametrize(
    ("method", "path", "billed", "wire"),
    [
        ("POST", "/chat/completions", True, "chat"),
        ("POST", "/v1/messages", True, "anthropic"),
        ("POST", "/embeddings", True, None),
        ("POST", "/v1/messages/count_tokens", False, None),
        ("GET", "/models", False, None),
    ],
)
def test_every_post_is_billed_unless_it_is_known_to_be_free(method, path, billed, wire):
    asked = read_request(method, path, b"not JSON")

    assert (asked.billed, asked.wire) == (billed, wire)


def test_each_choice_may_use_the_whole_output_cap():
    assert read_request("POST", "/responses", b'{"max_tokens": 50, "n": 3}').output_tokens == 150


@pytest.mark.parametrize(
    ("offered", "passed"),
    [
        (b"gzip, deflate", b"gzip, deflate"),
        (b"br, gzip;q=0.5, zstd", b"gzip;q=0.5"),
        (b"*", b"identity"),
    ],
)
def test_only_codings_that_can_be_read_are_offered(offered, passed):
    assert readable_codings(offered) == passed


def test_a_body_cannot_inflate_without_bound(monkeypatch):
    monkeypatch.setattr(framing, "MAX_BODY_BYTES", 1 << 20)

    with pytest.raises(Unreadable, match="over 1 MiB"):
        Decompressor("gzip").feed(gzip.compress(bytes(2 << 20)))


def test_what_is_too_deep_to_parse_is_still_a_billed_call_and_its_usage_is_unknown():
    deep = b'{"model": "cheap", "usage": ' + b"[" * 100_000 + b"]" * 100_000 + b"}"

    asked = read_request("POST", "/chat/completions", deep)

    assert (asked.billed, asked.model) == (True, "an unnamed model")
    assert read("openai-chat", deep, streamed=False).tokens is None
