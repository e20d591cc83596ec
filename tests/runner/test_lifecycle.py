import shutil

import pytest

from agentlab.cases.from_capture import case_for_capture
from agentlab.core.results import Ending
from agentlab.runner import lifecycle as finish
from agentlab.runner.lifecycle import finish_run
from agentlab.store.saved_run import load_run
from agentlab.worlds.deployments.world import Deployments
from tests.support.captures import write_capture
from tests.support.runs import as_person, run
from tests.worlds.attempts import COMPLETED, answer, availability

NO_LOGS = answer(outcome={"state": "unknown", "cause": "unknown"})


def end(lab, run_id, ending=COMPLETED):
    with lab.database.transaction() as connection:
        return finish_run(connection, lab, run_id, ending)


def test_a_run_that_the_lab_drives_ends_sealed_and_with_its_grant_revoked(lab, sql):
    saved = run(lab)

    assert (saved.header.status, saved.verdict) == ("completed", "pass")
    assert saved.integrity.status == "verified"
    assert saved.result.answer == saved.trace.answer
    assert sql.execute("SELECT revoked_at IS NOT NULL FROM grants").fetchall() == [(True,)]


def test_finishing_again_changes_nothing(lab):
    saved = run(lab)

    assert end(lab, saved.header.id, Ending.stopped("cancelled", "Too late.")) is None
    assert end(lab, "never-started") is None
    assert load_run(lab, "latest") == saved


def test_a_persons_answer_finishes_the_run_with_its_cost_unknown(lab):
    with as_person(lab, "no-logs") as (started, tools):
        tools.get("/get-logs?deploymentId=B")
        tools.post("/submit-answer", json=NO_LOGS)
        assert tools.get("/").status_code == 200

    saved = load_run(lab, started.id)
    assert (saved.verdict, saved.integrity.status) == ("pass", "verified")
    assert (saved.result.usage.cost_usd, saved.result.usage.model_calls) == (None, None)


def test_the_answer_the_observation_and_the_seal_are_saved_together_or_not_at_all(lab, monkeypatch):
    monkeypatch.setattr(finish, "save_finished", lambda *_: 1 / 0)
    with as_person(lab, "no-logs") as (started, tools):
        assert tools.post("/submit-answer", json=NO_LOGS).status_code == 500

    saved = load_run(lab, started.id)
    assert (saved.integrity.status, saved.trace.events) == ("not_finished", [])


def test_a_capture_lost_just_before_the_answer_is_not_held_against_the_agent(lab):
    folder = write_capture(lab.settings.captures)
    with as_person(lab, case_for_capture(folder.name, lab.settings)) as (started, tools):
        shutil.rmtree(folder)
        tools.post("/submit-answer", json=answer(availability=availability("healthy")))

    saved = load_run(lab, started.id)
    assert (saved.verdict, saved.result.ending.error.code) == ("harness_fault", "capture_missing")
    assert saved.result.answer["availability"]["state"] == "healthy"


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [(COMPLETED, "harness_fault"), (Ending.stopped("cancelled", "Cancelled."), "not_assessed")],
)
def test_a_run_is_sealed_even_if_its_world_cannot_be_observed(lab, monkeypatch, ending, verdict):
    monkeypatch.setattr(Deployments, "observe", lambda *_: 1 / 0)
    with as_person(lab) as (started, _):
        end(lab, started.id, ending)

    saved = load_run(lab, started.id)
    assert (saved.verdict, saved.integrity.status) == (verdict, "verified")
