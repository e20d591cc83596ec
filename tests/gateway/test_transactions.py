"""What commits with a call, and what happens when calls race or the lab fails."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from agentlab.core.agents import Agent, AgentDefinition, Limits
from agentlab.core.replies import LAB_FAULT_HEADER
from agentlab.store.saved_run import load_run
from agentlab.trials import inspection, lifecycle
from agentlab.worlds.deployments import tools as deployment_tools
from tests.support.runs import as_person
from tests.worlds.attempts import answer

ORDER = {"targetDeploymentId": "A", "expectedRevision": 7}
DONE = answer(resolution={"action": "rolled_back", "currentDeploymentId": "A"})


def at_once(request, times=8):
    with ThreadPoolExecutor(times) as pool:
        return sorted(reply.status_code for reply in pool.map(request, range(times)))


def test_of_many_guarded_rollbacks_at_once_one_wins(lab):
    with as_person(lab) as (run, tools):
        statuses = at_once(lambda _: tools.post("/rollback-deployment", json=ORDER))

    assert statuses == [200] + [409] * 7
    assert len(inspection.inspect_trial(lab, run.trial_id).actions) == 1
    assert [each.status for each in load_run(lab, run.id).trace.receipts.values()] == statuses


def test_of_many_answers_at_once_one_is_taken(lab):
    with as_person(lab) as (run, tools):
        statuses = at_once(lambda _: tools.post("/submit-answer", json=DONE))

    assert statuses == [200] + [409] * 7
    assert [event.kind for event in load_run(lab, run.id).trace.events] == ["answer", "observation"]


@pytest.mark.parametrize("table", ["events", "trials"])
def test_a_change_and_its_receipt_commit_together_or_not_at_all(lab, sql, table):
    with as_person(lab) as (run, tools):
        sql.execute(f"ALTER TABLE {table} ADD CHECK (false) NOT VALID")
        response = tools.post("/rollback-deployment", json=ORDER)

    assert (response.status_code, LAB_FAULT_HEADER in response.headers) == (500, True)
    assert inspection.inspect_trial(lab, run.trial_id).state["revision"] == 7
    assert load_run(lab, run.id).trace.events == []


def test_a_lost_database_is_the_labs_fault_and_says_nothing_of_its_address(lab, sql, server_url):
    with as_person(lab) as (_, tools), sql.connect(server_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {sql.info.dbname} ALLOW_CONNECTIONS false")
        lab.database.close()
        response = tools.get("/get-deployment-state")

    assert (response.status_code, LAB_FAULT_HEADER in response.headers) == (503, True)
    assert response.json() == {
        "error": {"code": "unavailable", "message": "The database is unavailable."}
    }


def test_a_crashed_tool_makes_a_harness_fault_and_keeps_its_details(lab, monkeypatch):
    monkeypatch.setattr(deployment_tools, "roll_back", lambda *_: {}["private detail"])
    with as_person(lab) as (run, tools):
        response = tools.post("/rollback-deployment", json=ORDER)
        tools.post("/submit-answer", json=DONE)

    assert response.status_code == 500
    assert "private detail" not in response.text
    assert load_run(lab, run.id).verdict == "harness_fault"


def test_a_broken_signing_key_is_not_blamed_on_the_answer_which_can_be_sent_again(lab):
    key = lab.settings.home / "keys" / "signing.key"
    with as_person(lab) as (run, tools):
        key.parent.mkdir(parents=True, exist_ok=True)
        key.write_text("damaged")
        vars(lab.keyring).pop("signing_key", None)
        refused = tools.post("/submit-answer", json=DONE)
        key.unlink()
        tools.post("/submit-answer", json=DONE).raise_for_status()

    assert (refused.status_code, LAB_FAULT_HEADER in refused.headers) == (503, True)
    assert "signing.key" not in refused.text
    assert load_run(lab, run.id).integrity.status == "verified"


@pytest.mark.parametrize(
    ("extra_calls", "receipts", "verdict"), [(0, 2, "pass"), (1, 3, "fail"), (6, 3, "fail")]
)
def test_calls_past_the_limit_are_refused_and_fail_the_run(
    lab, monkeypatch, extra_calls, receipts, verdict
):
    limited = AgentDefinition(name="person", limits=Limits(tool_calls=2))
    monkeypatch.setattr(lifecycle, "PERSON", Agent(definition=limited))
    with as_person(lab) as (run, tools):
        tools.get("/get-deployment-state")
        tools.post("/rollback-deployment", json=ORDER)
        for _ in range(extra_calls):
            refused = tools.get("/get-deployment-state")
            assert (refused.status_code, refused.json()["error"]["code"]) == (429, "limit_reached")
        tools.post("/submit-answer", json=DONE).raise_for_status()

    saved = load_run(lab, run.id)
    assert (len(saved.trace.receipts), saved.verdict) == (receipts, verdict)
