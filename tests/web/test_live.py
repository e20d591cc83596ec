import signal
from contextlib import ExitStack

import pytest

from tests.support.commands import eventually
from tests.support.investigators import right_answer
from tests.support.runs import as_person, run
from tests.support.workbench import Browser, workbench, working

OTHERS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"


@pytest.fixture
def browser(lab):
    with workbench(lab) as opened:
        yield opened


def polls(sql, times):
    """Wait until the streams have asked the database that many more times."""
    latest = f"SELECT max(query_start) {OTHERS}"
    moments = set()
    eventually(lambda: moments.add(sql.execute(latest).fetchone()) or len(moments) > times)


def test_a_stream_follows_a_run_from_admission_to_its_coverage(lab, browser):
    job = browser.launch(caseId="daily-recovery")

    with browser.events(f"/api/runs/{job['runId']}/stream") as events:
        name, first = next(events)
        with working(lab):
            *snapshots, last = events

    assert (name, first["status"], first["eventCount"]) == ("snapshot", "queued", 0)
    assert ({name for name, _ in snapshots}, last[0]) == ({"snapshot"}, "settled")
    final = snapshots[-1][1]
    assert (final["verdict"], final["coverage"]["result"]) == ("pass", "covered")


def test_a_snapshot_is_sent_only_on_a_change_with_only_the_regions_that_changed(lab, sql, browser):
    with (
        as_person(lab, "missing-config") as (started, tools),
        browser.events(f"/api/runs/{started.id}/stream") as events,
    ):
        _, first = next(events)
        polls(sql, 5)
        logs = tools.get("/get-logs", params={"deploymentId": "B"}).json()["logs"]
        _, second = next(events)
        polls(sql, 5)
        tools.post("/submit-answer", json=right_answer([logs[-1]["id"]]))
        (_, third), (end, _) = events

    assert [each["eventCount"] for each in (first, second, third)] == [0, 1, 3]
    assert {"activity"} <= second["fragments"].keys() < first["fragments"].keys()
    assert (third["verdict"], end) == ("pass", "settled")


def test_what_is_over_gives_one_snapshot_and_settles(lab, browser):
    never_started = browser.launch(caseId="no-logs")
    browser.cancel(never_started)

    for run_id in (run(lab).header.id, never_started["runId"]):
        with browser.events(f"/api/runs/{run_id}/stream") as events:
            assert [name for name, _ in events] == ["snapshot", "settled"]
    assert browser.get("/api/runs/0000/stream").status_code == 404


def test_the_lists_stream_shows_a_job_and_then_its_run(lab, browser):
    with browser.events("/api/runs/stream?verdict=pass") as events:
        next(events)
        job = browser.launch(caseId="no-logs")
        assert job["runId"] in next(events)[1]["fragments"]["queue"]
        with working(lab):
            assert any(job["runId"] in data["fragments"].get("table", "") for _, data in events)


def test_open_streams_write_nothing_and_hold_no_transaction(sql, browser):
    path = f"/api/runs/{browser.launch(caseId='no-logs')['runId']}/stream"
    # Any write, even to a row that it leaves as it was, would wait for this lock.
    tables = sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    with sql.transaction(), ExitStack() as opened:
        sql.execute(f"LOCK {', '.join(name for (name,) in tables)} IN EXCLUSIVE MODE")
        for each in [path] * 20 + ["/api/runs/stream"]:
            events = opened.enter_context(browser.events(each))
            opened.callback(events.close)
            assert next(events)[0] == "snapshot"

        sql.execute("SELECT pg_stat_clear_snapshot()")
        since = sql.execute("SELECT clock_timestamp()").fetchone()

        def all_let_go():
            sql.execute("SELECT pg_stat_clear_snapshot()")
            return not sql.execute(f"SELECT 1 {OTHERS} AND xact_start < %s", since).rowcount

        assert eventually(all_let_go)
        assert browser.get("/healthz").status_code == 200


def test_sigterm_ends_open_streams_and_the_server(agentlab):
    serve = agentlab.start("serve", "--port", 0)
    url = next(word for line in serve.stderr for word in line.split() if word.startswith("http"))
    with Browser(url.removesuffix("/runs")) as browser:
        job = browser.launch(caseId="no-logs")
        with (
            browser.events(f"/api/runs/{job['runId']}/stream") as one,
            browser.events("/api/runs/stream") as every,
        ):
            next(one), next(every)

            serve.send_signal(signal.SIGTERM)

            # A stream that had to be cut off would raise here, for want of its last chunk.
            assert [*one, *every] == []
            finished = agentlab.finish(serve)
    assert (finished.code, finished.stderr) == (0, "")
