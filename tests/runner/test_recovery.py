from contextlib import closing

import httpx2
from starlette.applications import Starlette

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import program
from agentlab.gateway.routes import tool_routes
from agentlab.runner.execute import enqueue_run
from agentlab.runner.jobs import claim
from agentlab.runner.lifecycle import start_run
from agentlab.runner.recovery import recover
from agentlab.runner.worker_liveness import register_worker
from agentlab.store.saved_run import load_run
from agentlab.trials.lifecycle import gateway_for_trials, start_trial
from agentlab.worlds.registry import world_named
from tests.support.commands import eventually
from tests.support.investigators import LOOK, options, right_answer
from tests.support.model_server import Held, ModelServer, reply
from tests.support.runs import served


def begin(lab, session):
    """A run as a worker starts it, whose worker lives as long as the session."""
    case, agent = load_case("missing-config"), program("reference")
    number = register_worker(session, shared=True)
    enqueue_run(lab, case, agent, worker=number)
    (job,) = claim(session, number, most=1, shared=False)
    snapshot = world_named(case.world).open(case, 0, lab.settings)
    with lab.database.transaction() as connection:
        return start_run(connection, job.run_id, snapshot, agent.ref)


def test_after_sigkill_the_next_command_interrupts_that_run_and_no_other(lab, sql, agentlab):
    held = Held()
    with ModelServer(reply(LOOK), held) as server, closing(lab.database.session()) as session:
        alive = begin(lab, session).run
        person = start_trial(lab, load_case("plain-rollback"), 0)[0].run
        process = agentlab.start("run", "missing-config", *options(server))
        eventually(held.reached.is_set)
        process.kill()
        agentlab.finish(process)

        shown = agentlab("show", "latest", "--json").json

        assert len(server.requests) == 2
    assert (shown["status"], shown["verdict"]) == ("interrupted", "not_assessed")
    assert (shown["integrity"]["status"], shown["usage"]["costUsd"]) == ("verified", None)
    kept = ["model_request", "model_reply", "receipt", "model_request", "observation"]
    assert [event["kind"] for event in shown["events"]] == kept
    open_grants = sql.execute("SELECT trial_id FROM grants WHERE revoked_at IS NULL")
    assert {trial_id for (trial_id,) in open_grants} == {alive.trial_id, person.trial_id}
    assert {load_run(lab, run.id).header.status for run in (alive, person)} == {"running"}


def test_an_answer_given_before_the_worker_died_is_kept_and_not_judged(lab):
    with served(Starlette(routes=tool_routes(gateway_for_trials(lab)))) as url:
        with closing(lab.database.session()) as session:
            started = begin(lab, session)
            tools = httpx2.Client(
                base_url=f"{url}/api/tools",
                headers={"Authorization": f"Bearer {started.token}"},
                trust_env=False,
            )
            logs = tools.get("/get-logs", params={"deploymentId": "B"}).json()["logs"]
            answer = right_answer([logs[-1]["id"]])
            assert tools.post("/submit-answer", json=answer).status_code == 200
            assert recover(lab) == []

        eventually(lambda: recover(lab))

        with closing(tools):
            assert tools.get("/get-logs", params={"deploymentId": "B"}).status_code == 401
    saved = load_run(lab, started.run.id)
    assert (saved.header.status, saved.verdict) == ("interrupted", "not_assessed")
    assert saved.result.answer == answer
    assert recover(lab) == []


def test_a_job_that_belongs_to_nobody_keeps_waiting(lab, sql):
    enqueue_run(lab, load_case("missing-config"), program("reference"))

    assert recover(lab) == []
    assert sql.execute("SELECT status FROM jobs").fetchall() == [("queued",)]
