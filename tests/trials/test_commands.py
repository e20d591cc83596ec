"""Orders about a `live` trial, sent to the workbench that holds its stack."""

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.errors import HarnessFault, Refused, Tampered
from agentlab.store.trials import save_state
from agentlab.trials.commands import run_command
from agentlab.trials.lifecycle import start_trial
from tests.support.workbench import rewrite_an_event, workbench


def test_an_order_and_its_refusal_come_back_as_if_it_had_been_carried_out_here(lab, sql):
    started, _ = start_trial(lab, load_case("live-signed-out"), 0)
    with workbench(lab) as browser:

        def command(verb):
            return run_command(lab, verb, "latest", str(browser.base_url).rstrip("/"))

        assert command("verify").reason == "The agent never looked at the service."
        with pytest.raises(Refused, match="--abandon"):
            command("clean")
        with lab.database.transaction() as connection:  # As a workbench that was killed left it.
            save_state(connection, started.run.trial_id, {**started.snapshot.state, "used": True})
        with pytest.raises(HarnessFault, match=r"stack ended.*trial reset"):
            command("verify")
        second = command("reset")
        assert command("verify").run_id == second.run_id
        answer = {"diagnosis": "?", "evidenceIds": [], "uncertainty": "?"}
        browser.post(
            "/api/tools/submit-answer",
            json={
                **answer,
                "mitigation": {"result": "not_needed"},
                "cause": {"kind": "none", "evidenceIds": []},
            },
            headers={"Authorization": f"Bearer {started.token}"},
        ).raise_for_status()
        rewrite_an_event(sql, second.run_id)
        with pytest.raises(Tampered):
            command("verify")
        assert command("clean").run_ids == [started.run.id, second.run_id]
