import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.experiments import wording
from agentlab.experiments.analysis import analyse
from agentlab.experiments.results import Attempt
from agentlab.experiments.statistics.distributions import holm
from tests.support.attempts import analysed


def compared(old, new):
    return analysed(old=old, new=new).comparisons[0]


def test_6_against_16_discordant_cases_give_the_same_p_value_in_both_tests():
    found = compared("+ " * 6 + "- " * 16 + "+ " * 8, "- " * 6 + "+ " * 16 + "+ " * 8)
    for answer in (found, found.across_cases):
        assert answer.p_value == pytest.approx(0.052479, abs=5e-7)
        assert answer.verdict == "inconclusive"
        assert answer.interval[0] < 0
    assert found.across_cases.gain_p_value == pytest.approx(0.052479 / 2, abs=5e-7)


def test_a_gain_on_one_case_is_sure_here_and_says_nothing_of_others():
    found = compared("-------- ++++++++", "++++++++ ++++++++")
    assert (found.verdict, found.difference, found.more_repeats) == ("better", 0.5, None)
    assert found.across_cases.verdict == "inconclusive"
    assert found.across_cases.more_cases > 10


def test_changed_cases_are_listed_largest_first():
    found = compared("+++ +++ --- +-- ++-", "++- --- +-- +++ -++")
    assert found.regressions == ["case-2", "case-1"]
    assert found.improvements == ["case-4", "case-3"]


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_a_second_candidate_raises_the_bar():
    assert compared("- " * 6, "+ " * 6).verdict == "better"
    found = analysed(old="- " * 6, new="+ " * 6, other="- " * 6).comparisons[0]
    for answer in (found, found.across_cases):
        assert (answer.raw_p_value, answer.p_value) == (1 / 32, 1 / 16)
        assert answer.verdict == "inconclusive"


def test_a_case_that_one_agent_has_no_judged_run_of_is_left_out():
    found = compared("+- ++ --", "++ ?? -?")
    assert (found.cases_compared, found.left_out) == (2, ["case-2"])
    assert (found.baseline_rate, found.candidate_rate, found.difference) == (0.25, 0.5, 0.25)


def test_a_test_that_points_away_from_the_difference_settles_nothing():
    found = compared("-" * 40 + " + +", "+" * 40 + " - -")
    assert found.p_value < 0.001
    assert found.difference < 0
    assert found.verdict == "inconclusive"


def test_running_as_much_more_as_advised_settles_it():
    old, new = "+++-- ++--- ++++- ", "++++- ++++- +++-- "
    found = compared(old, new)
    assert found.verdict == found.across_cases.verdict == "inconclusive"

    def with_repeats(times):
        return compared(*(" ".join(c * times for c in marks.split()) for marks in (old, new)))

    times = 1 + found.more_repeats // 5
    assert with_repeats(times).verdict == "better"
    assert with_repeats(times // 3).verdict == "inconclusive"
    times = 1 + found.across_cases.more_cases // 3
    assert compared(old * times, new * times).across_cases.verdict == "better"
    assert compared(old * (times // 3), new * (times // 3)).across_cases.verdict == "inconclusive"


_RUNS = st.text("+-", min_size=1, max_size=7)


@given(st.lists(st.tuples(_RUNS, _RUNS), min_size=1, max_size=14))
def test_intervals_hold_the_estimate_and_mirror_when_the_agents_swap(cases):
    old, new = (" ".join(marks) for marks in zip(*cases, strict=True))
    found, swapped = compared(old, new), compared(new, old)
    for answer, mirror in ((found, swapped), (found.across_cases, swapped.across_cases)):
        low, high = answer.interval
        assert -1 <= low <= found.difference <= high <= 1
        assert high - low > 0.01
        assert answer.p_value <= 0.05 or low <= 0 <= high
        assert mirror.p_value == pytest.approx(answer.p_value)
        assert mirror.interval == pytest.approx((-high, -low), abs=1e-6)


def of_templates(*templates):
    """The candidate passes, and the baseline fails, all but the cases of the template `lost`."""
    runs = [
        Attempt(
            agent=agent,
            case=f"case-{number}",
            repeat=1,
            passed=(agent == "new") != (template == "lost"),
            template=template,
        )
        for number, template in enumerate(templates)
        for agent in ("old", "new")
    ]
    return analyse(["old", "new"], runs).comparisons[0]


def test_cases_of_one_template_are_one_piece_of_evidence():
    related, unrelated = of_templates(*"aaaaaaaa"), of_templates(*"abcdefgh")

    assert (related.verdict, unrelated.verdict) == ("better", "better")
    assert (related.across_cases.verdict, related.across_cases.p_value) == ("inconclusive", 1)
    assert related.across_cases.interval[0] < 0
    assert "8 cases come from 1 template" in wording.across_cases(related)
    assert unrelated.across_cases.p_value == pytest.approx(2 / 2**8)


def test_a_template_weighs_the_same_however_many_cases_it_has():
    found = of_templates(*"abcdefghij", *["lost"] * 30)

    assert (found.verdict, found.across_cases.verdict) == ("worse", "better")
    assert found.across_cases.difference == pytest.approx(9 / 11)
