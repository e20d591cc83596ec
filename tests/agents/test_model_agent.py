import json

import pytest

from agentlab.agents.model_agent import REMINDER
from agentlab.core.errors import AgentFailure
from tests.support.model_agents import (
    ANSWER,
    INSTRUCTIONS,
    READ,
    SUBMIT,
    TASK,
    TOKEN,
    RecordingMeter,
    every_protocol,
    run,
)
from tests.support.model_server import BODIES, PROTOCOLS, call, reply


def names(done):
    return [name for name, _ in done.ran]


def cut_off(protocol, message):
    body = BODIES[protocol](message)
    if protocol == "openai-chat":
        body["choices"][0]["finish_reason"] = "length"
    elif protocol == "anthropic":
        body["stop_reason"] = "max_tokens"
    else:
        body |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    return body


@pytest.mark.parametrize("provider", [*PROTOCOLS, "openai", "openrouter", "vercel", "ollama"])
def test_the_model_reads_and_then_answers_from_what_it_read(provider):
    def answer(request):
        return reply(call("submit_answer", {"diagnosis": request.results[0]["logs"][0]["id"]}))

    done = run(provider, reply("Looking.", READ), answer, name="maker/scripted")

    assert done.error is None
    assert done.ran == [("get_logs", READ.arguments), ("submit_answer", {"diagnosis": "log-7"})]
    sent = json.dumps(done.requests[0].body)
    assert INSTRUCTIONS in sent and TASK in sent
    assert TOKEN not in repr(done.requests)


@every_protocol
def test_each_request_records_only_what_no_earlier_event_holds(protocol):
    done = run(protocol, reply(READ), reply("Hm."), ANSWER)

    assert [event.kind for event in done.events] == ["model_request", "model_reply"] * 3
    assert [(event.call, event.messages) for event in done.of("model_request")] == [
        (1, [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": TASK}]),
        (2, [{"role": "tool", "callId": done.of("model_reply")[0].tool_calls[0].id}]),
        (3, [{"role": "user", "content": REMINDER}]),
    ]


@every_protocol
def test_a_refused_call_goes_back_to_the_model(protocol):
    done = run(protocol, reply(call("get_logs")), reply(call("submit_answer")), ANSWER)

    assert done.error is None
    assert [result["error"]["message"] for result in done.requests[2].results] == [
        "`deploymentId` is missing.",
        "`diagnosis` is missing.",
    ]


@every_protocol
@pytest.mark.parametrize("name", ["delete_everything", "functions.get logs\ud800", ""])
def test_a_tool_that_was_never_offered_is_recorded_and_not_run(protocol, name):
    done = run(protocol, reply(call(name)), ANSWER)

    assert names(done) == ["submit_answer"]
    assert done.of("model_reply")[0].tool_calls[0].name == name
    assert [note.code for note in done.of("note")] == ["unknown_tool"]
    assert "get_logs" in done.requests[1].results[0]["error"]["message"]
    assert "unknown_tool" in done.of("model_request")[1].messages[0]["content"]
    assert done.requests[1].calls[0].name.isidentifier()


@every_protocol
def test_an_answer_is_submitted_before_the_calls_beside_it_which_never_run(protocol):
    done = run(protocol, reply(READ, SUBMIT, call("get_state")))

    assert names(done) == ["submit_answer"]
    [note] = done.of("note")
    assert note.code == "calls_not_run"
    assert "get_logs" in note.message and "get_state" in note.message


@every_protocol
def test_the_calls_beside_a_refused_answer_run_and_are_reported_in_order(protocol):
    done = run(protocol, reply(READ, call("submit_answer")), ANSWER)

    assert names(done) == ["submit_answer", "get_logs", "submit_answer"]
    second = done.requests[1]
    assert second.result_ids == [sent.id for sent in second.calls]
    assert [list(result) for result in second.results] == [["logs"], ["error"]]


@every_protocol
def test_prose_is_reminded_twice_and_then_fails(protocol):
    done = run(protocol, reply("It was the key."))

    assert isinstance(done.error, AgentFailure) and done.error.code == "no_answer"
    assert [json.dumps(r.body).count(REMINDER) for r in done.requests] == [0, 1, 2]
    assert done.requests[0].body["tool_choice"] in ("required", {"type": "any"})


def test_a_tool_call_earns_the_reminders_back():
    prose = reply("Hm.")

    assert run("openai-chat", prose, prose, reply(READ), prose, prose, ANSWER).error is None


@every_protocol
def test_the_last_call_of_a_reply_that_was_cut_off_is_not_run(protocol):
    done = run(protocol, cut_off(protocol, reply(READ, call("get_state"))), ANSWER)

    assert names(done) == ["get_logs", "submit_answer"]
    assert "cut off" in done.requests[1].results[1]["error"]["message"]


@every_protocol
def test_a_model_that_spends_every_cap_on_nothing_fails_with_the_setting_to_raise(protocol):
    done = run(protocol, cut_off(protocol, reply()), settings={"max_tokens": 500})

    assert done.error.code == "no_answer"
    assert "max_tokens" in done.error.next_step


def test_a_refusal_that_leaves_no_receipt_is_recorded_with_its_text():
    done = run("openai-chat", reply(call("get_logs", {"deploymentId": "B" * 20_000})), ANSWER)

    assert "too_large" in done.of("model_request")[1].messages[0]["content"]


def test_nothing_is_sent_once_the_meter_refuses():
    done = run("openai-chat", reply(READ), meter=RecordingMeter(most_calls=2))

    assert done.error.code == "limit_reached"
    assert len(done.requests) == 2
