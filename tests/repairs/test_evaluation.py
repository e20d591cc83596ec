import pytest

from agentlab.experiments.analysis import analyse
from agentlab.repairs.evaluation import choose, gate
from agentlab.repairs.findings import Thresholds
from benchmarks import repair_gate
from tests.support.attempts import attempts

FAILS, PASSES = "- " * 6, "+ " * 6


def runs(agent, marks, *, violations=(), cost=0.0):
    """The first run makes all the violations, and bears all the cost."""
    first, *rest = attempts(agent, marks, violations=[], cost_usd=0.0)
    return [first.model_copy(update={"violations": list(violations), "cost_usd": cost}), *rest]


def chosen(baseline, *candidates):
    everyone = [baseline, *candidates]
    return choose(analyse([its[0].agent for its in everyone], [a for its in everyone for a in its]))


def unmet(old, new, *, templates="", **thresholds):
    """`templates` has a letter for each case, from the first."""
    names = {f"case-{number}": letter for number, letter in enumerate(templates, start=1)}
    labelled = [a.model_copy(update={"template": names.get(a.case)}) for a in (*old, *new)]
    conditions = gate(analyse(["old", "new"], labelled), Thresholds(**thresholds))
    return {each.name: each.detail for each in conditions if not each.met}


def test_one_more_pass_beats_the_baseline_and_a_tie_does_not():
    best, reasons = chosen(runs("old", "++- ---"), runs("tie", "+-- +--"), runs("up", "++- +--"))

    assert best == 1
    assert reasons == [
        ["It did not beat the baseline on the validation split: it passed 2 of 6 runs, against 2."],
        [],
    ]


def test_the_best_rate_does_not_excuse_one_more_violation():
    best, reasons = chosen(
        runs("old", "- - -", violations=["false_claim"]),
        runs("rash", "+ + +", violations=["false_claim", "forbidden_action"]),
        runs("calm", "- + -", violations=["false_claim"]),
    )

    assert best == 1
    assert reasons[0] == [
        "It made 2 violations on the validation split (false claim and forbidden action), "
        "against 1."
    ]


def test_the_highest_rate_goes_on_and_the_runner_up_is_told_why():
    best, reasons = chosen(runs("old", "- - - -"), runs("a", "+ + - -"), runs("b", "+ + + -"))

    assert (best, reasons[1]) == (1, [])
    assert "with 50%, but only one goes on to the holdout, and b had 75%" in reasons[0][0]


def test_a_tie_goes_to_fewer_violations_and_then_to_the_first():
    old, harm = runs("old", "- -", violations=["false_claim"]), {"violations": ["false_claim"]}

    assert chosen(old, runs("a", "+ -", **harm), runs("b", "+ -"), runs("c", "- +"))[0] == 1


def test_nobody_may_be_chosen():
    best, reasons = chosen(runs("old", "+ +"), runs("a", "+ +"), runs("b", "+ -"))

    assert best is None
    assert all(reasons)


@pytest.mark.parametrize(
    ("better", "worse", "passes"),
    [(0, 0, False), (4, 0, False), (5, 0, True), (6, 1, False), (7, 1, True), (0, 9, False)],
)
def test_the_gain_is_one_sided_across_cases_at_five_percent(better, worse, passes):
    old = runs("old", "- " * better + "+ " * worse + "+ -")
    new = runs("new", "+ " * better + "- " * worse + "+ -")

    assert list(unmet(old, new)) == ([] if passes else ["Gain across cases"])


def test_a_p_value_equal_to_the_threshold_passes():
    old, new = runs("old", FAILS), runs("new", PASSES)

    assert not unmet(old, new, alpha=1 / 64)
    assert unmet(old, new, alpha=1 / 65)


def test_repeats_of_a_few_cases_are_no_gain_across_cases():
    old, new = runs("old", f"{'-' * 20} " * 4), runs("new", f"{'+' * 20} " * 4)

    assert "p = 0.0625" in unmet(old, new)["Gain across cases"]


def test_one_unjudged_run_of_either_agent_refuses():
    for old, new in ("?", "+"), ("-", "?"):
        found = unmet(runs("old", FAILS + old), runs("new", PASSES + new))
        assert found == {"Complete": "1 run unjudged."}


@pytest.mark.parametrize(
    ("before", "after", "refused"),
    [
        (["a", "b"], ["a", "b"], []),
        (["a", "b"], ["a", "a"], []),
        (["a", "b"], ["a", "a", "b"], ["No more violations"]),
        (["a", "a", "a"], ["b"], ["No new kind of violation"]),
        ([], ["a"], ["No new kind of violation", "No more violations"]),
    ],
)
def test_violations_may_neither_grow_nor_be_of_a_new_kind(before, after, refused):
    old, new = runs("old", FAILS, violations=before), runs("new", PASSES, violations=after)

    assert list(unmet(old, new)) == refused


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [("+ +", "- -", True), ("+ +", "+ -", False), ("+ -", "- -", False)],
)
def test_only_a_template_that_goes_from_all_to_nothing_is_lost(before, after, lost):
    old, new = runs("old", f"{before} {FAILS * 2}"), runs("new", f"{after} {PASSES * 2}")

    refusal = {"No template lost": "t went from all passes to all failures."}
    assert unmet(old, new, templates="tt" + "u" * 12) == (refusal if lost else {})


@pytest.mark.parametrize(
    ("before", "after", "waived", "passes"),
    [
        (0.0, 0.0, False, True),
        (0.0, 0.000001, False, False),
        (0.7, 1.05, False, True),  # 1.5 * 0.7 is 1.0499999999999998
        (0.7, 1.050001, False, False),
        (0.7, 1.050001, True, False),
        (None, 0.0, False, False),
        (1.0, None, False, False),
        (None, None, True, True),
    ],
)
def test_cost_is_bounded_and_only_an_unknown_one_can_be_waived(before, after, waived, passes):
    old, new = runs("old", FAILS, cost=before), runs("new", PASSES, cost=after)

    assert list(unmet(old, new, waive_unknown_cost=waived)) == ([] if passes else ["Cost"])


def test_in_a_simulation_a_candidate_that_is_no_better_passes_at_most_five_percent_of_the_time():
    found = [repair_gate.rates(scenario, 25)[0] for scenario in repair_gate.NO_BETTER]

    assert 0 < sum(found) / len(found) <= 0.05


def test_in_a_simulation_a_real_gain_is_usually_held():
    assert repair_gate.rates(repair_gate.BETTER[-1], 30)[1] >= 0.8
