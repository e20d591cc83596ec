"""The four checks, on what a host might report. Real apps are in tests/agents/browser."""

import csv
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.browser_steps import Seen
from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.core.events import Receipt
from agentlab.core.trace import Trace
from agentlab.worlds.workspace.checks import judge, mistakes, not_shown
from agentlab.worlds.workspace.steps import State, StepTools, draw_orders, expected
from tests.support.apps import east_of, summary_of

ORDERS = """order_id,region,product,quantity,unit_price_cents
A-1,East,kettle,2,150
A-2,West,teapot,1,1000
A-3,East,trowel,3,25
"""
SUMMARY = '{"orders": 3, "totalCents": 1375, "centsByRegion": {"East": 375, "West": 1000}}'
EAST = '{"region": "East", "orders": 2, "totalCents": 375}'
FILES = {"orders.csv": ORDERS, "summary.json": SUMMARY, "summary-east.json": EAST}


def judged(odd):
    """`odd` holds, by the end of a step's ID, the text or the (status, text) to report instead."""
    state, receipts = State(orders=ORDERS), []
    while steps := StepTools(state).get_steps().steps:
        step = steps[0]
        found = next((odd[end] for end in odd if step.id.endswith(end)), FILES.get(step.file, ""))
        status, text = (
            found
            if isinstance(found, tuple)
            else ("done" if found is not None else "absent", found)
        )
        digest = sha256(text.encode()) if status == "done" else None
        seen = Seen(step=step.id, status=status, text=text, sha256=digest)
        state = StepTools(state).report_step(seen).state
        sent = {"tool": "report_step", "effect": "write", "input": seen.model_dump()}
        receipts.append(Receipt(**sent, status=200, body={}))
    return judge(ORDERS, Trace(receipts))


@pytest.mark.parametrize(
    ("odd", "statuses", "reason"),
    [
        ({}, "pppp", "byte for byte"),
        ({"orders.csv": "\ufeff" + ORDERS.replace("\n", "\r\n")}, "pppp", "unchanged"),
        ({"wait": f"I wrote summary.json: {SUMMARY}", ".json": None}, "ffnn", "without making"),
        ({" summary.json": SUMMARY.replace("1375", "1376")}, "fppp", "is 1376, not 1375"),
        ({"east.json": SUMMARY}, "pfpp", "`region` is missing"),
        ({"east.json": None}, "pfnn", "no summary-east.json to preview"),
        ({"orders.csv": ORDERS.replace("150", "15")}, "pfpp", "orders.csv has changed"),
        ({"east-summary: read summary.json": SUMMARY + " "}, "pffp", "summary.json has changed"),
        ({"reload: read summary-east.json": None}, "ppfn", "summary-east.json is gone"),
        ({"preview summary-east.json": SUMMARY}, "pppf", "does not show `region: East`"),
        ({"preview summary.json": "summary.json"}, "pppf", "does not show `orders: 3`"),
        ({"preview summary.json": None}, "pppf", "no preview of summary.json"),
        ({"east-summary: wait": ("out_of_time", "late")}, "pfnn", "never went quiet: late."),
        ({"send": ("broken", "no button")}, "fnnn", "before this check began"),
        ({"reload: reload": ("broken", "refused")}, "ppfn", "did not come back"),
        ({" summary.json": ("too_large", "9 bytes")}, "fpnn", "summary.json has 9 bytes"),
    ],
)
def test_each_flaw_fails_its_own_check_and_no_other(odd, statuses, reason):
    checks = judged(odd).values()

    assert "".join(check.status[0] for check in checks) == statuses
    assert reason in " ".join(check.reason for check in checks)


def test_no_report_passes_nothing():
    for check in judge(ORDERS, Trace([])).values():
        assert (check.status, check.reason[:20]) == ("not_evaluated", "The run ended before")


def test_a_step_is_taken_in_its_turn_and_only_once():
    first = Seen(step="summary: upload orders.csv", status="done")
    later = StepTools(State(orders=ORDERS)).report_step(first).state

    for seen in (first, Seen(step="summary: read summary.json", status="done")):
        with pytest.raises(BadInput, match="not the next step"):
            StepTools(later).report_step(seen)


@given(st.integers(0, 10**6))
def test_every_seed_gives_five_orders_whose_summaries_cannot_pass_for_each_other(seed):
    orders = draw_orders(random.Random(seed))
    rows = list(csv.DictReader(orders.splitlines()))
    whole, east = summary_of(rows), east_of(rows)

    assert expected(orders) == {"summary.json": whole, "summary-east.json": east}
    assert len(rows) == 5 and 1 < east["orders"] < 5
    assert not_shown(json.dumps(east), json.dumps(whole))
    assert not_shown(json.dumps(whole), json.dumps(east))


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ('\ufeff{"note": "", "by": {"a": 1.0},\r\n"n": 1}', []),
        ('{"n": true, "by": {"a": "1"}}', ["`n` is true, not 1", '`by.a` is "1", not 1']),
        ('{"n": 1, "by": {"b": 1}}', ["`by.a` is missing", "`by.b` should not be there"]),
        ('{"n": 2, "n": 1, "by": {"a": 1}}', ["it is not JSON"]),
        ("[" * 9999, ["it is not JSON"]),
        ("[]", ["it is not a JSON object"]),
    ],
    ids=range(6),
)
def test_a_summary_is_judged_by_its_values(text, wrong):
    assert mistakes(text, {"n": 1, "by": {"a": 1}}) == wrong


@pytest.mark.parametrize(
    ("preview", "lacking"),
    [
        ('1 {\n2   "region": "East",\n3   "orders": 2,\n4   "totalCents": 375\n5 }', []),
        ("orders\t2\nregion\tEast\ntotalCents\t375.00", []),
        ("region East orders 2 totalCents 3750", ["totalCents: 375"]),
        ("region East orders 2 totalCents -375", ["totalCents: 375"]),
        ("region East orders 375 totalCents 2", ["orders: 2", "totalCents: 375"]),
    ],
)
def test_a_preview_may_be_source_a_tree_or_a_table(preview, lacking):
    assert not_shown(EAST, preview) == lacking


def test_a_preview_may_set_thousands_apart():
    assert not_shown('{"a": 1234567, "b": [100, 200]}', "a 1,234,567 b [100,200]") == []
    assert not_shown('{"a": 12345}', "a 1,234,5") == ["a: 12345"]
