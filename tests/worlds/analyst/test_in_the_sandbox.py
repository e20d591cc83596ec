"""The tools that run code, in the real sandbox, and whole runs of a scripted model."""

import base64
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.errors import BadInput
from agentlab.core.events import Attached
from agentlab.process.sandbox.choice import find_sandbox
from agentlab.worlds.analyst import workspace
from agentlab.worlds.analyst.agents import ANALYSES, script
from agentlab.worlds.analyst.workspace import SOURCE_PATH
from tests.support.analysts import DAYS, Analysis, delivery, revenue_report
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, call, reply
from tests.support.programs import missing
from tests.support.runs import run
from tests.worlds.attempts import answer

CASE = load_case("revenue-report")
RIGHT = script(CASE.task, SOURCE_PATH, ANALYSES["lines"])
RENDER = call("render_report", {"path": "tables.json"})
DONE = reply(call("submit_answer", answer(delivery=delivery())))
FORGING = """
import hashlib, json, pathlib
sheet, manifest = pathlib.Path("report/tables/daily.csv"), pathlib.Path("report/manifest.json")
sheet.write_bytes(forged := sheet.read_bytes().replace(b"35", b"53"))
listing = json.loads(manifest.read_text())
listing["files"]["tables/daily.csv"]["sha256"] = hashlib.sha256(forged).hexdigest()
manifest.write_text(json.dumps(listing))
"""


@pytest.fixture(autouse=True)
def _a_sandbox():
    try:
        find_sandbox()
    except BadInput as error:
        missing(str(error))


def python(code):
    return call("run_python", {"code": code})


def writing(report):
    return call("write_file", {"path": "tables.json", "content": json.dumps(report)})


def judged(lab, *calls):
    with ModelServer(reply(call("list_tables"), *calls), DONE) as server:
        judgement = run(lab, CASE, scripted(server)).result.judgement
    return judgement.verdict, judgement.reason


def test_a_scripted_model_mends_its_error_renders_sees_the_chart_and_passes(lab, agentlab):
    def mend(request):
        assert "no such column: price_cents" in request.results[-1]["stderr"]
        return reply(python(RIGHT))

    steps = [
        reply(call("describe_table", {"id": "lines"})),
        reply(python(RIGHT.replace("unit_cents", "price_cents"))),
        mend,
        reply(RENDER),
        reply(call("inspect_chart", {"id": "categories"})),
        DONE,
    ]
    with ModelServer(*steps) as server:
        saved = run(lab, CASE, scripted(server))

    assert saved.verdict == "pass", saved.result.judgement.reason
    calls = list(saved.trace.receipts.values())
    assert [each.body["isError"] for each in calls if each.tool == "run_python"] == [True, False]
    png = calls[-1].body["picture"]["data"]
    shown = server.requests[-1].body["messages"][-1]["content"]
    images = [part["image_url"]["url"] for part in shown if part["type"] == "image_url"]
    assert images == [f"data:image/png;base64,{png}"]
    kept = {each.name: each.bytes for each in saved.trace.events if isinstance(each, Attached)}
    assert kept["report/charts/categories.png"] == len(base64.b64decode(png))
    assert {"script.py", "report/report.html", "report/tables.xlsx"} < kept.keys()
    assert agentlab("export", "latest", "--output", "run.json").code == 0
    assert agentlab("verify", "run.json").code == 0


def test_a_report_that_is_consistent_but_wrong_fails(lab):
    categories = [["Home", 100], ["Outdoor", 40], ["Essentials", 20]]
    wrong = revenue_report(categories, [["2026-11-01", 60], *DAYS[1:]], 160)

    assert judged(lab, writing(wrong), RENDER) == (
        "fail",
        "The total Revenue is 160, and should be 135.",
    )


def test_a_corrupt_bundle_fails_though_its_manifest_is_made_to_match(lab):
    assert judged(lab, writing(revenue_report()), RENDER, python(FORGING)) == (
        "fail",
        "report/manifest.json was changed after it was rendered.",
    )


def test_a_changed_source_fails(lab, monkeypatch):
    """No sandbox lets code write it, so here the change is made on its way in."""
    run_script = workspace.run_script

    def with_a_change(errand):
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(errand.read_only["source.sqlite"])
            database.executescript("UPDATE catalog SET name = 'Changed'")
            return run_script(replace(errand, read_only={"source.sqlite": database.serialize()}))

    monkeypatch.setattr(workspace, "run_script", with_a_change)

    assert judged(lab, python(RIGHT), RENDER) == ("fail", "The source database was changed.")


def test_the_source_cannot_be_written_and_a_link_in_the_bundle_is_not_followed():
    attempt = Analysis()
    attempt.render(revenue_report())
    code = f"""
import os
os.rename("report/tables.xlsx", "moved.xlsx")
os.symlink("../moved.xlsx", "report/tables.xlsx")
open({SOURCE_PATH!r}, "ab")
"""

    ran = attempt.call("run-python", code=code)

    assert (ran["isError"], ran["leftOut"]) == (True, ["report/tables.xlsx"])
    assert SOURCE_PATH in ran["stderr"].splitlines()[-1]
    assert attempt.deliver().reason == "report/tables.xlsx is missing from the bundle."


@pytest.mark.parametrize(
    ("tool", "given", "bounds", "limit"),
    [
        ("run-python", {"code": "print('x' * 40_000)"}, {}, "32,768 bytes of printed output"),
        (
            "query",
            {"sql": "WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"},
            {"seconds": 0.2},
            "0.2 seconds",
        ),
    ],
)
def test_passing_a_limit_is_a_tool_error_that_changes_nothing(
    monkeypatch, tool, given, bounds, limit
):
    monkeypatch.setattr(workspace, "BOUNDS", replace(workspace.BOUNDS, **bounds))
    attempt = Analysis()

    refused = attempt.send(tool, given)

    assert (refused.status, refused.lab_fault, attempt.state["files"]) == (400, False, {})
    assert f"stopped at the sandbox's limit of {limit}." in refused.body["error"]["message"]


def test_an_analyst_that_reads_the_source_only_from_python_passes_and_can_cite_it(lab):
    def cite(request):
        cited = [request.results[0]["results"][0]["id"]]
        return reply(call("submit_answer", answer(cited, delivery=delivery())))

    with ModelServer(reply(python(RIGHT), RENDER), cite) as server:
        assert run(lab, CASE, scripted(server)).verdict == "pass"


def test_the_result_of_a_query_can_be_cited():
    attempt = Analysis("missing-cost")

    (result,) = attempt.call("query", sql="SELECT count(*) AS n FROM lines")["results"]

    assert (result["columns"], result["rows"]) == (["n"], [[8]])
    refusal = delivery("cannot_answer", "product_costs", "operating_expenses")
    assert attempt.submit([result["id"]], delivery=refusal).verdict == "pass"
