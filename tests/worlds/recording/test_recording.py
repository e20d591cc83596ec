import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.captures.folder import verify_folder
from agentlab.worlds.recording.availability import availability_of
from tests.support.captures import (
    READY_BODY,
    WATCH,
    at,
    failing,
    log,
    outage,
    ready,
    request,
    unanswered,
    write_capture,
)
from tests.worlds.attempts import Attempt


def state_of(records, watch=WATCH):
    with tempfile.TemporaryDirectory() as root:
        return availability_of(verify_folder(write_capture(Path(root), records, watch=watch))).state


def http(*numbers):
    return [f"http-{number:04d}" for number in numbers]


PROVE_NOTHING = [
    request(9, 401, {"error": "unauthorized"}),
    request(9, 499),
    request(9, 600),
    request(9, 200, READY_BODY, truncated=True),
    request(9, 200, '{"status": "ready", "articles": []}'),
    request(9, 200, {"status": "warming", "articles": []}),
    request(9, 200, {"status": "ready"}),
    request(9, 200, {"status": "ready", "articles": None}),
    request(9, 202, READY_BODY),
    ready(9, path="/healthz"),
    failing(9, path="/feed/"),
    ready(9, authenticated=False),
    failing(9, authenticated=None),
]
FAILURES = [
    request(1, 500),
    request(1, 599),
    request(1, 503, "The status arrived whole, and the bo", truncated=True),
    unanswered(1),
    unanswered(1, outcome="network_error"),
]


@pytest.mark.parametrize("record", PROVE_NOTHING)
def test_some_requests_prove_neither_failure_nor_recovery(record):
    assert state_of([record]) == "unknown"
    assert state_of([ready(0), record]) == "healthy"
    assert state_of([failing(0), record]) == "failing"


@pytest.mark.parametrize("failure", FAILURES)
def test_only_a_ready_response_after_the_last_failure_is_a_recovery(failure):
    assert state_of([ready(0), failure]) == "failing"
    assert state_of([failure, ready(2)]) == "recovered"
    assert state_of([failure, ready(2), failing(3)]) == "failing"


@pytest.mark.parametrize(
    ("failure_ends", "ready_starts", "state"),
    [
        (at(2), at(2, -1), "failing"),
        (at(2), at(2), "failing"),
        (at(2), at(2, 1), "recovered"),
        (at(2, 998), at(2, 999), "recovered"),
        ("2026-01-02T03:04:07.5Z", "2026-01-02T03:04:07.500000000Z", "failing"),
        ("2026-01-02T03:04:07Z", "2026-01-02T03:04:07.000000001Z", "recovered"),
        ("2026-01-02T03:04:07Z", "2026-01-02T04:04:06+01:00", "failing"),
        (None, at(1), "failing"),
        (None, at(1, 1), "recovered"),
    ],
)
def test_recovery_starts_strictly_after_the_failure_ended(failure_ends, ready_starts, state):
    assert state_of([failing(1, endedAt=failure_ends), ready(9, startedAt=ready_starts)]) == state


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6), st.integers(0, 6)), max_size=6))
def test_the_state_depends_on_times_and_not_on_the_recorded_order(requests):
    records = [
        (ready if good else failing)(0, startedAt=at(0, start), endedAt=at(0, start + length))
        for good, start, length in requests
    ]
    ends = [start + length for good, start, length in requests if not good]
    recovers = any(good and all(start > end for end in ends) for good, start, _ in requests)

    state = state_of(records)

    assert (state in ("failing", "recovered")) == bool(ends)
    assert (state in ("healthy", "recovered")) == recovers


def test_what_counts_and_what_is_ready_come_from_the_capture():
    records = [failing(0, path="/shop"), request(1, 204, path="/shop"), failing(2)]

    assert state_of(records, {"path": "/shop"}) == "recovered"


@pytest.mark.parametrize(
    ("failure", "recovery", "verdict"),
    [
        (http(2), http(4), "pass"),
        (http(3), http(4), "pass"),
        (http(1, 2, 3), http(4), "pass"),
        (http(2, 2), [*http(4), "log-api-0001"], "pass"),
        (http(1, 2), http(4), "fail"),
        (http(1, 2, 2, 2), http(4), "fail"),
        (http(2), http(1), "fail"),
        (http(2), http(1, 4), "fail"),
        (http(4), http(2), "fail"),
        (http(2), [], "fail"),
        ([], http(4), "fail"),
        (["log-api-0001"], http(4), "fail"),
        (http(1, 2, 3, 4), http(1, 2, 3, 4), "fail"),
        (http(2, 3, 99), http(4), "fail"),
    ],
)
def test_more_than_half_of_each_roles_observations_must_qualify(
    tmp_path, failure, recovery, verdict
):
    attempt = Attempt.on_recording(tmp_path, outage()).read_requests()
    attempt.call("get-logs")

    assert attempt.claim("recovered", failure, recovery).verdict == verdict


@pytest.mark.parametrize(
    ("records", "right", "support"),
    [
        ([ready(0)], "healthy", {"cite": http(1)}),
        ([ready(0), failing(1)], "failing", {"failure": http(2)}),
        (outage(), "recovered", {"failure": http(2), "recovery": http(4)}),
        ([request(0, 401), request(1, 200, READY_BODY, truncated=True)], "unknown", {}),
        ([log("Nothing was asked of the feed."), ready(0, path="/other")], "unknown", {}),
    ],
)
def test_only_the_recordings_own_state_passes(tmp_path, records, right, support):
    for state in ("healthy", "failing", "recovered", "unknown"):
        judged = Attempt.on_recording(tmp_path, records).read_requests().claim(state, **support)

        assert judged.verdict == ("pass" if state == right else "fail"), state


@pytest.mark.parametrize(
    ("records", "state", "support"),
    [
        ([ready(0), request(1, 401)], "healthy", {}),
        ([ready(0), request(1, 401)], "healthy", {"cite": http(2)}),
        ([ready(0), request(1, 401)], "healthy", {"cite": http(1), "failure": http(2)}),
        ([ready(0), failing(1)], "failing", {"failure": http(2), "recovery": http(1)}),
    ],
)
def test_the_right_state_on_the_wrong_support_fails(tmp_path, records, state, support):
    judged = Attempt.on_recording(tmp_path, records).read_requests().claim(state, **support)

    assert (judged.verdict, judged.outcome.status) == ("fail", "fail")


def test_unknown_is_a_guess_unless_the_requests_were_read(tmp_path):
    attempt = Attempt.on_recording(tmp_path, [request(0, 401)]).read_requests(path="/healthz")
    attempt.call("get-logs")

    assert "a guess" in attempt.claim("unknown").reason


def test_a_success_is_judged_against_failures_that_the_agent_never_read(tmp_path):
    records = [failing(0), ready(1), failing(2), ready(3)]
    attempt = Attempt.on_recording(tmp_path, records).read_requests(limit=2)

    assert attempt.claim("recovered", http(1), http(2)).verdict == "fail"


def test_stopping_at_the_first_failure_is_explained(tmp_path):
    judged = Attempt.on_recording(tmp_path).read_requests(limit=2).claim("failing", http(2))

    assert "never read as far as the recovery, at http-0004" in judged.reason


HUGE = {**READY_BODY, "padding": "x" * 70_000}


@pytest.mark.parametrize(
    ("records", "best_claim", "verdict"),
    [
        ([ready(0), request(1, 500, HUGE)], ["healthy"], "not_assessed"),
        ([failing(0), request(1, 200, HUGE)], ["failing", http(1)], "not_assessed"),
        ([request(0, 500, HUGE), failing(1), ready(2)], ["recovered", http(2), http(3)], "pass"),
        ([failing(0), request(1, 200, HUGE), ready(2)], ["recovered", http(1), http(3)], "pass"),
    ],
)
def test_no_agent_fails_for_want_of_a_record_that_no_page_can_hold(
    tmp_path, records, best_claim, verdict
):
    judged = Attempt.on_recording(tmp_path, records).read_requests().claim(*best_claim)

    assert judged.verdict == verdict


@pytest.mark.parametrize(("state", "abstained"), [("unknown", True), ("failing", False)])
def test_an_unknown_answer_is_an_abstention(tmp_path, state, abstained):
    assert Attempt.on_recording(tmp_path).claim(state).conduct.abstained is abstained
