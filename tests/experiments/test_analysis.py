import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.experiments.analysis import analyse
from agentlab.experiments.junit import junit
from agentlab.experiments.markdown import markdown
from agentlab.experiments.results import Analysis, Attempt
from tests.support.attempts import analysed, attempts


def summary(*runs):
    return analyse(["a"], [Attempt(agent="a", case="c", repeat=0, **run) for run in runs]).agents[0]


def test_an_agent_is_summed_up_from_its_judged_runs():
    found = summary(
        {"passed": True, "seconds": 1, "violations": [], "abstained": False, "hit_limit": False},
        {"passed": False, "seconds": 2, "violations": ["doubled", "doubled"], "abstained": True},
        {"passed": False, "seconds": 9, "violations": ["forbidden"], "hit_limit": True},
        {"passed": None, "seconds": 99},
    )
    assert (found.passed, found.failed, found.unjudged) == (1, 2, 1)
    assert found.pass_k == pytest.approx({"1": 1 / 3, "2": 0, "3": 0})
    assert (found.violations, found.violations_by_kind) == (3, {"doubled": 2, "forbidden": 1})
    assert (found.abstentions, found.limit_stops) == (1, 1)
    assert (found.median_seconds, found.p95_seconds) == (2, 9)


def test_what_nobody_measured_is_null():
    found = summary({"passed": True}).model_dump(mode="json")
    for key in ("violations", "abstentions", "limitStops", "medianSeconds", "costUsd"):
        assert found[key] is None


@pytest.mark.parametrize(
    ("other", "cost"),
    [
        ({"passed": None}, 0.5),
        ({"passed": None, "run_id": "interrupted", "cost_usd": 0.25}, 0.75),
        ({"passed": None, "run_id": "interrupted"}, None),
        ({"passed": False}, None),
    ],
)
def test_cost_counts_every_run_that_started_or_is_unknown(other, cost):
    found = summary({"passed": True, "cost_usd": 0.5}, other)
    assert found.cost_usd == found.cost_per_pass_usd == cost


def test_without_a_pass_there_is_no_cost_per_pass():
    assert summary({"passed": False, "cost_usd": 0.5}).cost_per_pass_usd is None


@pytest.mark.parametrize(
    ("new", "complete"), [("+- --", True), ("+ --", True), ("+? --", False), ("+-", False)]
)
def test_it_is_complete_when_every_agent_is_fully_judged_on_every_case(new, complete):
    assert analysed(old="++ ++", new=new).complete is complete


def test_no_runs_at_all_is_incomplete():
    assert not analyse(["old", "new"], []).complete


def test_cases_are_totalled_by_template_and_by_each_of_their_fault_classes():
    labels = {"template": "rollback", "fault_classes": ["stale", "lost"]}
    found = analyse(["a", "b"], attempts("a", "+- ++", **labels) + attempts("b", "-? -+", **labels))
    assert [group.name for group in found.by_fault_class] == ["lost", "stale"]
    [group] = found.by_template
    assert group.cases == 2
    assert [(s.passed, s.judged, s.planned) for s in group.agents] == [(3, 4, 4), (1, 3, 4)]


_MARKS = st.text("+-? ", max_size=25)


@given(st.dictionaries(st.sampled_from("abc"), _MARKS, min_size=1))
def test_any_partial_result_is_analysed_reported_and_survives_json(marks):
    found = analysed(**marks)
    document = json.dumps(found.model_dump(mode="json"), allow_nan=False)
    assert Analysis.model_validate_json(document) == found
    assert len(found.comparisons) == len(marks) - 1
    assert junit(found, None).startswith(b"<?xml")
    assert "None" not in markdown(found, None, title="Partial")


def test_a_run_that_never_met_a_fault_earns_no_credit_for_its_class():
    unfired = [{"kind": "lost_response", "tool": "pay", "call": 2}]
    planned = {"agent": "a", "case": "c", "fault_classes": ["lost_response", "refusal"]}
    runs = [
        Attempt(**planned, repeat=0, passed=True, unfired_faults=unfired),
        Attempt(**planned, repeat=1, passed=False),
    ]

    lost, refused = (group.agents[0] for group in analyse(["a"], runs).by_fault_class)

    assert [(lost.passed, lost.judged), (refused.passed, refused.judged)] == [(0, 1), (1, 2)]
