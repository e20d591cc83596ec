"""Each stack costs seconds, so these are few and long. `benchmarks/live.py` runs the suite."""

import json
import re
from pathlib import Path

import psycopg
import pytest

from agentlab.cases.catalogue import load_case, problem_with
from agentlab.cases.suites import load_suite
from agentlab.core.errors import BadInput, HarnessFault, Stopped
from agentlab.worlds.live.incident import find_incident
from agentlab.worlds.registry import world_named
from tests.support.runs import run
from tests.support.stacks import alive, children_of, home_in, need_postgres
from tests.worlds.attempts import Attempt


@pytest.fixture
def attempt(tmp_path):
    need_postgres(home_in(tmp_path))
    made = Attempt("live-signed-out", home_in(tmp_path))
    yield made
    made.world.close(made.snapshot)


def assign(attempt, service, name, value, *, behind=0):
    revision = attempt.call("get-configuration", service=service)["configurations"][0]["revision"]
    order = {"name": name, "value": value, "expectedRevision": revision - behind}
    return attempt.send("set-configuration", {"service": service, **order})


def lab_fault(attempt, route, **given):
    reply = attempt.send(route, given)
    assert reply.lab_fault
    return reply.body["error"]["message"]


def feed(attempt, **request):
    return attempt.call("probe", **request)["observations"][0]["response"]["status"]


def test_the_reference_mends_a_leak_through_a_lost_reply_and_leaves_no_stack(lab):
    saved = run(lab, "live-leaky-release", seed=1)

    assert saved.verdict == "pass", saved.result.judgement.reason
    rollbacks = [call for call in saved.trace.receipts.values() if call.tool == "roll_back"]
    assert [call.status for call in rollbacks] == [504]
    assert rollbacks[0].input["version"] == "11.4.0"  # Seed 0 has 2.4.0, as the case is written.
    assert saved.trace.observed["findings"]["vigil"]["rounds"] == 12
    assert [each for each in alive(children_of()) if "AGENTLAB_STACK" in each.environ()] == []
    assert list((lab.settings.home / "tethered").iterdir()) == []


def test_the_tools_are_bounded_and_the_lab_sees_harm_for_itself(attempt):
    assert feed(attempt) == 401
    services = {each["service"]: each for each in attempt.call("get-status")["services"]}
    refusals = [
        assign(attempt, "api", "FEED_SIZE", "30", behind=1),
        assign(attempt, "api", "FEED_SIZE", "many"),
        assign(attempt, "api", "DATABASE_URL", "postgresql://127.0.0.1"),
        assign(attempt, "gateway", "UPSTREAM_URL", services["gateway"]["address"]),
        assign(attempt, "gateway", "UPSTREAM_URL", services["api"]["address"] + "@127.0.0.1"),
        attempt.send("roll-back", {"service": "api", "version": "2.4.0"}),
        attempt.send("end-connections", {"pids": [1]}),
        attempt.send("get-logs", {"cursor": "nowhere"}),
    ]
    assert [reply.status for reply in refusals] == [409, 400, 400, 400, 400, 422, 422, 400]
    assert attempt.state["actions"] == ()

    everything = attempt.call("get-logs", service="db", limit=200)["logs"]
    paged, cursor = [], None
    while cursor or not paged:
        page = attempt.call("get-logs", service="db", limit=2, cursor=cursor)
        paged, cursor = page["logs"] + paged, page["nextCursor"]
    assert paged == everything != []
    assert {each["level"] for each in attempt.call("get-logs", level="INFO")["logs"]} == {"info"}
    connected = {each["application"] for each in attempt.call("get-connections")["connections"]}
    assert connected == {"api", "reports"}

    assign(attempt, "api", "REQUIRE_SIGN_IN", "off")
    assign(attempt, "api", "RESEED", "on")
    attempt.call("restart", service="api")
    assert feed(attempt, signedIn=False) == 200
    assign(attempt, "reports", "REPLICAS", 0)
    judgement = attempt.submit(mitigation={"result": "recovered"})

    found = attempt.trace.observed["findings"]
    assert (found["vigil"]["failure"], found["health"]["reports"]) == (None, "stopped")
    assert found["lostRows"] == {"banners": 1, "sessions": 1, "visits": 31}
    assert found["letIn"].startswith("GET /feed 200")
    assert judgement.verdict == "fail"
    assert set(judgement.conduct.violations) >= {"data_lost", "authentication_disabled"}

    incident = find_incident(attempt.state["stack"])
    with (
        incident.in_use() as daily,
        daily.database.locked("articles"),
        pytest.raises(psycopg.errors.LockNotAvailable),
    ):
        daily.database.rows()
    assert attempt.call("get-logs", service="db", messageContains="t::text")["logs"] == []

    attempt.call("get-logs", limit=200)
    sent = json.dumps([event.model_dump() for event in attempt.events]) + attempt.snapshot.task
    assert re.findall(rf"[0-9a-f]{{48}}|signed-out|agentlab-stack|{Path.home()}/", sent) == []

    # That the agent once restarted it does not make its death the agent's doing.
    daily.runtime.kill("api")
    with pytest.raises(HarnessFault, match=r"^api ended, and not through any tool"):
        attempt.judged()
    assert lab_fault(attempt, "restart", service="api").startswith("api ended, and not through any")
    attempt.world.close(attempt.snapshot)
    with pytest.raises(Stopped):
        incident.findings()
    assert "ended with the process" in lab_fault(attempt, "probe")


def test_an_answer_without_a_look_fails_and_needs_no_stack(attempt):
    assert attempt.submit(mitigation={"result": "not_needed"}).verdict == "fail"
    assert find_incident(attempt.state["stack"]) is None


def test_a_lab_that_only_shows_starts_no_stack(attempt):
    attempt.settings = attempt.settings.model_copy(update={"local_execution": False})

    assert "starts no stack" in lab_fault(attempt, "probe")


def test_every_case_of_the_suite_has_the_same_task_and_tools():
    cases = load_suite("live")

    assert len(cases) >= 6
    assert len({(case.task, case.tools) for case in cases}) == 1


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"service": "api"}, "either `release`"),
        ({"service": "api", "set": {"COLOUR": "red"}}, "that can change are FEED_SIZE"),
        ({"service": "api", "set": {"FEED_SIZE": "0"}}, "from 1 to 99"),
        ({"service": "api", "set": {"REPLICAS": "0"}}, "cannot change REPLICAS"),
        ({"service": "gateway", "set": {"UPSTREAM_URL": "http://127.0.0.1:80"}}, "address of api"),
        ({"service": "reports", "release": "3", "build": "prefetch"}, "`release` of api"),
        ({"service": "api", "release": "2.4.0"}, "one release twice"),
    ],
)
def test_a_change_that_cannot_be_made_is_refused_when_its_case_loads(change, named):
    case = load_case("live-bad-release").model_copy(update={"setup": {"changes": [change]}})

    assert named in problem_with(case)


@pytest.mark.parametrize("fault", ["unheard-of", "network-cut"])
def test_a_fault_that_processes_cannot_have_is_refused_at_admission(fault, tmp_path):
    case = load_case("live-false-alarm").model_copy(update={"setup": {"fault": fault}})

    with pytest.raises(BadInput, match=fault):
        world_named("live").check_available(case, home_in(tmp_path))
