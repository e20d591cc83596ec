import pytest

from agentlab.experiments import wording
from tests.support.attempts import analysed


@pytest.mark.parametrize(
    ("rate", "text"),
    [
        (0, "0%"),
        (1e-5, "0.1%"),
        (2 / 3, "66.7%"),
        (0.99999, "99.9%"),
        (1, "100%"),
        (None, "unknown"),
    ],
)
def test_a_rate_is_never_rounded_to_all_or_nothing(rate, text):
    assert wording.percent(rate) == text


@pytest.mark.parametrize(
    ("p", "text"), [(1e-9, "p < 0.001"), (0.0502, "p just over 0.05"), (0.052479, "p = 0.052")]
)
def test_a_p_value_reads_on_its_own_side_of_the_line(p, text):
    assert wording.p_value(p) == text


def test_a_clear_result_takes_two_sentences():
    [comparison] = analysed(old="+ " * 10, new="- " * 10).comparisons
    evidence = "(95% interval -100 to -44.5 points; p = 0.002)."
    assert wording.headline(comparison) == (
        f"On these 10 cases, new is worse than old: 0% against 100%, -100 points {evidence}"
    )
    assert wording.details(comparison) == [
        f"On cases like these, expect new to be worse {evidence}"
    ]


def test_an_unclear_result_says_what_would_settle_it_and_what_was_left_out():
    [comparison] = analysed(old="- + +", new="+ + ?").comparisons
    assert "no clear difference" in wording.headline(comparison)
    _, settle, left_out = wording.details(comparison)
    assert "about 7 more repeats" in settle
    assert "about 14 more cases" in settle
    assert left_out == "This leaves out 1 case without judged runs of both agents: case-3."


def test_an_incomplete_experiment_says_what_is_missing():
    assert wording.incomplete(analysed(old="+ +", new="?")) == (
        "The experiment is incomplete: 1 of 3 runs is unjudged, and not every agent ran case-2."
    )
