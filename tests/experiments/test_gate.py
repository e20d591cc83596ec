import pytest

from agentlab.core.errors import BadInput
from agentlab.experiments.gate import check_gate
from tests.support.attempts import analysed

GOOD, BAD = "+++++ " * 20, "++--- " * 20


@pytest.mark.parametrize(
    ("old", "new", "passes_worse", "passes_not_better"),
    [(BAD, GOOD, True, True), (GOOD, GOOD, True, False), (GOOD, BAD, False, False)],
    ids=["better", "inconclusive", "worse"],
)
def test_fail_on_follows_the_verdict(old, new, passes_worse, passes_not_better):
    analysis = analysed(old=old, new=new)
    assert check_gate(analysis, "worse", None).passed is passes_worse
    assert check_gate(analysis, "not-better", None).passed is passes_not_better


def test_a_margin_needs_enough_runs_to_rule_the_drop_out():
    assert check_gate(analysed(old=GOOD, new=GOOD), None, 0.05).passed
    gate = check_gate(analysed(old="+++", new="+++"), None, 0.05)
    assert not gate.passed
    assert "more than 5 points from old to new is not ruled out" in gate.reason


def test_both_conditions_must_hold():
    assert not check_gate(analysed(old="+++", new="+++"), "worse", 0.05).passed
    assert not check_gate(analysed(old=GOOD, new=GOOD), "not-better", 0.05).passed
    assert check_gate(analysed(old=BAD, new=GOOD), "not-better", 0.05).passed


@pytest.mark.parametrize(("fail_on", "margin"), [("worse", None), (None, 0.1)])
def test_one_bad_candidate_fails_the_gate_and_is_the_one_named(fail_on, margin):
    gate = check_gate(analysed(old=GOOD, fine=GOOD, broken=BAD), fail_on, margin)
    assert not gate.passed
    assert "broken" in gate.reason
    assert "fine" not in gate.reason


@pytest.mark.parametrize(("fail_on", "margin"), [("not-better", None), (None, 0.5), (None, None)])
def test_one_unjudged_run_fails_any_gate(fail_on, margin):
    gate = check_gate(analysed(old=BAD + "+", new=GOOD + "?"), fail_on, margin)
    assert not gate.passed
    assert "incomplete" in gate.reason


def test_a_lone_agent_cannot_pass_a_comparison():
    assert not check_gate(analysed(only=GOOD), "worse", None).passed


@pytest.mark.parametrize("margin", [5, 1, -0.1, float("nan")])
def test_a_margin_that_is_no_fraction_is_refused(margin):
    with pytest.raises(BadInput, match=r"--margin 0\.05"):
        check_gate(analysed(old=GOOD, new=GOOD), None, margin)


@pytest.mark.parametrize("new", ["---", "++-", "+++"])
def test_runs_too_few_to_show_any_drop_pass_no_gate(new):
    gate = check_gate(analysed(old="+++", new=new), "worse", None)
    assert not gate.passed
    assert "That takes 4 repeats" in gate.reason


def test_the_runs_that_a_gate_needs_grow_with_the_candidates():
    assert check_gate(analysed(old="++++", new="++++"), "worse", None).passed
    gate = check_gate(analysed(old="++++", one="++++", two="++++"), "worse", None)
    assert (gate.passed, "That takes 5 repeats" in gate.reason) == (False, True)


@pytest.mark.parametrize(("fail_on", "margin"), [("worse", None), (None, 0.1), ("worse", 0.1)])
def test_no_gate_passes_when_neither_agent_passed_a_run(fail_on, margin):
    never = "----- " * 20
    gate = check_gate(analysed(old=never, new=never), fail_on, margin)
    assert (gate.passed, gate.reason) == (False, "Neither old nor new passed a single run.")


def test_no_gate_passes_a_candidate_that_passed_no_run():
    gate = check_gate(analysed(old="+++-", new="----"), "worse", None)
    assert (gate.passed, gate.reason) == (False, "new passed no run, and old passed some.")
    assert check_gate(analysed(old="----", new="+---"), "worse", None).passed


@pytest.mark.parametrize("cases", range(1, 8))
@pytest.mark.parametrize("repeats", range(1, 6))
def test_a_gate_passes_a_tie_exactly_when_it_would_call_a_total_fall_worse(cases, repeats):
    always, never = (f"{mark * repeats} " * cases for mark in "+-")
    fall = analysed(old=always, new=never).comparisons[0].verdict
    assert check_gate(analysed(old=always, new=always), "worse", None).passed is (fall == "worse")
