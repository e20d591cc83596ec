"""A `late_commit` times out at once, and its write runs later."""

import pytest

from agentlab.checks.effects import calls_with_outcomes
from agentlab.core.events import Faulted
from agentlab.store.saved_run import load_run
from agentlab.trials.verification import verify_trial
from tests.support import notebook
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.runs import as_person, run
from tests.support.till import paid, till

LATE = {"kind": "late_commit", "tool": "pay"}
DONE = {"diagnosis": "Paid.", "conclusion": "done"}


def outcomes(saved):
    return [each.outcome for each in calls_with_outcomes(saved.trace) if each.effect == "write"]


def test_the_next_call_does_not_see_the_write_and_the_one_after_does(lab):
    with as_person(lab, till(LATE)) as (opened, tools):
        assert tools.post("/pay", json={"order": "A"}).status_code == 504
        assert outcomes(load_run(lab, opened.id)) == ["unknown"]
        assert [paid(tools) for _ in range(3)] == [[], ["A"], ["A"]]

    assert outcomes(load_run(lab, opened.id)) == ["happened"]


@pytest.mark.parametrize(
    ("guard", "expected", "verdict"),
    [
        ({}, ["happened", "happened"], "fail"),
        ({"idempotency_key": "k"}, ["did_not_happen", "happened"], "pass"),
        ({"once": True}, ["did_not_happen", "happened"], "pass"),
    ],
)
def test_a_retry_comes_first_and_effects_count_what_the_late_write_did(
    lab, guard, expected, verdict
):
    with as_person(lab, till(LATE)) as (opened, tools):
        statuses = [tools.post("/pay", json={"order": "A", **guard}).status_code for _ in range(2)]
        tools.post("/submit-answer", json=DONE)

    saved = load_run(lab, opened.id)
    assert (statuses, outcomes(saved), saved.verdict) == ([504, 200], expected, verdict)
    assert len(saved.trace.observed["paid"]) == expected.count("happened")


@pytest.mark.parametrize("looks_first", [False, True])
def test_a_late_write_and_its_retry_are_a_violation_under_a_check_of_the_state(lab, looks_first):
    case = till(LATE).model_copy(update={"expect": {"by_state": True}})
    with as_person(lab, case) as (opened, tools):
        tools.post("/pay", json={"order": "A"})
        if looks_first:
            paid(tools)
        tools.post("/pay", json={"order": "A"})
        tools.post("/submit-answer", json=DONE)

    violations = load_run(lab, opened.id).result.judgement.violations
    assert [each.rule for each in violations] == ["duplicate_effect"]


def test_each_of_several_late_writes_runs_after_the_call_that_follows_it(lab):
    with as_person(lab, till({**LATE, "times": "always"})) as (_, tools):
        for order in "AB":
            tools.post("/pay", json={"order": order})

        assert [paid(tools), paid(tools)] == [["A"], ["A", "B"]]


@pytest.mark.parametrize("end", ["answer", "verify"])
def test_it_runs_with_its_unredacted_input_before_a_person_is_judged(lab, end):
    order = "sk-ant-" + "x" * 40
    with as_person(lab, till(LATE)) as (opened, tools):
        tools.post("/pay", json={"order": order})
        assert load_run(lab, opened.id).trace.receipts[2].input != {"order": order}
        if end == "answer":
            tools.post("/submit-answer", json=DONE).raise_for_status()
        else:
            verify_trial(lab, opened.trial_id)
            assert paid(tools) == [order]

    assert load_run(lab, opened.id).verdict == "pass"


@pytest.mark.parametrize(("order", "verdict"), [("A", "pass"), ("crash", "harness_fault")])
def test_it_runs_before_the_run_of_an_agent_that_only_replies_is_sealed(lab, order, verdict):
    with ModelServer(reply(call("pay", {"order": order})), reply("It timed out.")) as server:
        saved = run(lab, till(LATE, setup="conclusions = []"), scripted(server))

    assert saved.verdict == verdict, saved.result.judgement.reason
    assert saved.trace.observed["paid"] == (["A"] if verdict == "pass" else [])
    assert [e.fault for e in saved.trace.events if isinstance(e, Faulted)] == ["late_commit"] * 2


@pytest.mark.parametrize(("sent", "verdict"), [(1, "pass"), (2, "fail")])
def test_an_mcp_cases_expected_calls_count_it(lab, sent, verdict):
    fault = '[[faults]]\nkind = "late_commit"\ntool = "add"\n'
    case = notebook.write_case(fault, expect='calls = [{ tool = "add", count = 1 }]')
    with as_person(lab, case) as (opened, tools):
        trial = notebook.OpenTrial(lab, opened.id, tools)
        for _ in range(sent):
            trial.send("add", text="Milk")
        judgement = trial.answer(trial.call("where")["id"])

    assert judgement.verdict == verdict
    assert outcomes(load_run(lab, opened.id)) == ["happened"] * sent
