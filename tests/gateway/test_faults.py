import pytest
from pydantic import ValidationError

from agentlab.cases.catalogue import load_case
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.events import Faulted
from agentlab.core.faults import draw_faults
from agentlab.store.saved_run import load_run
from agentlab.trials.lifecycle import start_trial
from tests.support.runs import as_person
from tests.support.runs import run as run_agent
from tests.support.till import paid, till

ROLLBACK = {"targetDeploymentId": "A", "expectedRevision": 7}
B = {"deploymentId": "B"}


def planning(*faults, on="plain-rollback"):
    return Case.model_validate({**load_case(on).model_dump(), "faults": faults})


def current(tools):
    return tools.get("/get-deployment-state").json()["currentDeploymentId"]


def fired(lab, run):
    return [event for event in load_run(lab, run.id).trace.events if isinstance(event, Faulted)]


def test_a_refusal_changes_nothing_and_says_when_to_retry(lab):
    fault = {"kind": "refusal", "tool": "rollback-deployment", "status": 429, "retry_after": 3}
    with as_person(lab, planning(fault)) as (run, tools):
        refused = tools.post("/rollback-deployment", json=ROLLBACK)
        between = current(tools)
        again = tools.post("/rollback-deployment", json=ROLLBACK)

    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "3")
    assert refused.json()["error"]["code"] == "rate_limited"
    assert "Agentlab-Fault" not in refused.headers
    assert (between, again.status_code) == ("B", 200)
    assert [event.fault for event in fired(lab, run)] == ["refusal"]


def test_a_lost_response_has_taken_effect_and_its_key_replays_the_first_result(lab):
    order = {**ROLLBACK, "idempotencyKey": "once"}
    fault = {"kind": "lost_response", "tool": "rollback-deployment"}
    with as_person(lab, planning(fault)) as (run, tools):
        lost = tools.post("/rollback-deployment", json=order)
        between = current(tools)
        replayed = tools.post("/rollback-deployment", json=order)

    assert (lost.status_code, lost.json()["error"]["code"], between) == (504, "timeout", "A")
    assert replayed.json() == fired(lab, run)[0].withheld


def test_a_call_that_commits_nothing_does_not_use_up_a_lost_response(lab):
    fault = {"kind": "lost_response", "tool": "rollback-deployment"}
    with as_person(lab, planning(fault)) as (_, tools):
        orders = [{}, {**ROLLBACK, "expectedRevision": 1}, ROLLBACK]
        statuses = [tools.post("/rollback-deployment", json=each).status_code for each in orders]

    assert statuses == [400, 409, 504]


def test_records_in_a_lost_response_were_not_received_in_any_world(lab):
    fault = {"kind": "lost_response", "tool": "get-http-observations"}
    claim = {"state": "failing", "failureEvidenceIds": [], "recoveryEvidenceIds": []}
    answer = {
        "diagnosis": "-",
        "evidenceIds": ["http-0001"],
        "uncertainty": "",
        "availability": claim,
    }
    with as_person(lab, planning(fault, on="daily-recovery")) as (run, tools):
        assert tools.get("/daily/get-http-observations").status_code == 504
        tools.post("/submit-answer", json=answer)

    judgement = load_run(lab, run.id).result.judgement
    assert fired(lab, run)[0].withheld["observations"][0]["id"] == "http-0001"
    assert (judgement.verdict, judgement.evidence.missing_evidence_ids) == ("fail", ["http-0001"])


@pytest.mark.parametrize(
    ("timing", "statuses"),
    [
        ({}, [503, 200, 200, 200]),
        ({"call": 2, "times": 2}, [200, 503, 503, 200]),
        ({"call": 3, "times": "always"}, [200, 200, 503, 503]),
    ],
)
def test_evidence_is_unavailable_for_exactly_the_planned_calls(lab, timing, statuses):
    fault = {"kind": "evidence_unavailable", "tool": "get-logs", **timing}
    with as_person(lab, planning(fault)) as (_, tools):
        assert current(tools) == "B"
        assert [tools.get("/get-logs", params=B).status_code for _ in statuses] == statuses


def test_a_duplicate_is_the_same_record_twice(lab):
    with as_person(lab, planning({"kind": "duplicate_event", "tool": "get-logs"})) as (_, tools):
        doubled, plain = (tools.get("/get-logs", params=B).json()["logs"] for _ in range(2))

    assert doubled == [*plain, plain[0]]


@pytest.mark.parametrize(
    "point",
    [
        {"tool": "get-deployment-state", "when": "after"},
        {"tool": "rollback-deployment", "when": "before"},
    ],
)
def test_another_actor_makes_what_the_agent_read_stale(lab, point):
    fault = {"kind": "stale_observation", "move": "promote", **point}
    with as_person(lab, planning(fault)) as (run, tools):
        first = current(tools)
        stale = tools.post("/rollback-deployment", json=ROLLBACK)

        assert (first, stale.status_code, current(tools)) == ("B", 409, "C")
    assert "promoted C" in fired(lab, run)[0].summary


def test_a_seed_always_draws_the_same_faults_and_seeds_reach_every_alternative():
    tools = [{"tool": "get-logs"}, {"tool": "get-deployment-state", "call": 2}]
    plans = [{"kind": "refusal", "status": [429, 503], "one_of": tools}]

    drawn = [draw_faults(plans, "a-case", seed)[0] for seed in range(60)]

    assert drawn == [draw_faults(plans, "a-case", seed)[0] for seed in range(60)]
    reordered = [{"kind": "refusal", "times": [1, 2], "status": [429, 503], "tool": "get-logs"}]
    stored = [dict(sorted(reordered[0].items()))]
    assert all(draw_faults(reordered, "a", n) == draw_faults(stored, "a", n) for n in range(20))
    assert {(fault.status, fault.tool, fault.call) for fault in drawn} == {
        (status, *where)
        for status in (429, 503)
        for where in [("get-logs", 1), ("get-deployment-state", 2)]
    }


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"kind": "gremlins", "tool": "get-logs"}, "`kind`"),
        ({"kind": "refusal", "tool": "get-logs", "call": [1, 0]}, "`call`"),
        ({"kind": "refusal", "tool": []}, "nothing to choose"),
        ({"kind": "garbled", "tool": "get-logs", "status": 429}, "`status` belongs to"),
        ({"kind": "stale_observation", "tool": "get-logs"}, "needs the `move`"),
    ],
)
def test_a_fault_that_makes_no_sense_is_refused_with_its_key(fault, complaint):
    with pytest.raises(ValidationError, match=complaint):
        planning(fault)


def test_a_stale_read_repeats_the_reply_to_the_same_read_and_waits_for_one(lab):
    with as_person(lab, till({"kind": "stale_read", "tool": "payments"})) as (run, tools):
        before = paid(tools)
        tools.post("/pay", json={"order": "A"})
        seen = [paid(tools, prefix="A"), paid(tools), paid(tools)]

    assert (before, seen) == ([], [["A"], [], ["A"]])
    assert [event.fault for event in fired(lab, run)] == ["stale_read"]


def test_a_fault_with_arguments_meets_only_the_calls_that_have_them(lab):
    fault = {"kind": "lost_response", "tool": "pay", "status": 500, "arguments.order": "B"}
    with as_person(lab, till(fault)) as (_, tools):
        statuses = [tools.post("/pay", json={"order": order}).status_code for order in "ABB"]

    assert statuses == [200, 500, 200]


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ({"kind": "stale_read", "tool": "pay"}, "give pay a late_commit"),
        ({"kind": "late_commit", "tool": "payments"}, "Give it a lost_response"),
        ({"kind": "refusal", "tool": "pay", "service": "billing"}, "`tool` alone names the call"),
        ({"kind": "refusal", "tool": "pay", "arguments.ordre": "A"}, "pay takes order, "),
        ({"kind": "delay", "tool": "pay", "seconds": 601}, 'how = "hang"'),
    ],
)
def test_a_fault_that_its_tool_cannot_carry_is_refused_with_one_that_it_can(lab, fault, advice):
    with pytest.raises(BadInput, match=advice):
        start_trial(lab, till(fault), seed=0)


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "late_commit"},
        {"kind": "garbled", "how": "html"},
        {"kind": "lost_response", "how": "reset"},
        {"kind": "refusal", "status": 500, "times": "always"},
    ],
    ids=lambda fault: fault["kind"],
)
def test_the_reference_agent_survives_each_kind(lab, fault):
    saved = run_agent(lab, planning({**fault, "tool": "rollback-deployment"}))

    assert saved.verdict == "pass", saved.result.judgement.reason
    assert fired(lab, saved.header)
