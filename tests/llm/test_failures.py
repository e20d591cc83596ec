import asyncio
import socket
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from agentlab.core.agents import AgentDefinition
from agentlab.core.errors import AgentFailure, HarnessFault
from agentlab.llm import failures
from agentlab.llm.providers import resolve
from agentlab.llm.transport import MAX_REPLY_BYTES
from tests.support.model_agents import ANSWER, AT_ONCE, READ, every_protocol, run
from tests.support.model_server import Held, Raw, error, reply

KEY = "sk-test-4f9a1c77e2b84d0aa6c3"
WITH_KEY = {"api_key_env": "MY_KEY", "environment": {"MY_KEY": KEY}}


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_WAIT_SECONDS", 0.001)


def refusal(status, said, headers=None, model="openai-chat:m"):
    definition = AgentDefinition(name="a", model=model, api_key_env="MY_KEY")
    return failures.refusal(resolve(definition, {"MY_KEY": KEY}), status, headers or {}, said)


@every_protocol
def test_a_busy_server_is_retried_and_each_attempt_is_recorded(protocol):
    busy = error(429, "slow down", headers={"Retry-After": "0.01"})
    done = run(protocol, busy, error(503, "loading", headers=AT_ONCE), ANSWER)

    assert done.error is None
    attempts = [(e.call, e.attempt, len(e.messages)) for e in done.of("model_request")]
    assert attempts == [(1, 1, 2), (1, 2, 0), (1, 3, 0)]
    failed = [(e.status, e.retry_in_seconds, e.maybe_billed) for e in done.of("model_error")]
    assert failed == [(429, 0.01, False), (503, 0, False)]
    assert done.requests[0].body == done.requests[2].body


@every_protocol
@pytest.mark.parametrize(
    ("status", "body", "shown"),
    [
        (500, {"error": {"message": "on fire"}}, "on fire"),
        (200, {"error": {"code": 429, "message": "busy"}}, "busy"),
        (200, {"choices": [], "output": [], "content": []}, "no reply"),
        (200, b"<html><h1>Sign in &amp; retry</h1></html>", ": Sign in & retry"),
    ],
)
def test_a_lasting_failure_is_a_harness_fault_in_the_providers_words(protocol, status, body, shown):
    done = run(protocol, Raw(status, body, AT_ONCE))

    assert isinstance(done.error, HarnessFault) and shown in done.error.message
    assert len(done.requests) == len(done.of("model_error")) == failures.ATTEMPTS
    assert done.events[-1].retry_in_seconds is None


def test_an_error_inside_a_choice_is_a_failure():
    choice = {"message": {"content": "Th"}, "error": {"code": 502, "message": "upstream died"}}
    done = run("openrouter", Raw(200, {"choices": [choice]}, AT_ONCE), ANSWER, name="a/b")

    assert "upstream died" in done.of("model_error")[0].message


def test_a_failure_is_settled_before_the_wait_in_which_time_runs_out():
    busy = error(429, "busy", headers={"Retry-After": "100"})
    done = run("openai-chat", busy, until=lambda meter: meter.of("model_error"))

    assert isinstance(done.error, asyncio.CancelledError)
    assert done.events[-1].retry_in_seconds == 100


def test_cancelling_a_call_in_flight_is_not_taken_for_a_failure():
    held = Held()
    done = run("openai-chat", held, until=lambda _: held.reached.is_set())

    assert isinstance(done.error, asyncio.CancelledError)
    assert [event.kind for event in done.events] == ["model_request"]


def test_retry_after_is_read_in_every_spelling():
    def wait(headers):
        return refusal(429, "", headers).wait_after(1)

    in_a_minute = format_datetime(datetime.now(UTC) + timedelta(seconds=60), usegmt=True)
    assert 30 < wait({"retry-after": in_a_minute}) <= 60
    assert wait({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert wait({"retry-after": "86400"}) is None
    assert refusal(429, "", {"retry-after": "100"}).wait_after(7) is None
    assert all(0 < wait({"retry-after": junk}) <= 0.5 for junk in ("soon", "-5", "nan"))


@every_protocol
@pytest.mark.parametrize(
    ("step", "setting"),
    [(error(401, "Bad key"), "MY_KEY"), (error(404, "model: scripted"), "`model`")],
)
def test_a_wrong_key_or_model_is_not_retried_and_names_the_setting(protocol, step, setting):
    done = run(protocol, step, **WITH_KEY)

    assert isinstance(done.error, HarnessFault) and done.error.code == failures.MISCONFIGURED
    assert setting in done.error.next_step
    assert len(done.requests) == 1


@pytest.mark.parametrize(
    ("status", "error", "fix"),
    [
        (400, {"message": "a/b is not a valid model ID"}, "`model`"),
        (200, {"code": 401, "message": "No auth"}, "MY_KEY"),
        (429, {"code": "insufficient_quota"}, "credit"),
        (400, {"message": "Your credit balance is too low"}, "credit"),
        (400, {"message": "Unsupported: max_completion_tokens"}, 'field = "max_tokens"'),
        (400, {"message": "tool_choice 'required' is not supported"}, '"auto"'),
        (307, {}, "Redirects"),
    ],
)
def test_what_no_retry_can_cure_names_its_fix(status, error, fix):
    failure = refusal(status, {"error": error})

    assert failure.code == failures.MISCONFIGURED and fix in failure.next_step
    assert failure.wait_after(1) is None


@every_protocol
def test_a_full_context_is_the_agents_failure(protocol):
    done = run(protocol, reply(READ), error(400, "Too long.", code="context_length_exceeded"))

    assert isinstance(done.error, AgentFailure) and done.error.code == "context_overflow"
    assert len(done.requests) == 2


@pytest.mark.parametrize(
    ("status", "message", "full"),
    [
        (400, "prompt is too long: 210000 tokens > 200000 maximum", True),
        (400, "the request exceeds the available context size, try increasing it", True),
        (400, "This model's maximum context length is 8192 tokens", True),
        (400, "This model's maximum context length is 8192 tokens; lower max_tokens", False),
        (500, "Context size has been exceeded.", True),
        (200, "Your input exceeds the context window of this model.", True),
        (429, "Rate limit: reduce the length of the messages", False),
        (500, "context canceled", False),
        (500, "failed to load the model: out of memory for context size 131072", False),
        (400, "invalid schema", False),
    ],
)
def test_a_full_context_is_told_from_other_errors(status, message, full):
    assert (refusal(status, {"error": {"message": message}}).code == "context_overflow") == full


def test_a_gateway_shows_the_reason_of_the_provider_behind_it():
    said = {"error": {"message": "Provider returned error", "metadata": {"raw": "bad schema"}}}

    assert "bad schema" in refusal(400, said).message


@every_protocol
def test_an_echoed_key_reaches_no_event_error_or_later_request(protocol):
    done = run(protocol, reply(f"I was sent {KEY}", READ), error(401, f"Bad: {KEY}"), **WITH_KEY)

    assert KEY in repr(done.requests[0].headers)
    assert KEY not in repr([done.events, done.error, done.requests[1].body])


@pytest.mark.parametrize("echo", [KEY, KEY[:15], f"{KEY[:5]}*****{KEY[-4:]}", "x " * 295 + KEY])
def test_no_part_of_an_echoed_key_is_shown(echo):
    message = refusal(401, f"Bad key {echo}.").message

    assert "Bad key" in message and KEY[:5] not in message and KEY[-4:] not in message


def test_a_providers_words_are_one_short_printable_line():
    message = refusal(500, "\x1b[2Ja\r\nb\ud800" * 10_000).message

    assert message.isprintable() and len(message) < 800


def test_a_refused_connection_is_retried_briefly_and_names_the_address(short_waits):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{bound.getsockname()[1]}/v1"
        done = run("ollama", ANSWER, base_url=url)

    assert url in done.error.message and "ollama serve" in done.error.next_step
    assert [event.maybe_billed for event in done.of("model_error")] == [False] * 3


@pytest.mark.parametrize(
    "step", [Raw(None), Raw(200, b"{", {"Content-Length": "99", "Connection": "close"}), Held()]
)
def test_a_reply_that_never_arrives_whole_is_retried_and_may_be_billed(step, short_waits):
    done = run("openai-chat", step, ANSWER, settings={"timeout": 0.5})

    assert done.error is None
    assert done.of("model_error")[0].maybe_billed


def test_an_oversized_reply_is_refused_and_not_asked_for_again():
    done = run("openai-chat", reply("x" * MAX_REPLY_BYTES))

    assert isinstance(done.error, HarnessFault) and "4 MiB" in done.error.message
    assert len(done.requests) == 1


@every_protocol
def test_a_shape_that_nothing_can_read_is_a_settled_harness_fault(protocol):
    body = {
        "choices": [{"message": {"content": 7}}],
        "output": [{"type": "message", "content": [{"type": "output_text", "text": 7}]}],
        "content": [{"type": "text", "text": 7}],
    }
    done = run(protocol, body)

    assert isinstance(done.error, HarnessFault)
    assert done.events[-1].maybe_billed
