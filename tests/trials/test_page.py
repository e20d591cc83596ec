"""A trial's page, here beside the staged case that it shows."""

from pathlib import Path

import pytest

from agentlab.experiments.bundle import verify_bundle
from agentlab.reports.export import read_export, write_export
from agentlab.runner.assessments import regrade
from agentlab.store.restore import restore_records
from agentlab.store.saved_run import load_run
from agentlab.trials.inspection import promote_in_trial
from agentlab.trials.lifecycle import clean_trial, next_stage, reset_trial
from agentlab.trials.report import report_trial
from agentlab.trials.verification import verify_trial
from agentlab.worlds import registry
from tests.support.runs import as_person
from tests.support.workbench import rewrite_an_event, workbench
from tests.trials.test_stages import refund


@pytest.fixture
def browser(lab):
    with workbench(lab) as opened:
        yield opened


def test_the_stream_follows_a_trial_from_its_first_call_until_it_is_cleaned(lab, browser, staged):
    with (
        as_person(lab, staged) as (first, tools),
        browser.events(f"/api/trials/{first.trial_id}/stream") as events,
    ):

        def until(region, words):
            return next(d for _, d in events if words in d["fragments"].get(region, ""))

        opening = str(until("standing", "Stage 1 of 2: not verified yet"))
        assert "café" not in opening
        assert tools.headers["authorization"].split()[1] not in opening
        refund(tools, "A", 5)
        until("world", "orders.A.refunded_cents")
        verify_trial(lab, "latest")
        until("standing", "Stage 1 of 2: verified")
        refund(tools, "A", 1)
        until("standing", f"trial next {first.trial_id[:8]} --discard")
        second = next_stage(lab, "latest", discard=True)
        assert f"/runs/{second.run_id}" in until("task", "refund the café")["fragments"]["chain"]
        verify_trial(lab, "latest")
        assert "refunded 0" not in str(until("standing", "check did not pass"))
        reset_trial(lab, "latest")
        assert len(until("standing", "Stage 1 of 2: not verified yet")["runs"]) == 3
        clean_trial(lab, "latest", abandon=True)
        until("standing", "Deleted")
        assert next(events)[0] == "settled"
    assert browser.get(f"/trials/{first.trial_id}").status_code == 404


def test_looking_costs_nothing_and_names_no_other_actor_before_the_end(lab, sql, browser):
    with as_person(lab, "stale-rollback") as (opened, tools):
        tools.get("/get-deployment-state")
        tools.post("/rollback-deployment", json={"targetDeploymentId": "A"})
        promote_in_trial(lab, "latest")
    before, address = report_trial(lab, "latest"), f"/trials/{opened.trial_id}"

    page, [told] = browser.get(address).text, browser.get(f"/api{address}").json()["runs"]

    assert report_trial(lab, "latest") == before
    assert (before.runs[0].mixed, before.runs[0].excluded.other_actors) == (True, 2)
    assert (told["mixed"], told["excluded"]["otherActors"]) == (False, None)
    assert "currentDeploymentId" in page and "mixed" not in page
    assert f'href="{address}"' in browser.get(f"/runs/{opened.id}").text
    reset_trial(lab, "latest")
    assert "is mixed" in browser.get(address).text
    rewrite_an_event(sql, opened.id)
    assert f"Seal mismatch in run {opened.id[:8]}" in browser.get(address).text


def test_a_chain_is_exported_and_imported_and_its_page_then_runs_no_code(
    lab, browser, staged, monkeypatch
):
    with as_person(lab, staged) as (first, tools):
        refund(tools, "A", 5)
        verify_trial(lab, "latest")
        second = next_stage(lab, "latest")
        refund(tools, "Café", 7)
        verify_trial(lab, "latest")
    chain, file = [load_run(lab, each) for each in (second.run_id, first.id)], Path("chain.json")
    assert [regrade(lab, each).verdict for each in chain] == ["pass", "pass"]
    costs = [each.costs for each in report_trial(lab, "latest").runs]
    write_export(chain, file)
    clean_trial(lab, "latest")
    monkeypatch.setattr(registry, "from_case", lambda *_: pytest.fail("Its code was loaded."))

    assert verify_bundle(file, lab.keyring).integrity.status == "verified"
    with lab.database.transaction() as connection:
        restore_records(connection, read_export(file))

    page = browser.get(f"/trials/{first.trial_id}").text
    assert "Stage 2 of 2: verified" in page and "imported, without its state" in page
    assert 'data-stream=""' in page and "agentlab trial" not in page
    assert [each.costs for each in report_trial(lab, "latest").runs] == costs
