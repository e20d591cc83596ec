import pytest

from agentlab.core.events import Answered, Observed
from tests.support.captures import log, outage
from tests.worlds.attempts import Attempt, answer, availability

RIGHT = availability("recovered", ["http-0002"], ["http-0004"])


@pytest.fixture
def attempt(tmp_path):
    return Attempt.on_recording(tmp_path, [*outage(), log("x" * 70_000)])


def statuses(judged):
    return {name: check.status for name, check in judged.evidence.checks}


def with_body(receipt, **changes):
    return receipt.model_copy(update={"body": {**receipt.body, **changes}})


def test_a_supported_answer_passes_all_five_checks(attempt):
    judged = attempt.read_requests().submit(["http-0002"], availability=RIGHT)

    assert list(statuses(judged).values()) == ["pass"] * 5


@pytest.mark.parametrize("cited", ["log-invented", "log-api-0001", "HTTP-0002", "http-0002 ", ""])
@pytest.mark.parametrize("field", ["evidenceIds", "cause"])
def test_citing_a_record_that_was_never_delivered_fails_a_right_answer(attempt, cited, field):
    where = {"cause": {"kind": "database", "evidenceIds": [cited]}}

    judged = attempt.read_requests().submit(
        availability=RIGHT, **(where if field == "cause" else {"cite": [cited]})
    )

    assert (judged.verdict, judged.outcome.status) == ("fail", "pass")
    assert judged.evidence.missing_evidence_ids == [cited]


def test_a_record_listed_only_as_oversized_was_not_delivered(attempt):
    (listed,) = attempt.call("get-logs")["oversized"]

    judged = attempt.read_requests().submit([listed["id"]], availability=RIGHT)

    assert judged.verdict == "fail"
    assert "oversized" in judged.evidence.checks.citations.reason


def test_an_id_that_a_record_merely_mentions_was_not_delivered(tmp_path):
    attempt = Attempt.on_recording(tmp_path, [*outage(), log('{"id": "http-0002"}')])
    attempt.call("get-logs")

    assert "http-0002" in attempt.submit(availability=RIGHT).evidence.missing_evidence_ids


def test_a_record_delivered_after_the_answer_does_not_count(attempt):
    attempt.submit(availability=RIGHT)

    found = statuses(attempt.read_requests().judged())

    assert (found["citations"], found["tool_trace"]) == ("fail", "fail")


def test_overlapping_pages_are_no_conflict(attempt):
    judged = attempt.read_requests(limit=3).read_requests().submit(availability=RIGHT)

    assert judged.verdict == "pass"
    assert "2 successful reads returned 4 records" in judged.evidence.checks.retrieval.reason


def test_a_record_with_two_contents_fails_its_citation_and_is_the_labs_fault(attempt):
    (page,) = attempt.read_requests().events
    altered = {**page.records[1], "elapsedMs": 501}
    attempt.events.append(with_body(page, observations=[altered]))

    judged = attempt.submit(availability=RIGHT)

    assert "two different contents" in judged.evidence.checks.citations.reason
    assert (judged.verdict, judged.outcome.status) == ("harness_fault", "not_evaluated")


@pytest.mark.parametrize(
    "stray",
    [
        lambda page: with_body(page, captureId="20260102T030405Z-ffffff"),
        lambda page: with_body(page, evidenceSha256="0" * 64),
        lambda _: Answered(answer=answer(availability=RIGHT)),
        lambda _: Observed(facts={}),
    ],
)
def test_an_inconsistent_trace_is_neither_a_pass_nor_the_agents_failure(attempt, stray):
    attempt.events.append(stray(attempt.read_requests().events[0]))

    judged = attempt.submit(availability=RIGHT)

    assert (judged.verdict, statuses(judged)["tool_trace"]) == ("harness_fault", "fail")


@pytest.mark.parametrize(
    ("reads", "status"),
    [
        ([], "fail"),
        ([{"cursor": "wrong"}], "fail"),
        ([{"service": "silent"}], "pass"),
        ([{"cursor": "wrong"}, {"service": "silent"}], "pass"),
    ],
)
def test_an_empty_read_is_a_retrieval_and_a_refused_one_is_not(attempt, reads, status):
    for query in reads:
        attempt.call("get-logs", **query)

    assert statuses(attempt.claim("unknown"))["retrieval"] == status


def test_no_citations_are_not_evaluated(attempt):
    assert statuses(attempt.read_requests().claim("unknown"))["citations"] == "not_evaluated"


def test_an_answer_of_another_shape_fails(attempt):
    judged = attempt.read_requests().submit()

    assert judged.verdict == "fail"
    assert "`availability` is missing" in judged.evidence.checks.answer.reason
