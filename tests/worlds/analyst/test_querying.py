import json
from pathlib import Path

import pytest

from agentlab.worlds.analyst.datasets import draw_retail
from agentlab.worlds.analyst.querying import answer

SHOP = draw_retail(0).as_sqlite()
COUNTING = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n"


def ask(sql):
    Path("shop").write_bytes(SHOP)
    result = json.loads(answer("shop", sql))
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"shop": SHOP}
    return result


@pytest.mark.parametrize(
    ("sql", "rows"),
    [
        ("select sku from catalog order by 1 limit 1;", [["FLASK"]]),
        ("SELECT NULL, 1.5, x'00ff', 9e999", [[None, 1.5, "x'00ff'", "inf"]]),
        ("SELECT name FROM pragma_table_info('refunds') LIMIT 1", [["refund_id"]]),
        ("SELECT value FROM json_each('[7]')", [[7]]),
        (f"{COUNTING} LIMIT 500", [[number] for number in range(1, 501)]),
    ],
)
def test_a_select_gives_all_its_rows(sql, rows):
    assert ask(sql)["rows"] == rows


@pytest.mark.parametrize(
    ("sql", "told"),
    [
        ("DELETE FROM lines", "Only SELECT"),
        ("CREATE TEMP TABLE t (a)", "Only SELECT"),
        ("ATTACH 'other' AS other", "Only SELECT"),
        ("VACUUM INTO 'copy'", "Only SELECT"),
        ("PRAGMA writable_schema = 1", "Only SELECT"),
        ("SELECT 1; SELECT 2", "one statement at a time"),
        ("SELECT cost FROM lines", "no such column: cost"),
        ("-- nothing", "no SELECT"),
        ("SELECT '\x00'", "null character"),
        ("SELECT '\ud800'", "surrogates"),
        (COUNTING, "more than 500 rows"),
        ("SELECT hex(zeroblob(20000))", "more than 30,000 bytes"),
    ],
)
def test_anything_else_is_refused_whole_with_the_reason(sql, told):
    result = ask(sql)

    assert list(result) == ["error"]
    assert told in result["error"]
