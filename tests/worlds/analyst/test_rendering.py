import csv
import io
import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.worlds.analyst.readback import disagreements, read_back
from agentlab.worlds.analyst.rendering import render
from agentlab.worlds.analyst.report import parse_report
from tests.support.analysts import REVENUE, chart, revenue_report, table
from tests.support.browser import chromium

MARKUP = '</title></svg></script>"><img src=x onerror="document.title=1"><script>throw 1</script>'
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
LETTERS = st.sampled_from("a1 =-'\",;<&_\t\r\n\x00\x7fé😀")
TEXTS = st.lists(LETTERS, max_size=4).map("".join)
CELLS = st.none() | TEXTS | st.integers() | st.floats(allow_nan=False)


def parsed(report):
    return parse_report(json.dumps(report).encode(), "tables.json")


def one_table(columns, rows, *charts):
    return {"title": "One", "tables": [table("one", columns, rows)], "charts": charts}


def wrong_files(files):
    hashes = {name: sha256(content) for name, content in files.items()}
    return set(disagreements(read_back(files), hashes))


@pytest.fixture(scope="module")
def files():
    return render(parsed(revenue_report()))


def test_text_that_looks_like_a_formula_stays_text_and_a_negative_number_stays_a_number():
    made = render(parsed(one_table(["=A1", REVENUE], [[text, -5.5] for text in FORMULAS])))

    rows = list(csv.reader(io.StringIO(made["tables/one.csv"].decode("utf-8-sig"), newline="")))
    assert rows == [["'=A1", "Revenue (USD)"], *([f"'{text}", "-5.5"] for text in FORMULAS)]
    sheet = load_workbook(io.BytesIO(made["tables.xlsx"]))["one"]
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert [cell.value.strip() for cell in sheet["A"][1:]] == [text.strip() for text in FORMULAS]
    assert {(cell.data_type, cell.value) for cell in sheet["B"][1:]} == {("n", -5.5)}


@settings(max_examples=20)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=3))
@example([["#N/A", "_x005F_x000D_"], [" a\r\nb ", 1e-320], ['"', "\x85\u2028"], [None, None]])
def test_any_cells_are_refused_or_read_back_alike_from_every_file(rows):
    try:
        report = parsed(one_table(["A", "B"], rows))
    except BadInput:
        assert any(
            not str(cell).isprintable() if isinstance(cell, str) else abs(cell or 0) >= 1e15
            for row in rows
            for cell in row
        )
    else:
        assert wrong_files(render(report)) == set()


def test_the_length_of_a_bar_is_its_value(files):
    svg = files["charts/categories.svg"].decode()

    bars = re.findall(r'aria-label="\w+: (\d+) USD"[^>]* d="([^"]+)"', svg)

    ends = {int(value): max(map(float, re.findall(r"([\d.]+),", path))) for value, path in bars}
    assert list(ends) == [75, 40, 20]
    assert [end / value for value, end in ends.items()] == pytest.approx([ends[75] / 75] * 3)


@pytest.mark.parametrize("text", ["constructor", "a" + "😀" * 40])
def test_no_text_makes_the_renderer_crash_and_so_spares_its_author_a_verdict(text):
    report = one_table(["A", text], [[text, 0]], chart("one", "A", text, title=text))

    assert wrong_files(render(parsed(report))) == set()


def test_a_file_that_was_made_from_other_tables_is_noticed(files):
    other = render(parsed(revenue_report([["Home", 76]], [["2026-11-01", 76]], 76)))

    assert wrong_files(files) == set()
    for name in files.keys() - {"report.json", "manifest.json"}:
        assert wrong_files(files | {name: other[name]}) >= {name, "manifest.json"}


@pytest.mark.parametrize(
    ("report", "told"),
    [
        (one_table(["A", "B"], [[1]]), "row 1 has 1 cell, for 2 columns"),
        (one_table(["A", "a "], []), "two columns are called `a`"),
        (one_table([REVENUE], [["$75"]]), "`Revenue` in row 1 is not a number"),
        (one_table(["A"], [[True]]), "must be text, a number or null"),
        (one_table(["A"], [["\x00"]]), "control character"),
        (one_table(["A"], [[float("nan")]]), "is not JSON"),
        (one_table(["A"], [["x"]], chart("two", "A")), "the table `two`, and there is none"),
        (one_table(["A"], [["x"]], chart("one", "A")), "the column `Revenue`, and `one` has A"),
        (one_table(["A", REVENUE], [["x", None]], chart("one", "A")), "a number in every row"),
        (one_table(["A", REVENUE], [["x", 1]] * 61, chart("one", "A")), "takes 1 to 60"),
        ({"title": "T", "tables": [table("../up", ["A"], [])]}, "`tables.0.id`"),
        (one_table(["A"], [["x" * 400]] * 600), "at most 200,000 bytes"),
        ([], "must be an object"),
    ],
)
def test_tables_that_cannot_be_rendered_are_refused_with_the_reason(report, told):
    with pytest.raises(BadInput, match=re.escape(told)):
        parsed(report)


def test_the_pages_work_offline_and_an_authors_markup_stays_text(tmp_path):
    rows = [[MARKUP, -30], ["constructor", 1200.5]]
    report = one_table([MARKUP, REVENUE], rows, chart("one", MARKUP, title=MARKUP))
    made = render(parsed(report | {"title": MARKUP, "summary": MARKUP}))
    assert wrong_files(made) == set()

    with chromium() as browser:
        page, trouble = browser.new_page(offline=True), []
        for event in ("pageerror", "console", "requestfailed"):
            page.on(event, lambda what: trouble.append(what))
        for name, pictures in [("report.html", [True]), ("charts/one.html", [])]:
            (tmp_path / "page.html").write_bytes(made[name])
            page.goto((tmp_path / "page.html").as_uri())
            assert page.title() == page.locator("td").first.text_content() == MARKUP
            assert page.evaluate("[...document.images].map((i) => i.naturalWidth > 0)") == pictures
        page.get_by_label("constructor: 1,200.50 USD").click()
        page.locator("tbody tr").first.hover()

        assert "-30.00 USD, which is -1,230.50 against" in page.locator("output").text_content()
        assert trouble == []
