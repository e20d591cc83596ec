import pytest

from tests.support.captures import READY_BODY, at, failing, outage, ready, request, unanswered
from tests.worlds.attempts import Attempt

YES, NO, ABSENT = "covered", "missed", "not_assessed"


@pytest.mark.parametrize(
    ("records", "read", "facts", "result"),
    [
        (outage(), 4, [YES, YES, YES], YES),
        (outage(), 3, [YES, YES, NO], NO),
        (outage(), 2, [YES, NO, NO], NO),
        (outage(), 1, [NO, NO, NO], NO),
        (outage(), 0, [NO, NO, NO], NO),
        ([unanswered(0, outcome="network_error"), ready(1)], 2, [ABSENT, YES, YES], YES),
        ([failing(0), ready(1), failing(2)], 3, [YES, ABSENT, ABSENT], YES),
        ([failing(0), ready(1), failing(2), ready(3)], 3, [YES, ABSENT, NO], NO),
        ([ready(1), failing(0)], 1, [NO, ABSENT, NO], NO),
        ([failing(0, path="/readyz"), failing(1)], 1, [NO, ABSENT, ABSENT], NO),
        ([failing(0), request(1, 200, READY_BODY, truncated=True)], 2, [YES, ABSENT, ABSENT], YES),
        ([ready(0), request(1, 401)], 2, [ABSENT, ABSENT, ABSENT], ABSENT),
    ],
)
def test_each_fact_is_covered_missed_or_not_in_the_recording(
    tmp_path, records, read, facts, result
):
    attempt = Attempt.on_recording(tmp_path, records)
    if read:
        attempt.read_requests(limit=read)

    coverage = attempt.coverage()

    assert [fact.id for fact in coverage.facts] == ["server_errors", "no_response", "recovery"]
    assert [fact.status for fact in coverage.facts] == facts
    assert coverage.result == result


def test_a_wrong_answer_that_cites_nothing_is_still_covered(tmp_path):
    attempt = Attempt.on_recording(tmp_path).read_requests()

    assert attempt.claim("healthy").verdict == "fail"
    assert attempt.coverage().result == YES


def test_a_missed_fact_names_a_record_that_would_have_shown_it(tmp_path):
    coverage = Attempt.on_recording(tmp_path).read_requests(limit=2).coverage()

    assert "http-0003" in coverage.facts[1].reason


def test_any_qualifying_record_counts_and_not_only_the_examples_that_are_kept(tmp_path):
    attempt = Attempt.on_recording(tmp_path, [failing(second) for second in range(30)])
    cursor = attempt.call("get-http-observations", limit=29)["nextCursor"]
    attempt.events.clear()

    fact = attempt.read_requests(cursor=cursor).coverage().facts[0]

    (need,) = fact.requirements
    assert (fact.status, need.received_ids, need.in_recording.count) == (YES, ["http-0030"], 30)
    assert "http-0030" not in need.in_recording.first_ids


def test_a_fact_that_no_page_could_hold_is_not_held_against_the_agent(tmp_path):
    attempt = Attempt.on_recording(tmp_path, [request(0, 500, "x" * 70_000), unanswered(1)])
    attempt.read_requests()

    assert [fact.status for fact in attempt.coverage().facts] == [ABSENT, YES, ABSENT]


def test_a_failure_that_claims_to_end_before_it_began_is_not_recovered_from(tmp_path):
    attempt = Attempt.on_recording(tmp_path, [ready(5), failing(10, endedAt=at(1))])
    attempt.read_requests()

    assert attempt.coverage().facts[2].status == ABSENT
