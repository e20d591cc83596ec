import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.catalogue.agents import program
from agentlab.runner.execute import enqueue_run
from agentlab.runner.jobs import claim
from agentlab.runner.recovery import recover
from agentlab.runner.worker_liveness import register_worker
from tests.support.captures import write_capture
from tests.support.commands import eventually
from tests.support.investigators import solving
from tests.support.model_server import Held, ModelServer
from tests.support.runs import run
from tests.support.workbench import (
    Browser,
    configured,
    reviewing,
    rewrite_an_event,
    workbench,
    working,
    write_agent,
)


@pytest.fixture
def browser(lab):
    with workbench(lab) as opened:
        yield opened


def job_count(sql):
    return sql.execute("SELECT count(*) FROM jobs").fetchone()[0]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def at_once(ask, times=8):
    with ThreadPoolExecutor(times) as pool:
        return list(pool.map(ask, range(times)))


def test_one_request_id_is_one_job_however_and_whenever_it_is_sent(lab, sql, browser):
    order = {"requestId": "click", "caseId": "missing-config"}

    job, *others = at_once(lambda _: browser.launch(**order))
    assert (job["status"], others) == ("queued", [job] * 7)
    assert "No worker is running" in browser.get(f"/runs/{job['runId']}").text
    with working(lab):
        browser.ended(job)

    assert browser.launch(**order) == job | {"status": "completed"}
    assert refusal(browser.order(**order, agent="hasty")) == (409, "conflict")
    assert (job_count(sql), browser.run(job)["verdict"]) == (1, "pass")


def test_of_different_bodies_racing_under_one_request_id_one_wins(sql, browser):
    cases = ["missing-config", "no-logs", "healthy-startup", "plain-rollback"]

    replies = at_once(lambda n: browser.order(requestId="click", caseId=cases[n]), times=4)

    assert sorted(each.status_code for each in replies) == [202, 409, 409, 409]
    assert job_count(sql) == 1


def test_a_run_has_one_active_job(lab, browser):
    run_id = run(lab, "daily-recovery").header.id

    replies = at_once(lambda _: browser.order("coverage", runId=run_id), times=4)

    assert sorted(each.status_code for each in replies) == [202, 409, 409, 409]
    browser.cancel(next(each.json() for each in replies if each.is_success))
    assert browser.order("coverage", runId=run_id).status_code == 202


def test_cancel_works_while_waiting_while_running_and_too_late(lab, browser):
    held = Held()
    with ModelServer(held) as server:
        write_agent("slow", server)
        waiting = browser.launch(caseId="missing-config", agent="slow")
        assert browser.cancel(waiting).json()["status"] == "cancelled"

        with working(lab):
            running = browser.launch(caseId="daily-recovery", agent="slow")
            eventually(held.reached.is_set)
            assert browser.cancel(running).json()["cancelRequested"]
            assert browser.ended(running)["status"] == "cancelled"
            finished = browser.ended(browser.launch(caseId="missing-config"))

    assert browser.cancel(finished).json() == finished
    assert len(server.requests) == 1
    assert browser.run(waiting)["status"] == "cancelled"
    stopped = browser.run(running)
    assert (stopped["verdict"], stopped["integrity"]["status"]) == ("not_assessed", "verified")
    assert [job["kind"] for job in stopped["jobs"]] == ["investigate"]
    assert refusal(browser.cancel({"id": "%00"})) == (404, "not_found")


def test_a_review_is_asked_for_and_cancelled_from_the_page(lab, sql):
    run_id, held = run(lab).header.id, Held()
    with ModelServer(held, reviewing()) as server:
        lab = configured(lab, review_model="openai-chat:scripted", review_base_url=server.url)
        with workbench(lab) as browser:
            browser.cancel(browser.launch("review", runId=run_id))
            with working(lab):
                second = browser.launch("review", runId=run_id)
                eventually(held.reached.is_set)
                browser.cancel(second)
                browser.ended(second)
                third = browser.ended(browser.launch("review", runId=run_id))
            attempts = [(each["id"], each["status"]) for each in browser.run(third)["reviews"]]
            assert attempts == [(second["id"], "cancelled"), (third["id"], "completed")]
            assert "as it was" not in browser.get(f"/runs/{run_id}").text

            rewrite_an_event(sql, run_id)

            assert "as it was" in browser.get(f"/runs/{run_id}").text
            assert refusal(browser.order("review", runId=run_id)) == (409, "seal_mismatch")
    assert len(server.requests) == 2


def test_the_page_says_that_a_review_is_too_large_before_it_is_asked_for(lab, sql):
    run_id = run(lab).header.id
    with (
        ModelServer(reviewing()) as server,
        workbench(configured(lab, review_max_bytes=100)) as browser,
    ):
        write_agent("critic", server)
        page = browser.get(f"/runs/{run_id}").text

        assert "over the limit of 100" in page
        assert "Review answer" not in page
        assert refusal(browser.order("review", runId=run_id, agent="critic")) == (413, "too_large")
    assert (server.requests, job_count(sql)) == ([], 1)


def test_an_interrupted_coverage_job_offers_a_retry_that_works(lab, sql, browser, monkeypatch):
    monkeypatch.setattr("agentlab.runner.execute.assess_coverage_now", lambda *_: None)
    # The job goes to worker 1000, which holds no lock and so counts as dead.
    sql.execute(
        """
        CREATE FUNCTION reserve() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN NEW.worker := 1000; RETURN NEW; END $$;
        CREATE TRIGGER reserve BEFORE INSERT ON jobs FOR EACH ROW
            WHEN (NEW.kind = 'coverage') EXECUTE FUNCTION reserve()
        """
    )
    run_id = run(lab, "daily-recovery").header.id
    sql.execute("DROP TRIGGER reserve ON jobs")
    with lab.database.transaction() as connection:
        claim(connection, 1000, most=1, shared=False)

    assert [job.kind for job in recover(lab)] == ["coverage"]

    assert "Retry coverage" in browser.get(f"/runs/{run_id}").text
    with working(lab):
        retry = browser.ended(browser.launch("coverage", runId=run_id))
    shown = browser.run(retry)
    assert [job["status"] for job in shown["jobs"]] == ["completed", "interrupted", "completed"]
    assert shown["coverage"]["result"] == "covered"
    assert "Retry coverage" not in browser.get(f"/runs/{run_id}").text


def test_serve_alone_interrupts_a_killed_workers_jobs_and_no_others(lab, agentlab):
    run_id, held = run(lab).header.id, [Held(), Held()]
    serve = agentlab.start("serve", "--port", 0)
    worker = agentlab.start(program="agentlab-worker")
    url = next(word for line in serve.stderr for word in line.split() if word.startswith("http"))
    with (
        ModelServer(*held, *solving()) as server,
        Browser(url.removesuffix("/runs")) as browser,
        closing(lab.database.session()) as session,
    ):
        write_agent("slow", server)
        alive = register_worker(session, shared=True)
        spared = enqueue_run(lab, load_case("no-logs"), program("reference"), worker=alive)
        claim(session, alive, most=1, shared=False)
        doomed = [
            browser.launch(caseId="missing-config", agent="slow"),
            browser.launch("review", runId=run_id, agent="slow"),
        ]
        eventually(lambda: all(each.reached.is_set() for each in held))

        worker.kill()

        assert [browser.ended(job)["status"] for job in doomed] == ["interrupted"] * 2
        assert browser.job({"id": spared.id})["status"] == "running"
        assert browser.run(doomed[0])["integrity"]["status"] == "verified"
        (attempt,) = browser.run(doomed[1])["reviews"]
        assert (attempt["status"], attempt["usage"]["costUsd"]) == ("interrupted", None)
        with working(lab):
            assert browser.ended(browser.launch(caseId="no-logs"))["status"] == "completed"
        assert len(server.requests) == 2


def test_a_capture_that_changes_after_admission_is_not_used(lab, sql, browser):
    edited, swapped, deleted = (write_capture(lab.settings.captures) for _ in range(3))
    with ModelServer(Held()) as server:
        write_agent("model", server)
        jobs = [
            browser.launch(captureId=each.name, agent="model")
            for each in (edited, swapped, deleted)
        ]
        with (edited / "evidence.jsonl").open("a") as evidence:
            evidence.write("\n")
        shutil.rmtree(swapped)
        assert write_capture(lab.settings.captures, []) == swapped
        shutil.rmtree(deleted)

        with working(lab):
            codes = [browser.ended(job)["error"]["code"] for job in jobs]

    assert codes == ["capture_invalid", "capture_changed", "capture_missing"]
    assert (server.requests, sql.execute("SELECT 1 FROM runs").rowcount) == ([], 0)
    assert "The agent never started" in browser.get(f"/runs/{jobs[0]['runId']}").text
    assert refusal(browser.order(captureId=edited.name)) == (422, "capture_invalid")


def test_a_request_cannot_name_a_path_a_command_a_model_or_an_address(lab, sql, browser):
    run_id, capture = run(lab).header.id, write_capture(lab.settings.captures)
    with ModelServer(reviewing()) as server:
        path = write_agent("own", server)
        names = [str(path), str(path.resolve()), "openai-chat:scripted", "investigator", "silent"]
        extras = [{"agent": name} for name in names]
        extras += [{"model": "openai-chat:m"}, {"baseUrl": server.url}, {"command": ["true"]}]
        orders = [{"caseId": "no-logs"} | each for each in extras]
        orders += [{"kind": "review", "runId": run_id, "agent": "own"} | each for each in extras]
        orders += [{"caseId": "startup/no-logs"}, {"caseId": "no-logs.toml"}]
        orders += [{"captureId": str(capture)}, {"captureId": f"../captures/{capture.name}"}]

        for order in orders:
            assert browser.order(**order).status_code in (400, 404), order

    assert job_count(sql) == 1


def test_no_bad_body_crashes_the_server_or_makes_a_job(sql, browser):
    odd = ["", " ", "\0", "\ud800", "x" * 5_000, "é\n", 7, True, [], {"\ud800": None}]
    good = [
        {"requestId": "a", "kind": "investigate", "caseId": "no-logs"},
        {"requestId": "a", "kind": "investigate", "captureId": "20260102T030405Z-000001"},
        {"requestId": "a", "kind": "review", "runId": "latest"},
    ]
    bodies = [json.dumps(each | {name: value}) for each in good for name in each for value in odd]
    bodies.remove(json.dumps(good[0] | {"requestId": " "}))
    bodies += [json.dumps(good[0] | {"agent": value}) for value in odd[1:]]
    bodies += [json.dumps(good[0] | {key: "x"}) for key in ("\ud800", "runId", "captureId")]
    bodies += ["", "{", "null", "[]", "NaN", "9" * 5_000, "[" * 50_000, " " * 300_000, b"\xff\xfe{"]
    bodies += ['{"request_id": "a", "kind": "investigate", "case_id": "no-logs"}']

    for body in bodies:
        response = browser.send_json("/api/jobs", body)
        assert response.status_code in (400, 404, 413), (body[:100], response.text)
        assert response.json()["error"]["message"]

    assert job_count(sql) == 0
