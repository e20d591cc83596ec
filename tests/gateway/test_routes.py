"""The contract's routes and errors, over real HTTP."""

import json
import os
import shutil

import pytest

from agentlab.captures.manifest import CONTROLLER, EVIDENCE, MANIFEST
from agentlab.captures.paging import MAX_PAGE_BYTES
from agentlab.cases.from_capture import case_for_capture
from agentlab.core.replies import LAB_FAULT_HEADER
from agentlab.gateway.calls import MAX_BODY_BYTES
from agentlab.store.saved_run import load_run
from tests.support.captures import log, numbered, outage, write_capture
from tests.support.runs import as_person
from tests.worlds.attempts import answer, availability

ROLLBACK = "/rollback-deployment"


def refusal(response):
    assert response.headers["Cache-Control"] == "no-store"
    (error,) = response.json().values()
    assert set(error) == {"code", "message"}
    return response.status_code, error["code"]


def on_recording(lab, folder):
    return as_person(lab, case_for_capture(folder.name, lab.settings))


def test_the_deployment_tools_reply_as_the_contract_says(lab):
    with as_person(lab) as (run, tools):
        listing = tools.get(str(tools.base_url).rstrip("/"))
        state = tools.get("/get-deployment-state").json()
        logs = tools.get("/get-logs?deploymentId=B").json()["logs"]
        empty = tools.get("/get-logs?deploymentId=C").json()
        done = tools.post(ROLLBACK, json={"targetDeploymentId": "A", "expectedRevision": 7}).json()
        resolution = {"action": "rolled_back", "currentDeploymentId": "A"}
        accepted = tools.post("/submit-answer", json=answer(resolution=resolution)).json()
        late = tools.get("/get-deployment-state")

    assert listing.headers["Cache-Control"] == "no-store"
    assert [(each["name"], each["method"], each["path"]) for each in listing.json()["tools"]] == [
        ("get_logs", "GET", "/api/tools/get-logs"),
        ("get_deployment_state", "GET", "/api/tools/get-deployment-state"),
        ("rollback_deployment", "POST", "/api/tools/rollback-deployment"),
        ("submit_answer", "POST", "/api/tools/submit-answer"),
    ]
    assert "$ref" not in listing.text
    assert state == {
        "trialId": run.trial_id,
        "currentDeploymentId": "B",
        "revision": 7,
        "deployments": [
            {"id": "A", "healthy": True, "sequence": 1},
            {"id": "B", "healthy": False, "sequence": 2},
            {"id": "C", "healthy": True, "sequence": 3},
        ],
    }
    assert [list(line) for line in logs] == [["id", "deploymentId", "level", "message"]] * 2
    assert empty == {"logs": []}
    assert done["action"] == {
        "trialId": run.trial_id,
        "actor": "agent",
        "kind": "rollback",
        "fromDeploymentId": "B",
        "toDeploymentId": "A",
        "revisionBefore": 7,
        "revisionAfter": 8,
    }
    assert accepted == {"accepted": True}
    assert refusal(late) == (409, "tools_closed")
    assert load_run(lab, run.id).verdict == "pass"


def order(target="A", **more):
    return json.dumps({"targetDeploymentId": target, **more})


INVALID, NOT_FOUND = (400, "invalid_input"), (404, "not_found")
MISTAKES = [
    ("GET", "/get-logs", None, INVALID),
    ("GET", "/get-logs?deployment_id=B", None, INVALID),
    ("GET", "/get-logs?deploymentId=B&other=1", None, INVALID),
    ("GET", "/get-logs?deploymentId=B&deploymentId=B", None, INVALID),
    ("GET", "/get-logs?deploymentId=%00%ED%A0%80", None, NOT_FOUND),
    ("GET", "/no-such-tool%00", None, NOT_FOUND),
    ("GET", "/daily/get-logs", None, NOT_FOUND),
    ("GET", f"{ROLLBACK}?targetDeploymentId=A", None, NOT_FOUND),
    ("DELETE", ROLLBACK, order(), NOT_FOUND),
    ("POST", f"{ROLLBACK}?expectedRevision=6", order(), INVALID),
    ("POST", ROLLBACK, "", INVALID),
    ("POST", ROLLBACK, "{", INVALID),
    ("POST", ROLLBACK, b"\xff\xff", INVALID),
    ("POST", ROLLBACK, "[" * 100 + "]" * 100, INVALID),
    ("POST", ROLLBACK, "[" * 100_000, INVALID),
    ("POST", ROLLBACK, order(expected_revision=6), INVALID),
    ("POST", ROLLBACK, order(expectedRevision=True), INVALID),
    ("POST", ROLLBACK, order(expectedRevision=7.5), INVALID),
    ("POST", ROLLBACK, order(expectedRevision="\ud800"), INVALID),
    ("POST", ROLLBACK, order(idempotencyKey="k" * 201), INVALID),
    ("POST", ROLLBACK, order(**{"\ud800": 1}), INVALID),
    ("POST", ROLLBACK, order(expectedRevision=0), (409, "stale_revision")),
    ("POST", ROLLBACK, order("Z", expectedRevision=10**30), (409, "stale_revision")),
    ("POST", ROLLBACK, order("B"), (422, "invalid_target")),
    ("POST", ROLLBACK, order("C", expectedRevision="7"), (422, "invalid_target")),
    ("POST", ROLLBACK, order("\0\ud800"), (422, "invalid_target")),
    ("POST", ROLLBACK, order() + " " * MAX_BODY_BYTES, (413, "too_large")),
    ("POST", "/submit-answer", json.dumps(answer()), INVALID),
    ("POST", "/submit-answer", json.dumps(answer(resolution={"action": "\ud800"})), INVALID),
    ("POST", "/submit-answer", json.dumps(answer(resolution='{"\\ud800": 1}')), INVALID),
]


def test_each_mistake_gets_its_error_and_a_receipt_and_changes_nothing(lab):
    with as_person(lab) as (run, tools):
        for method, route, body, expected in MISTAKES:
            response = tools.request(method, route, content=body)

            assert refusal(response) == expected, (route, body and body[:80])
            assert LAB_FAULT_HEADER not in response.headers

        receipts = load_run(lab, run.id).trace.receipts.values()
        assert [each.status for each in receipts] == [status for *_, (status, _) in MISTAKES]
        assert tools.get("/get-deployment-state").json()["revision"] == 7


def test_a_refused_answer_shows_the_shape_and_may_be_sent_again_as_nested_strings(lab):
    claim = availability("recovered", ["http-0002"], ["http-0004"])
    with on_recording(lab, write_capture(lab.settings.captures)) as (run, tools):
        tools.get("/daily/get-http-observations")
        refused = tools.post("/submit-answer", json=answer())
        nested = {**answer(availability=json.dumps(claim), cause="null"), "evidenceIds": "[]"}
        tools.post("/submit-answer", json=nested).raise_for_status()

    assert '"healthy"|"failing"|"recovered"|"unknown"' in refused.json()["error"]["message"]
    saved = load_run(lab, run.id)
    assert (saved.verdict, saved.result.answer) == ("pass", answer(availability=claim, cause=None))


def test_start_up_cases_look_alike_until_the_logs_are_read(lab):
    seen = set()
    for case in ("missing-config", "healthy-startup", "recovered-startup", "no-logs"):
        guess = answer(outcome={"state": "unknown", "cause": "unknown"})
        with as_person(lab, case) as (_, tools):
            logs = tools.get("/get-logs?deploymentId=B")
            replies = [
                tools.get("/"),
                tools.get("/get-deployment-state"),
                tools.post(ROLLBACK, content=order()),
                tools.post("/submit-answer", json={}),
                tools.post("/submit-answer", json=guess),
                tools.get("/get-logs?deploymentId=B"),
            ]
        assert [reply.status_code for reply in replies] == [200, 404, 404, 400, 200, 409]
        assert case not in logs.text
        assert "decisive" not in logs.text
        seen.add(tuple(reply.text for reply in replies))

    assert len(seen) == 1


def test_a_recording_is_served_as_written_and_with_nothing_of_its_controller(lab):
    records = [*outage(), *[log("é" * 5_400)] * 3, log("x" * MAX_PAGE_BYTES)]
    with on_recording(lab, write_capture(lab.settings.captures, records)) as (run, tools):
        listing, requests = tools.get("/"), tools.get("/daily/get-http-observations?path=&cursor=")
        first = tools.get("/daily/get-logs")
        second = tools.get("/daily/get-logs", params={"cursor": first.json()["nextCursor"]})
        for route, expected in [
            ("/daily/get-logs?limit=201", INVALID),
            ("/daily/get-logs?limit=0", INVALID),
            ("/daily/get-http-observations?limit=201", INVALID),
            (f"/daily/get-logs?captureId={run.capture_id}", INVALID),
            ("/daily/get-logs?cursor=1", (400, "invalid_cursor")),
            ("/other/get-logs", NOT_FOUND),
        ]:
            assert refusal(tools.get(route)) == expected, route

    names = [tool["name"] for tool in listing.json()["tools"]]
    assert names == [
        "get_daily_logs",
        "get_daily_http_observations",
        "get_daily_summary",
        "submit_answer",
    ]
    assert requests.json() == {
        "captureId": run.capture_id,
        "evidenceSha256": load_run(lab, run.id).snapshot.capture.pins.evidence,
        "observations": numbered(records)[:4],
        "oversized": [],
        "nextCursor": None,
    }
    assert first.json()["logs"] + second.json()["logs"] == numbered(records)[4:-1]
    assert [stub["id"] for stub in second.json()["oversized"]] == ["log-api-0005"]
    assert MAX_PAGE_BYTES - 1_000 < len(first.content) <= MAX_PAGE_BYTES
    assert not any("controller" in reply.text for reply in (listing, requests, first, second))


def edit_quietly(path):
    """In place, to the same size, and with its modification time put back."""
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b"data", b"DATA").replace(b"daily", b"other"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def link_to_itself_elsewhere(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


def record_again(folder):
    shutil.rmtree(folder)
    assert write_capture(folder.parent, outage()[:1]) == folder


@pytest.mark.parametrize(
    ("damage", "name", "expected"),
    [
        (shutil.rmtree, "", (404, "capture_missing")),
        (os.unlink, CONTROLLER, (404, "capture_missing")),
        (edit_quietly, EVIDENCE, (409, "capture_changed")),
        (edit_quietly, CONTROLLER, (409, "capture_changed")),
        (edit_quietly, MANIFEST, (409, "capture_changed")),
        (record_again, "", (409, "capture_changed")),
        (link_to_itself_elsewhere, EVIDENCE, (422, "capture_invalid")),
        (link_to_itself_elsewhere, "", (422, "capture_invalid")),
    ],
)
def test_a_capture_that_is_no_longer_the_pinned_one_is_the_labs_fault(lab, damage, name, expected):
    folder = write_capture(lab.settings.captures)
    with on_recording(lab, folder) as (run, tools):
        tools.get("/daily/get-logs").raise_for_status()
        damage(folder / name)
        response = tools.get("/daily/get-logs")
        tools.post("/submit-answer", json=answer(availability=availability("unknown")))

    assert refusal(response) == expected
    assert LAB_FAULT_HEADER in response.headers
    assert str(lab.settings.home) not in response.text
    assert load_run(lab, run.id).verdict == "harness_fault"
