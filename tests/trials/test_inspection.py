import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.errors import BadInput
from agentlab.store.saved_run import load_run
from agentlab.trials.inspection import inspect_trial, promote_in_trial
from agentlab.trials.lifecycle import start_trial
from tests.support.investigators import right_answer
from tests.support.runs import as_person, run


def start(lab, case):
    return start_trial(lab, load_case(case), 0)[0].run


def test_a_promotion_changes_one_trial_and_is_recorded_in_its_run(lab):
    first, second = start(lab, "plain-rollback"), start(lab, "plain-rollback")

    promote_in_trial(lab, first.trial_id[:8])

    states = [inspect_trial(lab, each.trial_id).state for each in (first, second)]
    assert [(each["currentDeploymentId"], each["revision"]) for each in states] == [
        ("C", 8),
        ("B", 7),
    ]
    assert [event.kind for event in load_run(lab, first.id).trace.events] == ["intervention"]


def test_the_newest_deployment_cannot_be_promoted_twice(lab):
    start(lab, "plain-rollback")
    promote_in_trial(lab, "latest")

    with pytest.raises(BadInput, match="C is already current"):
        promote_in_trial(lab, "latest")


def test_the_history_keeps_refused_and_lost_writes_beside_the_committed_actions(lab):
    kinds = ("refusal", "lost_response")
    faults = tuple({"kind": kind, "tool": "rollback-deployment"} for kind in kinds)
    order = {"targetDeploymentId": "A", "expectedRevision": 7}
    case = load_case("plain-rollback").model_copy(update={"faults": faults})
    with as_person(lab, case) as (_, tools):
        for _ in range(3):
            tools.get("/get-deployment-state")
            tools.post("/rollback-deployment", json=order)

    found = inspect_trial(lab, "latest")
    assert [(each.input, each.error, each.response_lost) for each in found.history] == [
        (order, "unavailable", False),
        (order, "timeout", True),
        (order, "stale_revision", False),
    ]
    assert len(found.actions) == 1


def test_latest_is_the_latest_trial_that_a_person_drives(lab):
    with pytest.raises(BadInput, match="no such trial"):
        inspect_trial(lab, "latest")
    mine = start(lab, "plain-rollback")
    run(lab)

    assert inspect_trial(lab, "latest").run_id == mine.id


def test_a_recording_has_nothing_to_promote(lab):
    start(lab, "daily-recovery")

    assert inspect_trial(lab, "latest").state == {}
    with pytest.raises(BadInput, match="no deployments"):
        promote_in_trial(lab, "latest")


def test_an_answer_seals_the_run_at_once_with_its_cost_unknown(lab):
    with as_person(lab, "missing-config") as (started, tools):
        logs = tools.get("/get-logs", params={"deploymentId": "B"}).json()["logs"]
        tools.post("/submit-answer", json=right_answer([logs[-1]["id"]]))

    saved = load_run(lab, started.id)
    assert (saved.verdict, saved.result.usage.cost_usd) == ("pass", None)
    with pytest.raises(BadInput, match="has ended"):
        promote_in_trial(lab, "latest")
