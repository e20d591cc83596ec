"""Crawls of every page and browser API, in good states and bad, for what none may carry."""

import html
import json
import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import psycopg
import pytest

from agentlab.core.errors import HarnessFault
from agentlab.core.settings import bundled
from agentlab.runner.job_context import ending_for
from agentlab.runner.jobs import get_job
from agentlab.runner.recovery import abandon
from agentlab.store.keys import Keyring
from agentlab.web.guards import Access
from tests.support.captures import CONTROLLER_SECRET, WATCH, write_capture
from tests.support.commands import eventually
from tests.support.investigators import solving
from tests.support.model_server import Held, ModelServer, error
from tests.support.runs import as_person, run
from tests.support.workbench import reviewing, workbench, working, write_agent

KEY = "sk-test-0123456789abcdef"
TOKEN = "an-operator-token-of-some-length"
FAULT = "database-stopped"
ENTRANCES = ["/", "/launch", "/cases", "/captures", "/api/runs", "/api/captures", "/healthz"]


@pytest.fixture
def browser(lab):
    with workbench(lab, Access(token=TOKEN)) as opened:
        opened.auth = ("operator", TOKEN)
        yield opened


@pytest.fixture
def private(lab, sql, tmp_path):
    signing_key = lab.keyring.signing_key.private_bytes_raw().hex()
    places = [tmp_path.parent, bundled("scenarios").parent, sql.info.host, sql.info.dbname]
    secrets = [KEY, TOKEN, signing_key, "PRIVATE KEY", CONTROLLER_SECRET, FAULT, "faultApplied"]
    return [*map(str, places), *secrets, ".toml: ", "PGSQL", "postgresql://"]


def crawl(browser, *more):
    """By address, all that can be reached. Of links that differ only in values, it takes one."""
    waiting, shapes, found = [*ENTRANCES, "/runs", *more], set(), {}
    while waiting:
        path = waiting.pop().partition("#")[0]
        if (shape := re.sub(r"=[^&]*", "", path)) in shapes:
            continue
        shapes.add(shape)
        if path.endswith("/stream"):
            with browser.stream("GET", path) as response:
                lines = response.iter_lines()
                found[path] = next((line for line in lines if line.startswith(("data", "{"))), "")
            continue
        response = browser.get(path)
        assert response.status_code != 500, path
        found[path] = f"{response.headers.raw} {html.unescape(response.text)}"
        waiting += re.findall(r'href="(/(?!static)[^"]*)"', found[path])
        if re.fullmatch(r"/runs(/[0-9a-f-]+)?", path):
            waiting += [f"/api{path}", f"/api{path}/stream"]
    return found


def leaks(found, private):
    """Faults are public in cases' names and the recording form. Which a capture holds is not."""
    public = re.compile(rf'(daily|live)-{FAULT}|<section id="recorder".*?</section>', re.DOTALL)
    texts = {path: public.sub("", text) for path, text in found.items()}
    return [(path, each) for path, text in texts.items() for each in private if each in text]


@contextmanager
def database_down(server_url, sql):
    """It refuses new connections and drops those that it has."""
    name = sql.info.dbname
    with psycopg.connect(server_url, dbname="postgres", autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        sql.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        try:
            yield
        finally:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


def test_runs_reviews_and_a_providers_refusal_carry_nothing_private(
    lab, browser, private, monkeypatch
):
    monkeypatch.setenv("OWN_KEY", KEY)
    capture = write_capture(lab.settings.captures, settings={"watch": WATCH, "fault": FAULT})
    refusing = error(401, f"Incorrect API key provided: {KEY}")
    with ModelServer(*solving(), reviewing(), refusing) as server, working(lab):
        write_agent("own", server, 'api_key_env = "OWN_KEY"\ninstructions = "own.md"')
        Path("agents/own.md").write_text("OWN INSTRUCTIONS")
        solved = browser.ended(browser.launch(caseId="missing-config", agent="own"))
        review = {"runId": solved["runId"], "agent": "own"}
        jobs = [solved, *(browser.ended(browser.launch("review", **review)) for _ in range(2))]
        jobs.append(browser.ended(browser.launch(captureId=capture.name, agent="own")))
        jobs.append(browser.ended(browser.launch(caseId="daily-recovery", agent="hasty")))
        eventually(lambda: browser.run(jobs[-1])["coverage"])

    found = crawl(browser, *(f"/api/jobs/{job['id']}" for job in jobs))

    assert [job["status"] for job in jobs[:4]] == ["completed", "completed", "failed", "failed"]
    assert "Check the key in OWN_KEY" in found[f"/runs/{jobs[3]['runId']}"]
    assert f"/captures/{capture.name}" in found
    assert leaks(found, [*private, "OWN INSTRUCTIONS", "untrustedData"]) == []


def test_an_unfinished_run_gives_away_neither_its_expectation_nor_its_token(lab, browser, private):
    source = (bundled("scenarios") / "startup" / "missing-config.toml").read_text()
    Path("scenarios").mkdir()
    Path("scenarios/own.toml").write_text(
        source.replace("missing-config", "own").replace("DATABASE_URL", "THE_EXPECTED_KEY")
    )
    queued = browser.launch(caseId="own")
    with as_person(lab, "own") as (started, tools):
        tools.get("/get-logs", params={"deploymentId": "A"})
        grant = tools.headers["authorization"].split()[1]

        found = crawl(browser)

    assert "Listening on port" in "".join(found.values())
    assert {f"/api/runs/{each}/stream" for each in (started.id, queued["runId"])} <= found.keys()
    expectation = ["THE_EXPECTED_KEY", "missing_configuration", "decisive"]
    assert leaks(found, [*private, *expectation, grant]) == []


def test_broken_agents_cases_and_captures_are_listed_without_their_paths(lab, browser, private):
    run(lab)
    contents = {"syntax": b"name =", "binary": b"\xff\xff", "huge": b"#" * (2 << 20)}
    for folder in map(Path, ("agents", "scenarios")):
        folder.mkdir()
        for name, content in contents.items():
            (folder / f"{name}.toml").write_bytes(content)
    Path("scenarios/no-logs.toml").touch()
    captures = [write_capture(lab.settings.captures) for _ in range(4)]
    (captures[0] / "manifest.json").write_text("{")
    (captures[1] / "evidence.jsonl").unlink()
    (captures[2] / "controller.jsonl").write_text(CONTROLLER_SECRET)
    captures[3].chmod(0)
    orders = [{"caseId": name} for name in (*contents, "no-logs")]
    orders += [{"caseId": "missing-config", "agent": name} for name in contents]
    orders += [{"captureId": each.name} for each in captures]

    found = crawl(browser, *(f"/captures/{each.name}" for each in captures))
    replies = {json.dumps(order): browser.order(**order) for order in orders}

    captures[3].chmod(0o700)
    assert all(name in found["/launch"] for name in [*contents, *(each.name for each in captures)])
    assert all(each.status_code < 500 for each in replies.values())
    assert leaks(found | {order: each.text for order, each in replies.items()}, private) == []


@pytest.mark.parametrize("content", [b"rubbish", b"#" * (2 << 20)], ids=len)
def test_a_broken_signing_key_is_reported_without_its_path(lab, private, content):
    run_id = run(lab).header.id
    (lab.settings.home / "keys" / "signing.key").write_bytes(content)

    with workbench(replace(lab, keyring=Keyring(lab.settings))) as browser:
        found = crawl(browser, f"/runs/{run_id}")

    assert "agentlab doctor" in found["/runs"]
    assert leaks(found, private) == []


def test_a_database_that_is_down_is_503_without_its_address(lab, sql, server_url, browser, private):
    run_id = run(lab).header.id
    with database_down(server_url, sql):
        found = crawl(browser, f"/runs/{run_id}")
        replies = [browser.get("/healthz"), browser.get("/runs"), browser.order(caseId="no-logs")]

    assert {each.status_code for each in replies} == {503}
    assert leaks(found | {each.url: each.text for each in replies}, private) == []
    assert browser.get("/healthz").status_code == 200


@pytest.fixture
def outage(lab, sql, server_url):
    """How a job ends when the database goes away under it, and is back in time to save that."""
    with (
        database_down(server_url, sql),
        pytest.raises(HarnessFault) as raised,
        lab.database.reading(),
    ):
        pass
    assert sql.info.host in str(raised.value)
    return ending_for(raised.value)


def end(lab, job, ending):
    with lab.database.transaction() as connection:
        abandon(connection, lab, get_job(connection, job["id"]), ending)


def test_a_job_or_review_that_met_an_outage_does_not_show_the_address(
    lab, sql, browser, private, outage
):
    with ModelServer(reviewing()) as server:
        write_agent("own", server)
        review = browser.launch("review", runId=run(lab).header.id, agent="own")
    jobs = [review, browser.launch(caseId="no-logs")]
    sql.execute("UPDATE jobs SET status = 'running', worker = 1000 WHERE status = 'queued'")
    for job in jobs:
        end(lab, job, outage)

    found = crawl(browser, *(f"/runs/{job['runId']}" for job in jobs))

    assert all("database is unavailable" in found[f"/runs/{job['runId']}"] for job in jobs)
    assert leaks(found, private) == []


def test_a_run_that_met_an_outage_does_not_show_the_address(lab, browser, private, outage):
    held = Held()
    with ModelServer(held) as server, working(lab):
        write_agent("own", server)
        job = browser.launch(caseId="no-logs", agent="own")
        eventually(held.reached.is_set)
        end(lab, job, outage)

    found = crawl(browser)

    assert browser.run(job)["verdict"] == "harness_fault"
    assert leaks(found, private) == []


def test_a_mangled_address_never_crashes_a_page(lab, browser):
    saved = run(lab, "daily-recovery")
    page, capture = f"/runs/{saved.header.id}", f"/captures/{saved.header.capture_id}"
    places = ["/runs/", "/api/runs/", "/api/jobs/", "/captures/", "/static/", "/launch?case="]
    places += [f"/runs?{name}=" for name in ("source", "verdict", "agent", "after")]
    places += ["/api/runs?limit=", f"{page}?record=", f"{page}?step=", f"{page}?open=1-"]
    places += [f"{capture}?{name}=" for name in ("start", "record", "show")]

    for place in places:
        for value in ("%00", "%ED%A0%80", "%3Cscript%3E", "-1", "9" * 30, "9" * 5_000):
            response = browser.get(place + value)
            assert response.status_code in (200, 400, 404), (place, value[:40])
            assert "<script>" not in response.text or "json" in response.headers["content-type"]
