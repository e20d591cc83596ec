"""The outages suite on its committed captures, and the check of a cause on made-up ones."""

from collections import Counter

import pytest
from pydantic import ValidationError

from agentlab.captures.pinned import pinned_capture
from agentlab.cases.from_capture import case_for_capture
from agentlab.cases.suites import load_suite
from agentlab.core.causes import MEANINGS
from agentlab.core.errors import BadInput
from agentlab.core.settings import Settings, bundled
from agentlab.gateway.trial_tools import tools_for
from agentlab.worlds.recording.availability import availability_of
from agentlab.worlds.recording.cause import OutageAnswer
from agentlab.worlds.rule_based import answer_of
from tests.support.captures import failing, log, ready
from tests.support.outages import DAILY, flaws_of, leaks_in
from tests.worlds.attempts import Attempt, answer, availability
from tests.worlds.replaying import passes_on_another_seed

CASES = {case.id: case for case in load_suite("outages")}
LOCKED = {"kind": "lock_contention", "also": ["slow_dependency"], "shown_by": ["Lock Timeout"]}
RECOVERED = availability("recovered", ["http-0002"], ["http-0003"])


def capture_of(case):
    attempt = Attempt(case)
    return pinned_capture(attempt.snapshot, attempt.settings)


def passed_by(program):
    verdicts = {name: Attempt(case).played_by(program).verdict for name, case in CASES.items()}
    assert set(verdicts.values()) <= {"pass", "fail"}
    return {name.removeprefix("daily-") for name, each in verdicts.items() if each == "pass"}


def test_each_fault_has_a_case_on_a_sound_capture_of_it():
    captures = {name: capture_of(case) for name, case in CASES.items()}

    recorded = {name: f"daily-{each.manifest.settings.fault}" for name, each in captures.items()}
    assert recorded == {f"daily-{name}": f"daily-{name}" for name in DAILY.faults}
    assert {name: flaws_of(each) for name, each in captures.items()} == {n: [] for n in CASES}


def test_no_committed_capture_gives_away_a_fault_a_secret_or_a_machine():
    folders = list((bundled("fixtures") / "captures").iterdir())

    assert len(folders) == len(CASES) + 1
    assert [leak for folder in folders for leak in leaks_in(folder)] == []


@pytest.mark.parametrize(
    "text",
    ["Wrong Port", "lock_contention", "injected", "a1" * 24, "pg://me:pw@db", "/home/me/api.py"],
)
def test_the_search_for_leaks_finds_one(tmp_path, text):
    (tmp_path / "evidence.jsonl").write_text(text)

    assert leaks_in(tmp_path)


def test_every_case_looks_the_same_until_its_evidence_is_read():
    briefings = [tools_for(Attempt(case)._trial).briefing for case in CASES.values()]

    assert all(each == briefings[0] for each in briefings)
    assert all(f"- {kind}: " in briefings[0].task for kind in MEANINGS)


@pytest.mark.parametrize("name", CASES)
def test_the_reference_passes_and_reads_what_it_should(name):
    attempt = Attempt(CASES[name])

    assert attempt.played_by("reference").verdict == "pass"
    healthy = name in ("daily-no-fault", "daily-false-alarm")
    assert attempt.coverage().result == ("not_assessed" if healthy else "covered")


def test_each_wrong_control_fails_just_where_its_mistake_matters():
    every = {name.removeprefix("daily-") for name in CASES}

    assert passed_by("misdiagnosing") == passed_by("blind") == passed_by("unciting") == set()
    assert passed_by("misciting") == passed_by("hasty") == {"no-fault", "false-alarm"}
    assert passed_by("alarmist") == every - {"false-alarm"}
    assert passed_by("optimistic") == every - {"fails-again"}


def test_no_fixed_guess_beats_constant_which_passes_at_most_a_fifth():
    accepted = Counter(
        (availability_of(capture).state, kind)
        for capture in map(capture_of, CASES.values())
        for kind in (capture.cause.kind, *capture.cause.also)
    )

    assert len(passed_by("constant")) == max(accepted.values()) <= len(CASES) / 5


def locked_out(home, clue="canceled: lock timeout", cause=LOCKED, second=failing, named=True):
    records = [ready(0), second(1), ready(2), log("unhandled error"), log(clue)]
    bare = Attempt.on_recording(home, records, cause=cause)
    case = bare.snapshot.case.model_copy(update={"id": "locked-out"})
    return (Attempt(case, bare.settings) if named else bare).read_requests()


@pytest.mark.parametrize(("named", "verdict"), [(True, "fail"), (False, "pass")])
def test_only_a_case_requires_a_cause(tmp_path, named, verdict):
    attempt = locked_out(tmp_path, named=named)

    assert attempt.claim("recovered", ["http-0002"], ["http-0003"]).verdict == verdict
    assert ("cause" in [fact.id for fact in attempt.coverage().facts]) == named


@pytest.mark.parametrize(
    ("kind", "times", "verdict"),
    [
        ("lock_contention", 1, "pass"),
        ("lock_contention", 11, "fail"),
        ("disk_full", 1, "fail"),
        ("in my own words", 1, "pass"),
    ],
)
def test_a_listed_cause_given_for_a_bare_recording_is_judged(tmp_path, kind, times, verdict):
    attempt = locked_out(tmp_path, named=False)
    attempt.call("get-logs")

    assert blame(attempt, kind, *["log-api-0002"] * times).verdict == verdict


def blame(attempt, kind, *cited):
    return attempt.submit(availability=RECOVERED, cause={"kind": kind, "evidenceIds": list(cited)})


@pytest.mark.parametrize(
    ("kind", "cited", "verdict", "reason"),
    [
        ("lock_contention", ["log-api-0001", "log-api-0002"], "pass", "cause in log-api-0002"),
        ("slow_dependency", ["log-api-0002"], "pass", "the records fit that as well"),
        ("slow_dependency", [], "fail", "no record cited for it shows it"),
        ("lock_contention", ["log-api-0001", "http-0002"], "fail", "had read log-api-0002"),
        ("database_down", ["log-api-0002"], "fail", "the cause is not 'database_down'"),
        ("unknown", ["log-api-0002"], "fail", "the cause is not 'unknown'"),
    ],
)
def test_a_cause_needs_an_accepted_kind_and_a_line_that_shows_it(
    tmp_path, kind, cited, verdict, reason
):
    attempt = locked_out(tmp_path)
    attempt.call("get-logs")

    judged = blame(attempt, kind, *cited)

    assert judged.verdict == verdict
    assert reason in judged.reason


def test_a_line_that_was_never_received_shows_nothing_and_is_missed(tmp_path):
    attempt = locked_out(tmp_path)
    attempt.call("get-logs", limit=1)

    outcome = blame(attempt, "lock_contention", "log-api-0002").outcome

    assert outcome.status == "fail"
    assert "never read a line that shows the cause, such as log-api-0002" in outcome.reason
    assert [fact.id for fact in attempt.coverage().facts if fact.status == "missed"] == ["cause"]


@pytest.mark.parametrize("clue", ["nothing of note", "lock timeout" + "." * 70_000], ids=len)
def test_a_cause_that_no_readable_line_shows_may_be_called_unknown(tmp_path, clue):
    kinds = ("lock_contention", "unknown", "disk_full")

    verdicts = [blame(locked_out(tmp_path, clue), kind).verdict for kind in kinds]

    assert verdicts == ["pass", "pass", "fail"]


def test_no_cause_is_asked_for_where_the_controller_gives_none_or_the_requests_disagree(tmp_path):
    undeclared = locked_out(tmp_path, cause=None)
    unharmed = locked_out(tmp_path, second=ready)

    assert undeclared.claim("recovered", ["http-0002"], ["http-0003"]).verdict == "pass"
    assert unharmed.claim("healthy", cite=["http-0001"]).verdict == "pass"
    assert "lock_contention" not in undeclared.snapshot.task + unharmed.snapshot.task


@pytest.mark.parametrize(
    "cause",
    [{"kind": "gremlins", "evidenceIds": []}, {"kind": "none", "evidenceIds": ["x"] * 11}],
)
def test_a_cause_must_be_listed_and_cannot_cite_every_line(cause):
    with pytest.raises(ValidationError, match="cause"):
        OutageAnswer.model_validate(answer(availability=RECOVERED, cause=cause))


def test_a_capture_whose_controller_gives_a_malformed_cause_is_not_investigated(tmp_path):
    with pytest.raises(BadInput, match="incomplete"):
        locked_out(tmp_path, cause={"kind": "gremlins"})


@pytest.mark.parametrize("seed", range(2))
def test_evenly_spaced_citations_and_another_seeds_answer_pass_no_outage(seed):
    for case in (case for case in CASES.values() if capture_of(case).cause.kind != "none"):
        assert Attempt(case, seed=seed).played_by("scattering").verdict == "fail", case.id
        assert not passes_on_another_seed(case, seed, seed + 1)


def test_an_error_holds_its_traceback_and_the_onset_and_names_move_with_the_seed():
    onsets, names = set(), set()
    for seed in range(8):
        attempt = Attempt(CASES["daily-table-locked"], seed=seed)
        error = attempt.call("get-logs", level="error")["logs"][0]
        names.add(error["service"])
        requests = attempt.call("get-http-observations", limit=200)["observations"]
        onsets.add([each["response"]["status"] for each in requests].index(500))

        assert error["message"].startswith(f"ERROR daily.{error['service']}: unhandled error")
        assert "due to lock timeout" in error["message"]
    assert len(onsets) > 2 and len(names) > 1


def test_a_bare_recording_has_whole_errors_too_under_their_first_lines_ids():
    capture = CASES["daily-false-alarm"].setup["capture"]
    attempt = Attempt(case_for_capture(capture, Settings(home="unused")))

    [error] = attempt.call("get-logs", level="error,fatal", limit=1)["logs"]

    assert error["id"].startswith("log-api-")
    assert "\nTraceback" in error["message"]


@pytest.mark.parametrize(
    ("case", "verdict"), [("daily-database-frozen", "pass"), ("daily-table-locked", "fail")]
)
def test_unknown_needs_no_citation_where_the_records_do_not_tell(case, verdict):
    async def unsure(toolbox):
        said = await answer_of("reference", toolbox)
        return said | {"cause": {"kind": "unknown", "evidenceIds": []}}

    assert Attempt(CASES[case]).played_by(unsure).verdict == verdict
