"""The timeline counts every record once, in a picture whose size is fixed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentlab.captures.folder import verify_folder
from agentlab.web.timeline import COLUMNS, timeline
from tests.support.captures import (
    at,
    failing,
    log,
    outage,
    ready,
    request,
    unanswered,
    write_capture,
)


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    root = tmp_path_factory.mktemp("captures")
    return lambda records: verify_folder(write_capture(root, records))


def requests(*numbers):
    return {f"http-{number:04d}" for number in numbers}


def lanes(drawn):
    return {row.lane: [(mark.record_id, mark.seen) for mark in row.marks] for row in drawn.rows}


def test_each_record_lies_in_the_lane_of_its_outcome_marked_by_what_the_agent_did(capture):
    records = [*outage(), request(4, 404), ready(5, path="/healthz")]

    drawn = timeline(capture(records), requests(1, 2), cited=requests(2, 3))

    assert lanes(drawn) == {
        "ready": [("http-0001", "received"), ("http-0004", "unseen")],
        "server-error": [("http-0002", "cited")],
        "no-response": [("http-0003", "unseen")],
        "inconclusive": [("http-0005", "unseen")],
        "other": [("http-0006", "unseen")],
        "logs": [("log-api-0001", "unseen")],
    }
    assert (drawn.watched, drawn.watched_received) == (5, 2)


def test_an_agent_that_stops_early_stops_before_the_recovery(capture):
    drawn = timeline(capture(outage()), requests(1, 2))

    assert drawn.missed_recovery
    assert 1 / 3 < drawn.stopped_at < 2 / 3 < drawn.recovery


@pytest.mark.parametrize(("read", "missed"), [((), True), ((4,), False), ((1, 2, 3, 4), False)])
def test_an_agent_that_read_nothing_or_read_the_end_did_not_stop_on_the_way(capture, read, missed):
    drawn = timeline(capture(outage()), requests(*read))

    assert (drawn.stopped_at, drawn.missed_recovery) == (None, missed)


def test_a_recovery_is_missed_even_in_the_column_where_the_agent_stopped(capture):
    drawn = timeline(capture([ready(0), failing(500), ready(501), ready(1000)]), requests(1, 2))

    assert drawn.recovery < drawn.stopped_at
    assert drawn.missed_recovery


@pytest.mark.parametrize(
    "records",
    [[ready(0), ready(1)], [failing(0), ready(1), failing(2)], [unanswered(0), ready(0.2)]],
    ids=["never failed", "failed again", "ready before the failure ended"],
)
def test_no_recovery_is_drawn_where_the_checks_find_none(capture, records):
    drawn = timeline(capture(records), set())

    assert (drawn.recovery, drawn.missed_recovery) == (None, False)


def test_lines_with_no_time_are_counted_and_not_drawn(capture):
    untimed = log("When?", timestamp=None)

    assert timeline(capture([ready(0), untimed])).untimed == 1
    assert timeline(capture([untimed])) is None


def test_one_cited_record_among_thousands_shows_in_a_picture_of_fixed_size(capture):
    lines = [log("Busy", timestamp=at(second)) for second in range(3000)]

    drawn = timeline(capture(lines), {"log-api-1500"}, {"log-api-1500"})

    marks = drawn.rows[-1].marks
    assert len(marks) == COLUMNS + 1
    (cited,) = (mark for mark in marks if mark.seen == "cited")
    assert cited.record_id == "log-api-1500"
    assert cited.height > 0.15


@pytest.mark.parametrize(
    ("seconds", "labels"),
    [(4.5, "0 s,1 s,2 s,3 s,4 s"), (53, "0 s,20 s,40 s"), (7200, "0 min,30 min,60 min,90 min")],
)
def test_ticks_fall_on_round_numbers(capture, seconds, labels):
    ticks = timeline(capture([ready(0), ready(seconds)])).ticks

    assert [label for _, label in ticks] == labels.split(",")


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from([ready, failing]), st.integers(0, 10**7)), min_size=1),
    st.sets(st.integers(1, 9)),
    st.sets(st.integers(1, 9)),
)
def test_every_record_is_in_one_mark_and_every_mark_is_inside_its_lane(capture, made, read, cited):
    records = [make(second) for make, second in made]

    drawn = timeline(capture(records), requests(*read), requests(*cited))

    marks = [mark for row in drawn.rows for mark in row.marks]
    assert sum(mark.count for mark in marks) == len(records)
    assert drawn.watched_received == sum(number <= len(records) for number in read)
    assert all(0 <= mark.left < 1 and 0 < mark.bottom + mark.height < 1.001 for mark in marks)
    assert 2 <= len(drawn.ticks) <= 5
