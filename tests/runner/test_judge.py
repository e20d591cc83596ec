import pytest

from agentlab.core.errors import AgentFailure, HarnessFault, error_body
from agentlab.core.events import Receipt
from agentlab.core.results import Ending
from agentlab.worlds.recording.world import Recording
from tests.worlds.attempts import COMPLETED, Attempt

OUT_OF_TIME = Ending.failing(AgentFailure("limit_reached", "Out of time."))
PROVIDER_DOWN = Ending.failing(HarnessFault("provider_error", "The provider is down."))
CANCELLED = Ending.stopped("cancelled", "Cancelled.")
INTERRUPTED = Ending.stopped("interrupted", "The worker died.")


@pytest.fixture
def attempt(tmp_path):
    return Attempt.on_recording(tmp_path)


def answer_rightly(attempt):
    return attempt.read_requests().claim("recovered", ["http-0002"], ["http-0004"])


def refusal(status, code, *, lab_fault=False):
    body = error_body(code, "Refused.")
    return Receipt(tool="t", effect="read", input={}, status=status, body=body, lab_fault=lab_fault)


@pytest.mark.parametrize(
    ("ending", "silent", "answered"),
    [
        (COMPLETED, "fail", "pass"),
        (OUT_OF_TIME, "fail", "pass"),
        (PROVIDER_DOWN, "harness_fault", "harness_fault"),
        (CANCELLED, "not_assessed", "not_assessed"),
        (INTERRUPTED, "not_assessed", "not_assessed"),
    ],
)
def test_the_verdict_follows_who_ended_the_run(attempt, ending, silent, answered):
    assert attempt.judged(ending).verdict == silent
    answer_rightly(attempt)
    assert attempt.judged(ending).verdict == answered


@pytest.mark.parametrize("ending", [PROVIDER_DOWN, CANCELLED])
def test_a_run_that_was_cut_short_fails_no_check(attempt, ending):
    judged = attempt.judged(ending)

    assert "fail" not in [check.status for _, check in judged.evidence.checks]
    assert judged.outcome.status == "not_evaluated"


@pytest.mark.parametrize("ending", [COMPLETED, OUT_OF_TIME])
def test_a_fault_in_a_receipt_outranks_whatever_the_agent_did_next(attempt, ending):
    attempt.events += [
        refusal(409, "capture_changed", lab_fault=True),
        refusal(429, "limit_reached"),
    ]

    assert attempt.judged(ending).verdict == "harness_fault"
    assert answer_rightly(attempt).verdict == "harness_fault"


@pytest.mark.parametrize(
    ("status", "code", "verdict"), [(429, "limit_reached", "fail"), (400, "invalid_input", "pass")]
)
def test_going_past_the_limit_fails_and_a_mended_mistake_does_not(attempt, status, code, verdict):
    attempt.events.append(refusal(status, code))

    assert answer_rightly(attempt).verdict == verdict


def test_a_crashed_check_is_not_a_failed_agent(attempt, monkeypatch):
    monkeypatch.setattr(Recording, "check", lambda *_: 1 / 0)

    judged = answer_rightly(attempt)

    assert (judged.verdict, judged.outcome.status) == ("harness_fault", "not_evaluated")
