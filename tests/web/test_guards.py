import re

import pytest

from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.web.guards import access_for
from tests.support.runs import as_person, run
from tests.support.workbench import configured, workbench

TOKEN = "an-operator-token-of-some-length"
ORDER = '{"requestId": "a", "kind": "investigate", "caseId": "no-logs"}'
READS = ["/runs", "/api/runs", "/api/runs/latest/stream", "/static/none.css", "/nothing"]


def statuses(browser, paths, **headers):
    return {browser.get(path, headers=headers).status_code for path in paths}


def test_only_this_machines_names_are_served(lab):
    own = ["localhost", "LOCALHOST:80", "127.0.0.1:1", "127.9.9.9", "[::1]:8600"]
    foreign = ["a.test", "localhost.a.test", "127.0.0.1.a.test", "a.test@localhost", "192.0.2.1"]
    foreign += ["", "localhost:x", "[127.0.0.1]", "0.0.0.0"]
    with workbench(lab) as browser:
        for host in own:
            assert statuses(browser, ["/runs", "/healthz"], host=host) == {200}, host
        for host in foreign:
            assert statuses(browser, [*READS, "/healthz", "/api/tools"], host=host) == {403}, host


def test_a_write_needs_this_origin_and_json(lab, sql):
    with workbench(lab) as browser:
        own = str(browser.base_url).rstrip("/")

        def post(kind="application/json", **headers):
            headers |= {"content-type": kind} if kind else {}
            return browser.post("/api/jobs", content=ORDER, headers=headers).status_code

        for origin in ("http://a.test", "null", "", "http://127.0.0.1:1", f"{own}.a.test"):
            assert {post(origin=origin)} == statuses(browser, READS, origin=origin) == {403}
        for kind in (None, "text/plain", "text/plain; application/json", "multipart/form-data"):
            assert post(kind, origin=own) == 415
        assert sql.execute("SELECT 1 FROM jobs").rowcount == 0
        assert post("Application/JSON; charset=utf-8", origin=own) == 202


def test_every_reply_carries_the_policy_and_no_page_needs_an_exception(lab):
    paths = ["/runs", f"/runs/{run(lab, 'daily-recovery').header.id}", "/launch", "/cases"]
    with workbench(lab) as browser:
        replies = [browser.get(path) for path in [*paths, "/captures", *READS]]
        replies.append(browser.get("/runs", headers={"host": "a.test"}))

    for reply in replies:
        policy = reply.headers["content-security-policy"]
        assert "script-src 'self';" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert not re.search(r"<script(?![^>]* src=)|<style|<[^>]* (on\w+|style)=", reply.text)


@pytest.mark.parametrize(
    ("host", "settings"),
    [
        ("0.0.0.0", {}),
        ("::", {}),
        ("lab.test", {"operator_token": "short"}),
        ("192.0.2.1", {"operator_token": " " * 20}),
        ("127.0.0.1", {"allowed_hosts": "lab.test"}),
    ],
)
def test_reaching_beyond_loopback_needs_a_long_token(host, settings):
    with pytest.raises(BadInput, match="AGENTLAB_OPERATOR_TOKEN"):
        access_for(Settings(**settings), host)


def test_allowed_hosts_may_be_pasted_addresses_but_not_patterns():
    def access(hosts):
        return access_for(Settings(operator_token=TOKEN, allowed_hosts=hosts), "127.0.0.1")

    pasted = access("https://Lab.test/, other.test:8443,192.0.2.7,")

    assert all(map(pasted.knows, ["lab.test", "other.test:8443", "192.0.2.7:80"]))
    assert not any(map(pasted.knows, ["sub.lab.test", "192.0.2.8"]))
    with pytest.raises(BadInput, match="not a host name"):
        access("*.lab.test")


def test_beyond_loopback_all_but_health_and_tools_needs_the_token(lab, sql):
    """The access is that of an exposed workbench. It listens only on loopback."""
    access = access_for(Settings(operator_token=TOKEN, allowed_hosts="lab.test"), "0.0.0.0")
    with workbench(lab, access) as browser, as_person(lab) as (_, tools):
        grant = tools.headers["authorization"]
        for wrong in ("", "Bearer", f"Bearer {TOKEN[:-1]}", "Basic =", b"Basic \xff", grant):
            assert statuses(browser, READS, authorization=wrong) == {401}
        refused = browser.send_json("/api/jobs", ORDER)
        assert (refused.status_code, refused.headers["www-authenticate"][:5]) == (401, "Basic")
        assert sql.execute("SELECT 1 FROM jobs").rowcount == 0
        assert browser.get("/api/tools/%2e%2e/runs").status_code == 401

        operator = f"Bearer {TOKEN}"
        for host, status in {"lab.test": 200, "192.0.2.1:8600": 200, "a.test": 403}.items():
            assert statuses(browser, ["/runs"], authorization=operator, host=host) == {status}
        assert browser.get("/runs", auth=("anyone", TOKEN)).status_code == 200
        assert statuses(browser, ["/healthz", "/api/tools"], authorization=grant) == {200}
        assert statuses(browser, ["/api/tools"], authorization=operator) == {401}


def test_without_local_execution_it_only_shows(lab, sql):
    run_id = run(lab, "daily-recovery").header.id
    with workbench(lab) as browser:
        waiting = browser.launch(caseId="no-logs")

    with workbench(configured(lab, local_execution=False)) as browser:
        replies = [browser.order(caseId="no-logs"), browser.cancel(waiting)]
        replies += [browser.order(kind, runId=run_id) for kind in ("review", "coverage")]

        assert {each.status_code for each in replies} == {403}
        assert browser.job(waiting) == waiting
        for path in ("/runs", "/launch", f"/runs/{run_id}", f"/runs/{waiting['runId']}"):
            page = browser.get(path)
            assert page.status_code == 200
            assert "/api/jobs" not in page.text
    assert sql.execute("SELECT 1 FROM jobs").rowcount == 3
