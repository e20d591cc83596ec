"""A user's own question about a capture, and availability on the paths that a case names."""

import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.cases.catalogue import problem_with
from agentlab.cases.from_capture import case_for_capture
from agentlab.core.captures import path_fits
from agentlab.core.cases import Case
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings
from agentlab.worlds.recording.availability import Availability
from tests.support.captures import at, log, numbered, request, write_capture
from tests.worlds.attempts import Attempt

EVERYTHING = {"path": "*"}


def hit(second, status, path="/feed", **fields):
    """As an access log tells it."""
    unknown = dict.fromkeys(["endedAt", "elapsedMs", "deadlineMs", "authenticated"])
    return request(second, status, path=path, **unknown, **fields)


RECORDS = [
    log("Started"),
    log("Disk is FULL", "db", timestamp=at(5), level="ERROR"),
    log("disk is full", timestamp=at(9)),
    log("disk is full", timestamp=None),
    log("huge " * 20_000),
    hit(1, 200, "/api/orders?page=2"),
    hit(6, 503, "/api/orders/7"),
    hit(7, 304, "/api/orders/7"),
    hit(8, 200, "/static/a.css", truncated=True),
]
IDS = [each["id"] for each in numbered(RECORDS) if each["id"] != "log-api-0004"]


@pytest.fixture
def attempt(tmp_path):
    def make(*facts, records=RECORDS, seed=0, filed_by=EVERYTHING, **setup):
        settings = Settings(home=tmp_path)
        capture = write_capture(settings.captures, records, watch=filed_by)
        keys = case_for_capture(capture.name, settings).model_dump() | {"id": "mine"}
        keys["setup"] |= ({"conclusions": ["disk", "dns"]} if facts else {}) | setup
        if facts:
            keys["expect"] = {"conclusion": "disk", "facts": [{"title": "F", **f} for f in facts]}
        if problem := problem_with(case := Case(**keys)):
            raise BadInput("invalid_case", problem)
        made = Attempt(case, settings, seed=seed)
        made.world.check_available(case, settings)
        return made

    return make


def citing(made, *cited, conclusion="disk"):
    made.call("get-logs")
    return made.read_requests().submit(cited, conclusion=conclusion)


@pytest.mark.parametrize(
    ("fact", "meeting"),
    [
        ({"ids": ["log-api-0001", "http-0002"]}, ["log-api-0001", "http-0002"]),
        ({"text": "disk is full"}, ["log-db-0001", "log-api-0002", "log-api-0003"]),
        ({"text": "disk", "service": "db"}, ["log-db-0001"]),
        ({"text": "disk", "since": at(6)}, ["log-api-0002"]),
        ({"level": "error", "ids": "http-0001"}, ["log-db-0001", "http-0001"]),
        ({"path": "/api/orders"}, ["http-0001"]),
        ({"path": "/api/*", "status": 503}, ["http-0002"]),
        ({"since": at(5), "until": at(6)}, ["log-db-0001", "http-0002"]),
    ],
)
def test_a_fact_is_met_by_citing_any_record_that_fits_it(attempt, fact, meeting):
    passing = [each for each in IDS if citing(attempt(fact), each).verdict == "pass"]

    assert passing == meeting
    assert attempt(fact).coverage().facts[0].requirements[0].in_recording.first_ids == meeting


def test_every_fact_and_the_conclusion_must_be_right(attempt):
    facts = {"service": "db"}, {"status": "5xx"}
    both = "log-db-0001", "http-0002"

    assert citing(attempt(*facts), *both, "log-api-0001").verdict == "pass"
    assert citing(attempt(*facts), *both, conclusion="dns").verdict == "fail"
    assert "It had read http-0002" in citing(attempt(*facts), both[0]).reason
    assert [fact.status for fact in attempt(*facts).read_requests().coverage().facts] == [
        "missed",
        "covered",
    ]


@pytest.mark.parametrize("others", [1, 2, 7, 40])
def test_citing_everything_fails_however_small_the_capture(attempt, others):
    records = [log("disk"), *[log("fine")] * others]
    everything = [each["id"] for each in numbered(records)]

    assert "most allowed" in citing(attempt({"text": "disk"}, records=records), *everything).reason


def test_the_order_of_the_conclusions_owes_nothing_to_the_file(attempt):
    def shown(seed, *conclusions):
        made = attempt({"text": "disk"}, seed=seed, conclusions=conclusions)
        shape = made.world.answer_shape(made.snapshot).model_json_schema()
        return made.snapshot.task, shape["properties"]["conclusion"]["enum"]

    assert shown(0, "disk", "dns", "tls") == shown(0, "tls", "dns", "disk")
    assert {shown(seed, "disk", "dns")[1][0] for seed in range(8)} == {"disk", "dns"}


@pytest.mark.parametrize(
    ("fact", "message"),
    [
        ({"text": "nowhere"}, "`expect.facts.0` .* no record matches"),
        ({"text": "huge"}, "too large for the tools"),
        ({"ids": ["log-api-0001", "log-9"]}, "log-9 in `ids`"),
        ({"text": "disk", "status": 503}, "make it two facts"),
        ({"txt": "disk"}, "`expect.facts.0.txt` is not a known key"),
        ({"since": "Tuesday"}, "must be a time such as"),
        ({}, "give `ids`"),
        ({"ids": IDS}, "citing them all would pass"),
    ],
)
def test_a_fact_that_cannot_work_is_refused(attempt, fact, message):
    with pytest.raises(BadInput, match=message):
        attempt(fact)


@pytest.mark.parametrize("filed_by", [EVERYTHING, {"path": "/other"}])
@pytest.mark.parametrize(
    ("watch", "state"),
    [
        ({}, "recovered"),
        ({"paths": "/api/*"}, "failing"),
        ({"paths": ["/api/orders"]}, "healthy"),
        ({"paths": ["/api/orders/*", "*.css"]}, "recovered"),
        ({"paths": "/api/*", "ready": {"status": [200, 304]}}, "recovered"),
        ({"ready": {"lists": "items"}}, "failing"),
    ],
)
def test_availability_follows_the_watch_that_a_case_names(attempt, watch, state, filed_by):
    made = attempt(watch=watch, filed_by=filed_by)

    assert made.played_by("reference").verdict == "pass"
    assert made.trace.answer["availability"]["state"] == state
    assert made.coverage().result != "missed"


@pytest.mark.parametrize(("last", "state"), [(200, "recovered"), (502, "failing")])
def test_the_reference_finds_the_end_of_a_long_access_log_in_few_calls(tmp_path, last, state):
    statuses = [200] * 600 + [503, 200] * 1500 + [last]
    records = [hit(n, status, f"/item/{n}") for n, status in enumerate(statuses)]
    made = Attempt.on_recording(tmp_path, records, watch=EVERYTHING)

    assert made.played_by("reference").verdict == "pass"
    assert made.trace.answer["availability"]["state"] == state
    assert len(made.trace.reads) < 80


def test_a_capture_with_no_requests_has_nothing_to_be_judged_against(tmp_path):
    made = Attempt.on_recording(tmp_path, [log("Started")], watch=EVERYTHING)

    assert made.played_by("reference").verdict == "not_assessed"


def test_a_run_saved_before_patterns_reads_its_path_literally(attempt):
    observed = attempt(filed_by={"path": "/api/orders"}).trace.observed
    with_query = numbered(RECORDS)[5]

    assert Availability.model_validate(observed).role(with_query) == "ready"
    del observed["requests"]
    assert Availability.model_validate(observed).role(with_query) is None


@given(st.text("ab/*", max_size=6), st.text("ab/", max_size=8))
def test_a_star_stands_for_any_text_and_a_query_is_ignored(pattern, path):
    assert path_fits(pattern, f"{path}?a=b") == fnmatch.fnmatchcase(path, pattern)
