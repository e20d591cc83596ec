import pytest
from pydantic import ValidationError

from tests.support.captures import at, failing, log, ready, request, unanswered
from tests.worlds.attempts import Attempt

RECORDS = [
    log("Starting", timestamp=None),
    log("Slow", timestamp=at(1), level="warning"),
    log("Down", "db", timestamp=at(2, plus_ns=1), level="error"),
    log("Gone", timestamp=at(3), level="CRITICAL"),
    ready(0),
    failing(1, path="/feed?page=2"),
    unanswered(2, path="/feed/2"),
    request(3, 404),
]


@pytest.fixture
def attempt(tmp_path):
    return Attempt.on_recording(tmp_path, RECORDS)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"level": "warn"}, "Slow"),
        ({"level": "Fatal, ERROR"}, "Down Gone"),
        ({"level": "none"}, "Starting"),
        ({"level": "error", "service": "api"}, ""),
        ({"since": at(1), "until": at(2)}, "Slow"),
        ({"since": at(2, plus_ns=1), "until": at(2, plus_ns=1)}, "Down"),
        ({"since": "2026-01-02"}, "Slow Down Gone"),
        ({"since": "2026-01-02 03:04:08"}, "Gone"),
        ({"until": "2026-01-02T05:04:06+02:00"}, "Slow"),
        ({"until": "2026-01-02T05:04:06 02:00"}, "Slow"),
    ],
)
def test_lines_are_filtered_by_level_and_time(attempt, query, found):
    assert [line["message"] for line in attempt.call("get-logs", **query)["logs"]] == found.split()


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ({"status": 503}, [2]),
        ({"status": "4XX,none"}, [3, 4]),
        ({"path": "/feed"}, [1, 2, 4]),
        ({"path": "/feed?page=2"}, [2]),
        ({"path": "/feed?page"}, []),
        ({"path": "/2"}, []),
        ({"path": "/feed", "since": at(1), "status": "2xx,5xx"}, [2]),
    ],
)
def test_requests_are_filtered_by_path_status_and_time(attempt, query, found):
    seen = attempt.call("get-http-observations", **query)["observations"]

    assert [int(each["id"][-1]) for each in seen] == found


@pytest.mark.parametrize(
    ("tool", "query", "said"),
    [
        ("get-logs", {"level": "loud"}, "debug, info, warn"),
        ("get-logs", {"since": "01/02/2026"}, "such as 2026-"),
        ("get-logs", {"until": "0001-01-01T00:00+05:00"}, "such as 2026-"),
        ("get-http-observations", {"status": "50"}, "5xx"),
    ],
)
def test_a_filter_that_means_nothing_is_refused_with_an_example(attempt, tool, query, said):
    with pytest.raises(ValidationError, match=said):
        attempt.call(tool, **query)


def test_the_summary_counts_everything_once(attempt):
    summary = attempt.call("get-summary")

    assert (summary["startedAt"], summary["endedAt"]) == (at(0), at(3))
    assert (summary["logCount"], summary["untimedLogCount"]) == (4, 1)
    assert summary["byLevel"] == {"none": 1, "warn": 1, "error": 1, "fatal": 1}
    assert [(each["service"], each["logs"]) for each in summary["services"]] == [
        ("api", 3),
        ("db", 1),
    ]
    assert summary["byStatus"] == {"200": 1, "404": 1, "503": 1, "none": 1}
    assert summary["paths"][0] == {"path": "/feed", "observations": 3}
    assert attempt.claim("unknown").evidence.checks.tool_trace.status == "pass"


def test_the_summary_says_how_much_it_left_unlisted(tmp_path):
    crowded = Attempt.on_recording(tmp_path, [log("Hello", f"pod{n}") for n in range(60)])

    summary = crowded.call("get-summary")

    assert (len(summary["services"]), summary["unlistedServices"]) == (50, 10)
