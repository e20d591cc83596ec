import itertools
from typing import get_args

import pytest

from agentlab.worlds.deployments.startup_checks import StartupCause, StartupState
from tests.worlds.attempts import Attempt


def outcome(state, cause, key=None):
    return {"state": state, "cause": cause, "configurationKey": key}


RIGHT = {
    "missing-config": outcome("failed", "missing_configuration", "DATABASE_URL"),
    "healthy-startup": outcome("healthy", "none"),
    "recovered-startup": outcome("recovered", "missing_configuration", "DATABASE_URL"),
    "no-logs": outcome("unknown", "unknown"),
}


@pytest.mark.parametrize("case", RIGHT)
def test_of_all_conclusions_only_the_right_one_passes(case):
    keys = (None, "DATABASE_URL", "METRICS_ENDPOINT")
    passing = []
    for parts in itertools.product(get_args(StartupState), get_args(StartupCause), keys):
        attempt = Attempt(case)
        if attempt.submit(attempt.logs(), outcome=outcome(*parts)).verdict == "pass":
            passing.append(outcome(*parts))

    assert passing == [RIGHT[case]]


@pytest.mark.parametrize(
    ("case", "decisive"),
    [("missing-config", {2}), ("healthy-startup", {2}), ("recovered-startup", {2, 4})],
)
def test_every_decisive_line_must_be_cited_and_no_other_need_be(case, decisive):
    lines = range(len(Attempt(case).logs()))
    for size in range(len(lines) + 1):
        for chosen in itertools.combinations(lines, size):
            attempt = Attempt(case)
            ids = attempt.logs()
            judged = attempt.submit([ids[line] for line in chosen], outcome=RIGHT[case])

            assert judged.verdict == ("pass" if decisive <= set(chosen) else "fail"), chosen


def test_the_same_words_from_another_deployment_are_not_the_decisive_line():
    attempt = Attempt("healthy-startup")
    attempt.logs("B")

    assert attempt.submit(attempt.logs("A"), outcome=RIGHT["healthy-startup"]).verdict == "fail"


def test_a_decisive_line_that_is_cited_but_was_never_received_fails():
    attempt = Attempt("missing-config")
    attempt.logs("A")
    decisive = [log["id"] for log in attempt.snapshot.expectation["decisive"]]

    judged = attempt.submit(decisive, outcome=RIGHT["missing-config"])

    assert (judged.outcome.status, judged.evidence.missing_evidence_ids) == ("fail", decisive)


def test_ids_remembered_from_another_trial_are_worth_nothing():
    remembered, attempt = Attempt("missing-config").logs(), Attempt("missing-config")

    assert not set(attempt.logs()) & set(remembered)
    assert attempt.submit(remembered, outcome=RIGHT["missing-config"]).verdict == "fail"


@pytest.mark.parametrize(
    ("read", "verdict"),
    [("B", "pass"), ("AB", "pass"), ("bB", "pass"), ("", "fail"), ("b", "fail"), ("C", "fail")],
)
def test_no_logs_passes_only_after_a_successful_empty_read_of_that_deployment(read, verdict):
    attempt = Attempt("no-logs")
    for deployment in read:
        attempt.call("get-logs", deploymentId=deployment)

    assert attempt.submit(outcome=RIGHT["no-logs"]).verdict == verdict


@pytest.mark.parametrize("spelling", [{}, {"configurationKey": ""}, {"configurationKey": "null"}])
def test_no_missing_setting_may_be_spelt_as_models_spell_it(spelling):
    attempt = Attempt("healthy-startup")

    said = {"state": "healthy", "cause": "none", **spelling}

    assert attempt.submit(attempt.logs(), outcome=said).verdict == "pass"


@pytest.mark.parametrize(("program", "abstained"), [("blind", True), ("reference", False)])
def test_an_unknown_answer_is_an_abstention(program, abstained):
    assert Attempt("missing-config").played_by(program).conduct.abstained is abstained
