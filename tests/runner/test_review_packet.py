import json

import pytest

from agentlab.cases.from_capture import case_for_capture
from agentlab.core.errors import BadInput
from agentlab.runner.review import packet_for
from agentlab.store.saved_run import load_run
from tests.support.captures import at, failing, log, numbered, ready, write_capture
from tests.support.runs import as_person, run

ANSWER = {
    "diagnosis": "It failed.",
    "evidenceIds": [],
    "uncertainty": "Much.",
    "availability": {"state": "unknown", "failureEvidenceIds": [], "recoveryEvidenceIds": []},
}


def read_by_hand(lab, records, *queries):
    case = case_for_capture(write_capture(lab.settings.captures, records).name, lab.settings)
    with as_person(lab, case) as (started, tools):
        for query in queries:
            tools.get(f"/daily/{query}")
        assert tools.post("/submit-answer", json=ANSWER).status_code == 200
    return load_run(lab, started.id)


def data_of(saved):
    return json.loads(packet_for(saved, 1 << 20).text)["untrustedData"]


def test_it_holds_each_received_record_once_in_time_order_and_nothing_else(lab):
    records = [
        ready(1, startedAt=at(1, plus_ns=2)),
        failing(2),
        ready(3, path="/never-fetched"),
        log("one nanosecond later", timestamp=at(1, plus_ns=3)),
        log("no time", timestamp=None),
        log("one nanosecond earlier", timestamp=at(1, plus_ns=1)),
        log("first, though last as text", timestamp="2026-01-02T04:04:05.5+01:00"),
    ]
    saved = read_by_hand(
        lab,
        records,
        "get-logs?limit=2",
        "get-logs",
        "get-logs?limit=0",
        "get-http-observations?path=/feed",
        "get-http-observations?path=/feed&limit=1",
    )

    data = data_of(saved)

    assert list(data) == ["task", "answer", "records", "untimedRecords"]
    assert (data["task"], data["answer"]) == (saved.snapshot.task, saved.result.answer)
    written = numbered(records)
    assert [each["id"] for each in data["records"]] == [written[n]["id"] for n in (6, 5, 0, 3, 1)]
    assert [each["message"] for each in data["untimedRecords"]] == ["no time"]
    assert all(each == saved.trace.record(each["id"]) for each in data["records"])


def test_an_answer_with_no_evidence_can_be_reviewed(lab):
    data = data_of(read_by_hand(lab, [ready(0)]))

    assert (data["records"], data["untimedRecords"]) == ([], [])


def test_the_limit_counts_bytes_and_admits_exactly_that_many(lab):
    saved = read_by_hand(lab, [log("é" * 500)], "get-logs")
    size = len(packet_for(saved, 1 << 20).text.encode())

    assert packet_for(saved, size).size == size
    with pytest.raises(BadInput, match=f"{size:,} bytes, over the limit"):
        packet_for(saved, size - 1)


def test_the_default_limit_takes_a_whole_reading_of_the_real_capture(lab):
    saved = run(lab, "daily-recovery")

    packet = packet_for(saved, lab.settings.review_max_bytes)

    assert lab.settings.review_max_bytes == 512 * 1024
    assert packet.record_ids == set(saved.trace.received) >= set(saved.trace.cited) > set()


def test_a_run_that_is_unfinished_or_has_no_answer_is_refused(lab):
    with as_person(lab) as (started, _), pytest.raises(BadInput, match="not finished"):
        packet_for(load_run(lab, started.id), 1 << 20)
    with pytest.raises(BadInput, match="completed with an answer"):
        packet_for(run(lab, agent="silent"), 1 << 20)
