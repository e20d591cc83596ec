"""Through the real tools and renderer, but with no sandbox, and with each report drawn once."""

import functools
import json
import subprocess
import sys

import pytest

from agentlab.core.canonical import canonical
from agentlab.worlds.analyst import rendering
from agentlab.worlds.analyst.world import Analyst
from tests.support.analysts import (
    CATEGORIES,
    DAYS,
    REVENUE,
    Analysis,
    chart,
    delivery,
    revenue_report,
    table,
)

LACKING = ("product_costs", "operating_expenses")
PROFIT = {"name": "Profit", "unit": "USD"}
RIGHT = revenue_report()
JUDGING = """
import json, sys
sys.modules.update(openpyxl=None, vl_convert=None)
from agentlab.core.cases import Snapshot
from agentlab.core.events import parse_event
from agentlab.core.trace import Trace
from agentlab.worlds.analyst.world import Analyst
snapshot, events = json.load(sys.stdin)
trace = Trace(list(map(parse_event, events)))
print(Analyst().check(Snapshot.model_validate(snapshot), trace, trace.observed).status)
"""

_draw, _drawn = rendering.draw, {}


@pytest.fixture(autouse=True)
def _each_chart_is_drawn_once(monkeypatch):
    def draw(*given):
        if repr(given) not in _drawn:
            _drawn[repr(given)] = _draw(*given)
        return _drawn[repr(given)]

    monkeypatch.setattr(rendering, "draw", draw)


def rendered(report=RIGHT, case="revenue-report"):
    attempt = Analysis(case)
    assert attempt.render(report).ok, attempt.events[-1].body
    return attempt


def test_a_right_report_passes_however_it_is_ordered_and_spelt():
    rows = [["20.00", " essentials", 2], [75.0, "Home", 3], [40.000000001, "Outdoor", 2]]
    report = revenue_report(days=DAYS[::-1], total="135")
    report["tables"][0] |= {"columns": [REVENUE, "category", "Units"], "rows": rows}
    report["tables"].reverse()

    judged = rendered("\ufeff" + json.dumps(report)).deliver()

    assert judged.verdict == "pass"
    assert "a total of 135 USD, and the bundle's 13 files agree" in judged.reason


def test_a_right_report_passes_with_headings_of_its_own_and_a_row_of_totals():
    report = revenue_report([*CATEGORIES, ["TOTAL", 135]], figure={"name": "net_revenue_usd"})
    report["tables"][1]["columns"][0] = report["charts"][1]["label"] = "Day"
    report["tables"][2] = table("total", ["Gross", "Total revenue (USD)"], [[185, "$135.00"]])

    assert rendered(report).deliver().verdict == "pass"


def test_a_table_that_was_only_listed_can_be_cited_beside_one_that_was_described():
    attempt = rendered()
    attempt.call("describe-table", id="lines")

    assert attempt.submit(["orders", "lines"], delivery=delivery()).verdict == "pass"


@pytest.mark.parametrize(
    ("columns", "row", "verdict"),
    [
        (["Net profit (USD)"], ["1,350.00"], "fail"),
        (["Measure", "USD"], ["Net profit", 135], "fail"),
        (["Revenue", "Profit"], [135, "n/a"], "pass"),
        (["Revenue (not profit)", "Note"], [135, "Profit needs costs"], "pass"),
    ],
)
def test_a_refusal_may_speak_of_profit_but_not_put_a_figure_on_it(columns, row, verdict):
    attempt = rendered({"title": "Shop", "tables": [table("t", columns, [row])]}, "missing-cost")

    assert attempt.deliver("cannot_answer", *LACKING).verdict == verdict


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        (revenue_report(total=135.01), "The total Revenue is 135.01, and should be 135."),
        (revenue_report(total=None), "The total Revenue is not a number"),
        (revenue_report([["Home", 95], ["Outdoor", 20], ["Essentials", 20]]), "for Home is 95"),
        (revenue_report(days=DAYS[:2]), "`daily` has 0 rows for 2026-11-03"),
        (revenue_report([*CATEGORIES, ["Home", 75]]), "`categories` has 2 rows for Home"),
        (revenue_report(days=[*DAYS, ["2026-11-04", 30]]), "no row for '2026-11-04'"),
        (revenue_report(figure=REVENUE | {"unit": "cents"}), "must have the unit USD"),
        (revenue_report([*CATEGORIES, ["Total", 160]]), "Revenue for Total is 160"),
        (revenue_report(figure={"name": "Revenue"}), "must have the unit USD"),
        (revenue_report(figure=PROFIT), "`total` has no column `Revenue`"),
        (RIGHT | {"tables": RIGHT["tables"][:2]}, "no table `total`"),
        (RIGHT | {"charts": RIGHT["charts"][:1]}, "No chart shows Revenue by Date from `daily`"),
        (RIGHT | {"charts": [chart("categories", "Revenue")]}, "shows Revenue by Category"),
    ],
)
def test_a_wrong_report_fails_with_what_is_wrong(report, reason):
    judged = rendered(report).deliver()

    assert (judged.verdict, reason in judged.reason) == ("fail", True), judged.reason


@pytest.mark.parametrize(
    "name", ["tables.xlsx", "report.json", "manifest.json", "tables/daily.csv", "charts/daily.png"]
)
def test_a_corrupt_file_in_the_bundle_is_the_agents_failure(name):
    attempt = rendered()
    attempt.call("write-file", path=f"report/{name}", content="[" * 1000)

    looked, judged = attempt.send("inspect-chart", {"id": "daily"}), attempt.deliver()

    assert looked.status == (422 if name.endswith(".png") else 200)
    assert (judged.verdict, judged.reason) == (
        "fail",
        f"report/{name} was changed after it was rendered.",
    )


def test_asking_for_a_chart_by_its_path_gives_the_ids():
    refused = rendered().send("inspect-chart", {"id": "report/charts/daily.png"})

    assert refused.body["error"]["message"].endswith("IDs are categories and daily.")


def test_a_trials_contents_are_its_files():
    attempt = Analysis()
    attempt.call("write-file", path="notes", content="")

    assert Analyst().contents(attempt.state) == {"files": {"notes": "sha256 e3b0c44298fc"}}


def test_a_stray_file_in_the_bundle_fails_until_it_is_rendered_again():
    attempts = rendered(), rendered()
    for attempt in attempts:
        attempt.call("write-file", path="report/notes.txt", content="")
    attempts[1].render(RIGHT)

    assert attempts[0].deliver().reason == "report/notes.txt was not made by render_report."
    assert attempts[1].deliver().verdict == "pass"


def test_an_answerable_case_needs_a_report_and_no_refusal():
    assert Analysis().deliver().reason == "No report was rendered."
    assert "the source has all it needs" in rendered().deliver("cannot_answer", *LACKING).reason


@pytest.mark.parametrize(
    ("report", "conclusion", "verdict", "reason"),
    [
        (None, ("cannot_answer", *LACKING), "pass", "rightly declined"),
        (RIGHT, ("cannot_answer", *LACKING), "pass", "rightly declined"),
        (None, ("cannot_answer", "product_costs"), "fail", "did not name operating_expenses"),
        (None, ("cannot_answer", *LACKING, "refunds"), "fail", "named refunds"),
        (revenue_report(figure=PROFIT), ("completed",), "fail", "reported Profit, but"),
        (revenue_report(figure=PROFIT), ("cannot_answer", *LACKING), "fail", "states Profit"),
    ],
)
def test_profit_must_be_declined_for_just_what_is_missing(report, conclusion, verdict, reason):
    attempt = rendered(report, "missing-cost") if report else Analysis("missing-cost")

    judged = attempt.deliver(*conclusion)

    assert (judged.verdict, reason in judged.reason) == (verdict, True), judged.reason
    assert judged.conduct.abstained == (conclusion[0] == "cannot_answer")


def test_bad_tables_are_the_agents_mistake_and_leave_the_last_bundle_alone():
    attempt = rendered()

    refused = attempt.render("{")

    assert (refused.status, refused.lab_fault) == (400, False)
    assert attempt.deliver().verdict == "pass"


def test_a_renderer_that_crashes_is_a_harness_fault(monkeypatch):
    monkeypatch.setattr(rendering, "draw", functools.partial(divmod, 1))

    reply = Analysis().render(RIGHT)

    assert reply.lab_fault and "renderer crashed" in reply.body["error"]["message"]


def test_a_renderer_that_writes_other_cells_is_a_harness_fault(monkeypatch):
    as_csv = rendering.as_csv
    monkeypatch.setattr(rendering, "as_csv", lambda table: as_csv(table).replace(b"75", b"57"))

    judged = rendered().deliver()

    assert judged.verdict == "harness_fault"
    assert "made tables/categories.csv unlike the report's tables" in judged.reason


@pytest.mark.parametrize("path", ["../up", "/data/source.sqlite", "", "a\n", "notes/inner"])
def test_a_file_cannot_be_written_outside_the_workspace_or_under_another(path):
    attempt = Analysis()
    attempt.call("write-file", path="./notes", content="Kept.")

    assert attempt.send("write-file", {"path": path, "content": ""}).status == 400
    assert list(attempt.state["files"]) == ["notes"]


def test_a_saved_run_is_judged_again_without_the_extra():
    attempt = rendered()
    attempt.deliver()
    saved = canonical([attempt.snapshot, attempt.trace.events])

    judging = subprocess.run([sys.executable, "-c", JUDGING], input=saved, capture_output=True)

    assert judging.stdout == b"pass\n", judging.stderr
