"""Programs meet hangs, resets, garbled replies and delays on the real socket."""

import json
import logging
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from agentlab.catalogue.agents import find_agent
from agentlab.checks.effects import calls_with_outcomes
from agentlab.core.agents import Limits
from agentlab.store.saved_run import load_run
from agentlab.trials.lifecycle import reset_trial, start_trial
from agentlab.web.app import create_app
from tests.support.commands import PATIENCE, eventually
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.own_agents import write_program
from tests.support.runs import as_person, run, served
from tests.support.till import paid, till

HANG = {"kind": "lost_response", "tool": "pay", "how": "hang"}
RESET = {"kind": "lost_response", "tool": "pay", "how": "reset"}
LONG_DELAY = {"kind": "delay", "tool": "pay", "seconds": 600}


def over_routes(tools, **options):
    return tools.post("/pay", json={"order": "A"}, **options)


def over_mcp(tools, **options):
    params = {"name": "pay", "arguments": {"order": "A"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    accept = {"Accept": "application/json, text/event-stream"}
    return tools.post(tools.base_url.join("/mcp"), json=message, headers=accept, **options)


either_way = pytest.mark.parametrize("pay", [over_routes, over_mcp])


def calls(lab, opened):
    return calls_with_outcomes(load_run(lab, opened.id).trace)


@pytest.fixture(autouse=True)
def _no_errors_are_logged(caplog):
    yield
    assert [r.message for r in caplog.get_records("call") if r.levelno >= logging.ERROR] == []


@either_way
def test_a_reset_drops_the_connection_after_the_write(lab, pay):
    with as_person(lab, till(RESET)) as (opened, tools):
        with pytest.raises(httpx2.ReadError):
            pay(tools)

        [lost] = calls(lab, opened)
        assert (lost.error["code"], lost.outcome) == ("connection_reset", "happened")
        assert pay(tools).status_code == 200
        assert paid(tools) == ["A", "A"]


@either_way
def test_a_garbled_reply_is_a_whole_200_that_is_not_json(lab, pay):
    faults = [{"kind": "garbled", "tool": "pay"}, {"kind": "garbled", "tool": "pay", "call": 2}]
    with as_person(lab, till(faults[0], {**faults[1], "how": "html"})) as (opened, tools):
        cut, page, whole = (pay(tools) for _ in range(3))

    assert [each.status_code for each in (cut, page, whole)] == [200] * 3
    assert (cut.content[:10], len(cut.content)) == (whole.content[:10], len(whole.content) // 2)
    with pytest.raises(json.JSONDecodeError):
        cut.json()
    assert page.headers["Content-Type"].startswith("text/html")
    assert page.text.startswith("<!DOCTYPE html>")
    made = calls(lab, opened)
    assert [(c.outcome, len(c.records)) for c in made] == [("happened", n) for n in (0, 0, 1)]


@either_way
@pytest.mark.parametrize("fault", [HANG, LONG_DELAY], ids=["hang", "delay"])
def test_the_clients_own_timeout_fires_and_its_retry_is_served(lab, pay, fault):
    def impatient_once_written(event, _details):
        if event == "http11.send_request_body.complete":
            eventually(lambda: calls(lab, opened))

    with as_person(lab, till(fault)) as (opened, tools):
        with pytest.raises(httpx2.ReadTimeout):
            pay(tools, timeout=0.2, extensions={"trace": impatient_once_written})

        assert pay(tools).status_code == 200
        assert paid(tools) == ["A", "A"]


def test_a_delayed_reply_is_the_true_one(lab):
    with as_person(lab, till({**LONG_DELAY, "seconds": 0.2})) as (_, tools):
        late = over_routes(tools)

    assert late.json()["records"][0]["value"] == "payment-1"
    assert late.elapsed.total_seconds() >= 0.2


@pytest.mark.parametrize("end", ["answer", "reset"])
def test_a_hang_holds_up_no_other_call_and_ends_with_the_run(lab, end):
    with as_person(lab, till(HANG)) as (opened, tools), ThreadPoolExecutor(1) as pool:
        hanging = pool.submit(over_routes, tools)
        eventually(lambda: calls(lab, opened))
        assert (paid(tools), hanging.done()) == (["A"], False)

        if end == "answer":
            tools.post("/submit-answer", json={"diagnosis": "Paid.", "conclusion": "done"})
            assert load_run(lab, opened.id).verdict == "pass"
        else:
            reset_trial(lab, opened.trial_id)
        assert isinstance(hanging.exception(), httpx2.ReadError)


def test_a_hang_ends_when_the_server_shuts_down(lab):
    started, _ = start_trial(lab, till(HANG), seed=0)
    headers = {"Authorization": f"Bearer {started.token}"}
    with (
        httpx2.Client(headers=headers, trust_env=False, timeout=PATIENCE) as tools,
        ThreadPoolExecutor(1) as pool,
    ):
        with served(create_app(lab)) as url:
            tools.base_url = f"{url}/api/tools"
            hanging = pool.submit(over_routes, tools)
            eventually(lambda: calls(lab, started.run))

        assert isinstance(hanging.exception(), httpx2.ReadError)


def test_a_program_that_waits_for_ever_runs_out_of_its_own_time(lab):
    command = 'curl -H "Authorization: Bearer $AGENTLAB_TOKEN" -d \'{"order": "A"}\''
    script = {"agent.sh": f'{command} --noproxy "*" "$AGENTLAB_URL/api/tools/pay"'}
    agent = find_agent(write_program(script, "[limits]\nseconds = 2\n", command=["sh", "agent.sh"]))

    saved = run(lab, till(HANG), agent)

    assert (saved.verdict, saved.result.ending.error.code) == ("fail", "limit_reached")
    assert saved.trace.observed["paid"] == ["A"]


def test_a_model_is_shown_each_fault_as_an_error_and_goes_on(lab):
    faults = [HANG, {**RESET, "call": 2}, {"kind": "garbled", "tool": "pay", "call": 3}]
    answer = call("submit_answer", {"diagnosis": "Paid.", "conclusion": "done"})
    with ModelServer(reply(*[call("pay", {"order": "A"})] * 3), reply(answer)) as server:
        saved = run(lab, till(*faults), scripted(server))

    codes = [result["error"]["code"] for result in server.requests[-1].results]
    assert codes == ["timeout", "connection_reset", "unreadable_reply"]
    assert "pay took effect 3 times" in saved.result.judgement.reason


def test_a_delay_uses_up_a_models_time(lab):
    with ModelServer(reply(call("pay", {"order": "A"}))) as server:
        agent = scripted(server)
        definition = agent.definition.model_copy(update={"limits": Limits(seconds=2)})
        saved = run(lab, till(LONG_DELAY), agent.model_copy(update={"definition": definition}))

    assert (saved.verdict, saved.result.ending.error.code) == ("fail", "limit_reached")
    assert saved.trace.observed["paid"] == ["A"]
