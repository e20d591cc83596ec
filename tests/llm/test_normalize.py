import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.core.canonical import compact
from agentlab.llm.normalize import NoReply, normalize_reply, read_arguments
from tests.support.model_agents import ANSWER, READ, every_protocol, run
from tests.support.model_server import (
    BODIES,
    Raw,
    anthropic_body,
    call,
    chat_body,
    reply,
    responses_body,
)

ODD = "nul \x00, half \ud800, whole 😀"


def with_arguments(protocol, name, arguments):
    """A reply whose arguments are exactly this JSON value."""
    body = BODIES[protocol](reply(call(name)))
    if protocol == "openai-chat":
        body["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] = arguments
    elif protocol == "anthropic":
        body["content"][0]["input"] = arguments
    else:
        body["output"][0]["arguments"] = arguments
    return body


def sent_back(request):
    """The first call's arguments: an object for Anthropic, and a JSON string for the rest."""
    arguments = request.calls[0].arguments
    return arguments if request.protocol == "anthropic" else json.loads(arguments)


@every_protocol
@pytest.mark.parametrize(
    "spelt", [READ.arguments, json.dumps(READ.arguments), json.dumps(json.dumps(READ.arguments))]
)
def test_arguments_are_read_as_an_object_a_string_or_a_string_encoded_twice(protocol, spelt):
    done = run(protocol, with_arguments(protocol, "get_logs", spelt), ANSWER)

    assert done.ran[0] == ("get_logs", READ.arguments)
    assert sent_back(done.requests[1]) == READ.arguments


@every_protocol
@pytest.mark.parametrize("nothing", ["", None])
def test_empty_arguments_are_an_empty_object(protocol, nothing):
    done = run(protocol, with_arguments(protocol, "get_state", nothing), ANSWER)

    assert done.ran[0] == ("get_state", {})
    assert sent_back(done.requests[1]) == {}


@every_protocol
def test_arguments_cut_short_run_nothing_stay_in_the_trace_and_leave_the_history(protocol):
    done = run(protocol, with_arguments(protocol, "get_logs", '{"deploy'), ANSWER)

    assert [name for name, _ in done.ran] == ["submit_answer"]
    assert done.of("model_reply")[0].tool_calls[0].arguments == '{"deploy'
    assert sent_back(done.requests[1]) == {}
    assert done.requests[1].results[0]["error"]["code"] == "invalid_arguments"


@pytest.mark.parametrize("text", ["[1]", "7", '"B"', '{"a":NaN}', '{"a":1,"a":2}', "[" * 100_000])
def test_arguments_that_are_not_one_plain_object_are_refused(text):
    with pytest.raises(ValueError):
        read_arguments(text)


@every_protocol
@pytest.mark.parametrize("id", ["", "call_0"])
def test_empty_or_repeated_ids_become_distinct_and_then_stay_the_same(protocol, id):
    state = call("get_state", id=id)
    done = run(protocol, reply(state, state), reply(state), ANSWER)

    _, second, third = done.requests
    ids = [sent.id for sent in third.calls]
    assert all(ids) and len(set(ids)) == 3
    assert third.result_ids == ids and second.result_ids == ids[:2]
    assert len({c.id for event in done.of("model_reply") for c in event.tool_calls}) == 4


@every_protocol
def test_a_usable_id_goes_back_as_it_came(protocol):
    done = run(protocol, reply(call("get_state", id="toolu_01")), ANSWER)

    assert done.requests[1].result_ids == ["toolu_01"]


@every_protocol
def test_nul_and_lone_surrogates_stay_in_the_trace_and_the_run_goes_on(protocol):
    answer = call("submit_answer", {"diagnosis": ODD})
    done = run(protocol, reply(ODD, call("get_logs", {"deploymentId": ODD})), reply(answer))

    assert done.error is None
    first = done.of("model_reply")[0]
    assert first.text == json.loads(first.tool_calls[0].arguments)["deploymentId"] == ODD
    assert done.requests[1].results[0]["logs"][0]["message"] == "no key: é \x00 \ud800"
    assert done.ran[-1] == ("submit_answer", {"diagnosis": ODD})


def test_thinking_blocks_go_back_unchanged_and_in_order():
    body = anthropic_body(reply("Reading.", READ))
    body["content"][:0] = [
        {"type": "thinking", "thinking": "B first.", "signature": "c2ln+1=="},
        {"type": "thinking", "thinking": "", "signature": "c2ln+2=="},
        {"type": "redacted_thinking", "data": "b3BhcXVl"},
    ]
    body["content"].insert(4, {"type": "thinking", "thinking": " \n", "signature": "c2ln+3=="})
    done = run("anthropic", body, ANSWER, name="claude-sonnet-4-6", settings={"thinking": True})

    assert done.requests[1].body["messages"][1]["content"] == body["content"]
    assert "B first." in done.of("model_reply")[0].thinking
    assert "thinking" in done.requests[0].body


def test_encrypted_reasoning_goes_back_before_its_call():
    body = responses_body(reply(READ))
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "b3A="}
    body["output"].insert(0, reasoning)
    done = run("openai", body, ANSWER, name="gpt-6.1-terra")

    sent = done.requests[1].body["input"]
    assert sent[sent.index(reasoning) + 1]["type"] == "function_call"


@pytest.mark.parametrize("provider", ["openai-chat", "openrouter"])
@pytest.mark.parametrize(
    "choice",
    [
        {"message": {"tool_calls": [{"function": {"name": "get_state"}}]}},
        {"message": {"function_call": {"name": "get_state"}}, "finish_reason": "eos_token"},
    ],
)
def test_a_completion_with_only_the_bare_fields_is_read(provider, choice):
    done = run(provider, {"choices": [choice]}, ANSWER, name="maker/scripted")

    assert done.ran[0] == ("get_state", {})


def test_every_item_of_a_responses_history_names_its_type():
    done = run("openai-responses", reply("Hm."), ANSWER)

    assert {item["type"] for item in done.requests[1].body["input"]} == {"message"}


def test_a_byte_order_mark_a_wrong_content_type_and_bad_utf8_are_forgiven():
    content = b"\xef\xbb\xbf" + compact(chat_body(reply("caf?", READ))).replace(b"?", b"\xe9")
    done = run("openai-chat", Raw(200, content, {"Content-Type": "text/plain"}), ANSWER)

    assert done.of("model_reply")[0].text == "caf\ufffd"


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses"])
def test_a_refusal_is_recorded_as_prose(protocol):
    refusal = {"type": "message", "id": "m", "content": [{"type": "refusal", "refusal": "No."}]}
    body = {"choices": [{"message": {"refusal": "No."}}], "output": [refusal]}
    done = run(protocol, body, ANSWER)

    assert done.error is None
    assert done.of("model_reply")[0].text == "No."


@pytest.mark.parametrize("protocol", ["openai-chat", "anthropic"])
def test_an_empty_message_is_left_out_of_the_history(protocol):
    done = run(protocol, reply(), ANSWER)

    assert done.error is None
    assert "assistant" not in [message["role"] for message in done.requests[1].body["messages"]]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.sampled_from(["chat", "responses", "anthropic"]),
    st.recursive(
        st.none() | st.integers() | st.text(st.characters(), max_size=4),
        lambda inner: (
            st.lists(inner, max_size=2)
            | st.dictionaries(st.sampled_from(["name", "arguments", "function"]), inner, max_size=2)
        ),
        max_leaves=5,
    ),
)
def test_any_value_in_a_tool_call_is_normalized_into_one_call(wire, junk):
    fields = dict.fromkeys(["id", "call_id", "name", "arguments", "input", "function"], junk)
    body = {
        "choices": [{"message": {"tool_calls": [dict(fields)]}}],
        "output": [{**fields, "type": "function_call"}],
        "content": [{**fields, "type": "tool_use"}],
    }
    used = set()

    assert len(normalize_reply(wire, body, "m", used)) == len(used) == 1
    with pytest.raises(NoReply):
        normalize_reply(wire, junk, "m", used)
