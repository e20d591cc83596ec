"""A selection survives its address, and opens the call that delivered its record."""

from urllib.parse import parse_qsl, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentlab.core.events import Receipt
from agentlab.core.trace import Trace
from agentlab.web.run.selection import STEPS_AT_A_TIME, Selection

NUMBER = st.integers(0, 999_999_999)


def delivering(numbers):
    body = {"logs": [{"id": f"log-{n}"} for n in numbers]}
    return Receipt(tool="get", effect="read", input={}, status=200, body=body, records_field="logs")


TRACE = Trace([delivering(range(1, 51)), delivering(range(50, 60))])


def followed(href):
    parts = urlsplit(href)
    return Selection.read(parts.path, dict(parse_qsl(parts.query)))


def shown_at(query):
    return followed(f"/runs/1?{query}").revealing(TRACE)


@given(st.text(), NUMBER, st.booleans(), st.booleans(), st.dictionaries(NUMBER, NUMBER), NUMBER)
def test_any_selection_is_read_back_from_its_address(record, step, full, panel, shown, start):
    selection = Selection("/runs/1", record, step, full, panel, shown, start)

    assert followed(selection.href) == selection


@pytest.mark.parametrize("query", ["", "step=-1", "step=²", "open=x.1-", "step=" + "9" * 5000])
def test_an_empty_or_mangled_address_is_the_plain_view(query):
    assert shown_at(query).href == "/runs/1"


@pytest.mark.parametrize(("number", "count"), [(1, 20), (20, 20), (21, 40), (50, 60)])
def test_a_record_opens_its_call_just_far_enough(number, count):
    assert shown_at(f"record=log-{number}").shown == {1: count}


def test_revealing_a_record_closes_nothing():
    assert shown_at("record=log-1&open=1-40.2-20").shown == {1: 40, 2: 20}


@pytest.mark.parametrize(
    ("query", "step"),
    [
        ("log-50", 1),
        ("log-50&step=2", 2),
        ("log-1&step=2", 1),
        ("log-1&step=9", 1),
        ("x&step=1", 0),
    ],
)
def test_a_record_is_shown_in_the_call_asked_for_only_if_that_call_delivered_it(query, step):
    assert shown_at(f"record={query}").step == step


def test_closing_the_selected_records_call_keeps_it_closed():
    closed = followed(shown_at("record=log-1&open=2-20").toggling(1)).revealing(TRACE)

    assert (closed.record, closed.shown) == ("", {2: 20})


def test_closing_the_dialog_keeps_only_a_record_that_the_panel_can_show():
    assert followed(shown_at("record=log-1&full=1").without_dialog()).record == "log-1"
    assert shown_at("record=unknown").without_dialog() == "/runs/1"


@given(st.integers(0, 1_000))
def test_going_to_later_steps_or_earlier_ones_reaches_every_step(steps):
    for start, onwards in ((1, "Later"), (0, "Earlier")):
        selection = Selection("/runs/1", start=start)
        seen = set(selection.stretch(steps))
        while href := selection.elsewhere(steps).get(onwards):
            selection = followed(href)
            assert len(selection.stretch(steps)) <= STEPS_AT_A_TIME
            seen |= set(selection.stretch(steps))
        assert seen == set(range(steps))


@given(st.integers(0, 499), st.integers(0, 600))
def test_the_selected_records_call_is_always_among_the_steps_listed(position, start):
    seqs = range(3, 1501, 3)
    selection = Selection("/runs/1", step=seqs[position], start=start).listing(seqs)

    assert position in followed(selection.href).stretch(len(seqs))
