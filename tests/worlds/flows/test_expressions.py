import pytest

from agentlab.worlds.flows.expressions import Evaluator, FlowError, names_in

NAMES = {"order": {"id": "A", "total": None, "items": [3, 1, 2]}}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("(order.total or 0) + 5", 5),
        ("order.items[1:]", [1, 2]),
        ("order['id'].lower() if order.get('x') is null else 0", "a"),
        ("{k: v for k, v in order.items() if k == 'id'}", {"id": "A"}),
        ("sum(n * 2 for n in order.items if n > 1)", 10),
        ("f'{order.id}: {1234.5:,.2f}'", "A: 1,234.50"),
        ("', '.join([str(n) for n in sorted(order.items)])", "1, 2, 3"),
        ("[true, False, None]", [True, False, None]),
    ],
)
def test_what_the_guide_promises_works(text, value):
    assert Evaluator().value_of(text, NAMES) == value


@pytest.mark.parametrize(
    "text",
    [
        "order.id.__class__",
        "order.get.__globals__",
        "__import__('os')",
        "open('x')",
        "'{0.__class__}'.format(order)",
        "len",
        "lambda: 1",
        "9 ** 9 ** 9",
        "'x' * 999999999",
        "f'{1:999999999}'",
        "'%999999999d' % 1",
        "float('inf')",
        "1 / 0",
        "-" * 1999 + "1",
        "[1 " + "for a in order.items " * 30 + "]",
        "'a'" + ".replace('a', 'aaaaaaaaaa')" * 12,
    ],
    ids=lambda text: text[:30],
)
def test_an_expression_reaches_nothing_outside_and_cannot_run_away(text):
    with pytest.raises(FlowError):
        Evaluator().value_of(text, NAMES)


def test_a_loops_own_variable_needs_no_node():
    assert names_in("[len(o.id) for o in orders if o.late > limit]") == {"orders", "limit"}
