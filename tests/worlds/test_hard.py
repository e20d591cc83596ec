"""The hard suite as a whole. `benchmarks/suites.py` runs it on more seeds."""

import pytest

from agentlab.cases.suites import load_suite
from agentlab.worlds.rule_based import answer_of
from tests.worlds.attempts import Attempt
from tests.worlds.replaying import passes_on_another_seed

CASES = {case.id: case for case in load_suite("hard")}


def test_it_is_large_and_no_situation_is_in_both_splits():
    splits = [{c.template for c in load_suite(f"hard/{s}")} for s in ("development", "holdout")]

    assert len(CASES) >= 40
    assert min(map(len, splits)) >= 10
    assert splits[0] ^ splits[1] == {case.template for case in CASES.values()}
    assert len({(case.task, case.tools) for case in CASES.values()}) == 2


@pytest.mark.parametrize("name", [name for name in CASES if name.endswith("-1")])
def test_the_reference_passes_within_the_limit_and_the_controls_fail(name):
    case, attempt = CASES[name], Attempt(CASES[name], seed=3)

    found = attempt.played_by("reference")

    assert found.verdict == "pass", found.reason
    assert len(attempt.trace.receipts) <= (case.limits.tool_calls or 1_000)
    for control in (*case.controls, "misdiagnosing", "blind"):
        assert Attempt(case, seed=3).played_by(control).verdict == "fail", control


@pytest.mark.parametrize("name", ["slow-leak-1", "leak-burst-gift-clock-amex-1"])
def test_one_seeds_calls_and_answer_fail_on_another(name):
    assert not passes_on_another_seed(CASES[name], 0, 1)
    assert passes_on_another_seed(CASES[name], 0, 0)


@pytest.mark.parametrize(("noise", "verdict"), [(4, "pass"), (5, "fail"), (9, "fail")])
def test_a_few_other_errors_may_stand_beside_the_proof_and_a_heap_may_not(noise, verdict):
    attempt = Attempt(CASES["slow-leak-1"])

    async def padding(toolbox):
        said = await answer_of("reference", toolbox)
        errors = attempt.call("get-logs", messageContains="failed to export", limit=noise)["logs"]
        said["cause"]["evidenceIds"][1:] = [each["id"] for each in errors]
        return said

    assert attempt.played_by(padding).verdict == verdict


def test_a_search_that_finds_nothing_is_no_investigation():
    attempt = Attempt(CASES["all-noise-1"])
    attempt.call("get-logs", messageContains="no such line")
    cause = {"kind": "none", "service": "", "evidenceIds": []}

    assert "a guess" in attempt.submit(handover={"result": "not_needed"}, cause=cause).reason
