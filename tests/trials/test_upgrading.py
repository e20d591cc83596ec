from agentlab.store.migrations import migrate
from agentlab.store.tables import VERSION_TABLE
from agentlab.trials.lifecycle import reset_trial
from agentlab.trials.report import report_trial
from agentlab.trials.verification import verify_trial
from tests.support.runs import as_person

BACK_TO_0006 = f"""
DROP TABLE later_calls;
DROP INDEX runs_one_open;
ALTER TABLE trials DROP state_sha256, DROP passed_state CASCADE,
    DROP round_trips, DROP request_bytes, DROP response_bytes;
UPDATE {VERSION_TABLE} SET version_num = '0006';
SET LOCAL session_replication_role = replica;
UPDATE events
SET payload = convert_to((convert_from(payload, 'UTF8')::jsonb - 'wire')::text, 'UTF8')
"""


def test_a_trial_left_open_before_stages_goes_on_and_its_traffic_is_unknown(lab, sql, monkeypatch):
    with as_person(lab) as (_, tools):
        tools.post("/rollback-deployment", json={"targetDeploymentId": "A"})
        with sql.transaction():
            sql.execute(BACK_TO_0006)
        monkeypatch.setattr("agentlab.store.migrations.REVISION", "0007")

        assert migrate(lab.database)

        assert verify_trial(lab, "latest").verdict == "pass"
        reset_trial(lab, "latest")
        assert tools.get("/get-deployment-state").status_code == 200
    old, new = report_trial(lab, "latest").runs
    assert (old.costs.tool_calls.writes, old.costs.http, old.mixed) == (1, None, False)
    assert new.costs.http.round_trips == 1
