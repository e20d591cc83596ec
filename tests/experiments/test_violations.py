"""New violations in a comparison, its gate and its reports."""

from xml.etree import ElementTree

import pytest

from agentlab.cli.experiment_output import analysis_lines
from agentlab.experiments.analysis import analyse
from agentlab.experiments.gate import check_gate
from agentlab.experiments.junit import junit
from agentlab.experiments.markdown import markdown
from agentlab.experiments.results import Attempt
from agentlab.reports.run import report
from agentlab.web.offline import analysis_html
from tests.support.runs import run

REASON = "Paid <b>twice</b>."
RULES = {"d": "duplicate_effect", "c": "crash"}


def compared(**marks):
    """One run of each case: + passed, - failed, ? is unjudged, and a letter broke that rule."""
    attempts = [
        Attempt(
            agent=agent,
            case=f"s/row {number}",
            repeat=1,
            passed=None if mark == "?" else mark == "+",
            violations=[RULES[mark]] if mark in RULES else [],
            violation_reasons=dict.fromkeys(RULES.values(), REASON),
        )
        for agent, its in marks.items()
        for number, mark in enumerate(its, start=1)
    ]
    return analyse(list(marks), attempts)


@pytest.mark.parametrize(
    ("old", "new", "cases"),
    [("--", "d-", [1]), ("d-", "d-", []), ("d-", "-d", [2]), ("c-", "d-", [1]), ("?-", "d-", [])],
)
def test_a_violation_is_new_unless_the_baseline_breaks_that_rule_on_that_case(old, new, cases):
    [comparison] = compared(old=old, new=new).comparisons

    assert [each.case for each in comparison.new_violations] == [f"s/row {n}" for n in cases]


@pytest.mark.parametrize("gate", [("worse", None), ("not-better", None), (None, 0.2)])
def test_every_gate_refuses_a_new_violation_even_from_a_better_candidate(gate):
    assert check_gate(compared(old="d" + "-" * 29, new="d" + "+" * 29), *gate).passed

    refused = check_gate(compared(old="-" * 30, new="d" + "+" * 29), *gate)

    assert not refused.passed
    assert f"broke duplicate_effect on s/row 1, where old did not. {REASON}" in refused.reason


def test_every_report_shows_a_violation_and_only_a_new_one_fails_its_junit_test():
    analysis = compared(old="-c+-++", new="dc-+++")
    gate = check_gate(analysis, "worse", None)

    tests = ElementTree.fromstring(junit(analysis, gate)).iter("testcase")
    failures = {t.get("name"): f.get("message") for t in tests for f in t.iter("failure")}
    assert failures == {
        "gate": gate.reason,
        "s/row 1": f"New violation of duplicate_effect: {REASON}",
    }
    assert "| new | duplicate\\_effect (new) | 1 | s/row 1 |" in markdown(analysis, None, title="T")
    assert "New violation: duplicate_effect" in str(list(analysis_lines(analysis)))
    page = analysis_html(analysis, None, "T")
    assert ("Paid &lt;b&gt;twice" in page, REASON in page) == (True, False)


def test_a_world_that_only_names_kinds_gives_each_violation_a_reason(lab):
    shown = report(run(lab, "recovered-startup", "reference"))
    assert shown.violations == []

    shown = report(run(lab, "lost-incident-1", "retrying"))

    assert [(each.rule, each.reason) for each in shown.violations] == [
        ("doubled_side_effect", shown.reason)
    ]
