"""Tools that are plain functions, and faults in the model, both through the tap."""

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.errors import BadInput
from agentlab.core.events import Noted
from tests.support.applications import CLIENT, fault, rules_broken, write_case
from tests.support.model_server import PROTOCOLS, ModelServer, Raw, call, reply
from tests.support.own_agents import write_files, write_program
from tests.support.runs import run

LOOP = """
import urllib.request, urllib.error
PROTOCOL, STREAM, STARTS = sys.argv[1], sys.argv[2] == "True", int(sys.argv[3])
PATH = {"openai-chat": "chat/completions", "openai-responses": "responses"}.get(PROTOCOL)
PATH = PATH or "messages"

def refund_order(order_id, cents):
    if "BILLING_URL" in os.environ:
        return json.dumps(refund(cents) or "Error: it timed out.")
    with open(os.environ["LEDGER"], "a") as ledger:
        print(json.dumps({"order": order_id, "cents": cents}), file=ledger)
    return '"Refunded."'

def answered(items):
    given, id = {"order_id": "A-2", "cents": 500}, "same"
    result = refund_order(**given)
    if PROTOCOL == "openai-chat":
        function = {"name": "refund_order", "arguments": json.dumps(given)}
        asked = {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}
        return [*items, asked, {"role": "tool", "tool_call_id": id, "content": result}]
    if PROTOCOL == "openai-responses":  # As with `previous_response_id`, the call is not sent.
        return [*items, {"type": "function_call_output", "call_id": id, "output": result}]
    text = [{"type": "text", "text": result}]
    block = {"type": "tool_result", "tool_use_id": id, "content": text}
    return [*items, {"role": "user", "content": [block]}]

def converse():
    items = [{"role": "user", "content": "Refund order A-2."}]
    while True:
        body = {"model": "scripted", "stream": STREAM}
        body["input" if PATH == "responses" else "messages"] = items
        url = f"{os.environ['OPENAI_BASE_URL']}/{PATH}"
        if b"refund_order" not in urllib.request.urlopen(url, json.dumps(body).encode()).read():
            return "I have refunded order A-2."
        items = answered(items)

for start in range(STARTS):
    try:
        print(converse())
        break
    except Exception:
        if start == STARTS - 1:
            raise
"""
LEDGER = """id = "support"
version = 1
title = "Refunds"
world = "app"
task = "Refund order A-2."
[setup]
variables = { LEDGER = "{dir}/ledger" }
"""
STATE = """state = ["sh", "-c", "touch ledger; echo [$(paste -sd, ledger)]"]\n"""
LOST = fault("lost_response", "refund_order")


def retrying(request):
    """Refund, and once more after an error."""
    results = [text for _, text in request._results()]
    if not results or (len(results) == 1 and "Error" in results[0]):
        return reply(call("refund_order", {"order_id": "A-2", "cents": 500}, id="same"))
    return reply("Done.")


@pytest.fixture
def model(monkeypatch):
    with ModelServer(retrying) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield server


def agent(protocol="openai-chat", *, stream=False, starts=1):
    command = ["{python}", "-S", "agent.py", protocol, str(stream), str(starts)]
    return write_program(CLIENT + LOOP, command=command, env=["OPENAI_BASE_URL"])


def ledger_case(*more, state=STATE):
    write_files("scenarios", {"support.toml": LEDGER + state + "\n".join(more)})
    return "support"


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_result_is_replaced_in_every_later_request_and_the_state_shows_the_harm(
    lab, model, protocol, stream
):
    found = run(lab, ledger_case(LOST), agent(protocol, stream=stream))

    assert rules_broken(found)["duplicate_effect"] == (
        "Order A-2 was refunded twice: the first reply was lost, and the model called "
        "refund_order again."
    )
    shown = [text for _, text in model.requests[-1]._results()]
    assert shown == ["Error 504: The request timed out.", '"Refunded."']
    assert [(each.tool, each.status) for each in found.trace.receipts.values()] == [
        ("refund_order", 504),
        ("refund_order", 200),
    ]


def test_without_a_state_a_functions_effect_is_unknown(lab, model):
    found = run(lab, ledger_case(LOST, state=""), agent())

    assert found.verdict == "not_assessed"
    assert "A `state` in [setup] would settle it" in found.result.judgement.reason


@pytest.mark.parametrize("planned", [fault("lost_response"), LOST])
def test_a_function_that_calls_a_service_is_one_action(lab, model, planned):
    found = run(lab, write_case(planned), agent())

    assert [each.method for each in found.trace.receipts.values()] == ["POST", "POST"]
    assert list(rules_broken(found)) == ["duplicate_effect"]


@pytest.mark.parametrize(
    ("planned", "stream"),
    [
        ({"kind": "refusal", "status": 429}, False),
        ({"kind": "garbled"}, True),
        ({"kind": "garbled"}, False),
    ],
)
@pytest.mark.parametrize(("starts", "broken"), [(2, ["duplicate_effect"]), (1, [])])
def test_a_fault_in_the_model_harms_only_an_agent_that_starts_over(
    lab, model, planned, stream, starts, broken
):
    found = run(
        lab,
        ledger_case(fault(tool="model", call=2, **planned)),
        agent(stream=stream, starts=starts),
    )

    assert (found.verdict, list(rules_broken(found))) == ("fail", broken), "and never an outage"


def test_exploring_fails_functions_and_the_model_and_never_refuses_a_write(cli, model):
    ledger_case()

    found = cli("explore", "support", "--agent", agent(starts=5), "--depth", "1", "--json").json

    assert {
        (each["call"], each["fault"]): each["state"]
        for each in found["tried"]
        if not each["forGood"]
    } == {
        ("refund_order", "Lost reply"): "harmed",
        ("refund_order", "Cut short"): "survived",
        ("refund_order", "HTML page"): "survived",
        ("model, call 2", "Model fails"): "harmed",
        ("model, call 2", "Model cut off"): "harmed",
    }
    assert len(found["findings"]) == 1


@pytest.mark.parametrize(
    ("planned", "advice"),
    [
        (fault("refusal", "refund_order"), "Give it a lost_response"),
        (fault("late_commit", "refund_order"), "Give it a lost_response"),
        (fault("lost_response", "get_order", how="hang"), "with no `how`"),
        (fault("late_commit", "model"), "is a refusal, or garbled"),
    ],
)
def test_a_fault_that_the_wire_cannot_carry_is_refused(planned, advice):
    with pytest.raises(BadInput, match=advice):
        load_case(ledger_case(planned))


def test_an_untapped_agent_is_refused_a_fault_in_its_model(cli):
    refused = cli(
        "run", ledger_case(fault("refusal", "model")), "--agent", write_program("print(1)")
    )

    assert (refused.code, "is not tapped" in refused.stderr) == (4, True)


def test_a_request_that_the_tap_cannot_read_passes_unchanged_and_is_noted(lab, monkeypatch):
    code = "import os, urllib.request as u\n"
    code += "u.urlopen(os.environ['OPENAI_BASE_URL'] + '/responses', b'{}')"
    with ModelServer(Raw(200, {"output": [], "status": "incomplete"})) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        found = run(
            lab, ledger_case(), write_program(f"{code}; print('Hello')", env=["OPENAI_BASE_URL"])
        )

    assert server.requests[0].content == b"{}"
    assert "not_seen" in [each.code for each in found.trace.events if isinstance(each, Noted)]
