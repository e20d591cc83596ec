from datetime import timedelta

from agentlab.cases.catalogue import load_case
from agentlab.core.canonical import sha256
from agentlab.gateway.grants import revoke_grants
from agentlab.store.saved_run import load_run
from agentlab.store.tables import metadata
from agentlab.trials.lifecycle import start_trial
from tests.support.runs import as_person


def another_trial(lab):
    started, _ = start_trial(lab, load_case("plain-rollback"), seed=0)
    return started


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_a_grant_lasts_an_hour_and_only_its_hash_is_stored(lab, sql):
    token = another_trial(lab).token

    ((digest, left),) = sql.execute("SELECT token_sha256, expires_at - now() FROM grants")

    assert digest == sha256(token.encode())
    assert timedelta(minutes=55) < left <= timedelta(hours=1)
    for table in metadata.tables:
        assert token not in str(sql.execute(f"SELECT * FROM {table}").fetchall())


def test_unknown_expired_and_revoked_tokens_are_refused_alike(lab, sql):
    expired, revoked, good = (another_trial(lab) for _ in range(3))
    sql.execute("UPDATE grants SET expires_at = now() WHERE trial_id = %s", [expired.run.trial_id])
    with lab.database.transaction() as connection:
        revoke_grants(connection, revoked.run.trial_id)
    wrong = [
        *map(bearer, [expired.token, revoked.token, "lab_0", sha256(good.token.encode())]),
        {"Authorization": f"Basic {good.token}"},
        {"Authorization": good.token},
        {"Authorization": b"Bearer \xff"},
        {"Authorization": ""},
    ]

    with as_person(lab) as (_, tools):
        replies = [
            tools.get(route, headers=headers)
            for headers in wrong
            for route in ("/", "/get-deployment-state", "/no-such-tool")
        ]
        tools.get("/", headers={"Authorization": f"bearer {good.token}"}).raise_for_status()

    assert len({(reply.status_code, reply.text) for reply in replies}) == 1
    assert (replies[0].status_code, replies[0].json()["error"]["code"]) == (401, "unauthorized")
    assert sql.execute("SELECT count(*) FROM events").fetchone() == (0,)


def test_a_token_reaches_only_its_own_trial(lab):
    with as_person(lab) as (run, tools):
        other = another_trial(lab)
        tools.post("/rollback-deployment", json={"targetDeploymentId": "A"}).raise_for_status()
        theirs = tools.get("/get-deployment-state", headers=bearer(other.token)).json()
        aimed = tools.get("/get-deployment-state", params={"trialId": other.run.trial_id})

    assert (theirs["trialId"], theirs["revision"]) == (other.run.trial_id, 7)
    assert aimed.status_code == 400
    assert [len(load_run(lab, each.id).trace.events) for each in (run, other.run)] == [2, 1]
