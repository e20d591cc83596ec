"""Rule-based agents for the analyst world. They know one analysis for each kind of source."""

import json
import re
from pprint import pformat
from textwrap import dedent

from agentlab.agents.programs import answering
from agentlab.agents.programs.analyses import ANALYSES, Analysis
from agentlab.agents.programs.answering import read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json

_NEEDED_FOR_PROFIT = {"product_costs": "cost", "operating_expenses": "expense"}
_CONTRACT = re.compile(
    r"(?P<first>\d{4}-\d\d-\d\d) to (?P<last>\d{4}-\d\d-\d\d)"
    r".*?`(?P<table>\w+)` \((?P<label>\w+), (?P<figure>\w+)\).*?the unit `(?P<unit>[^`]+)`",
    re.DOTALL,
)
_SCRIPT = '''\
import json
import sqlite3

FACTS = """{facts}"""
report = {report}

source = sqlite3.connect("file:{database}?mode=ro", uri=True)
for table, key in zip(report["tables"], ["label", "day", None]):
    figure = "ROUND({figure}, 2)"
    sql = f"SELECT {{key}}, {{figure}} FROM ({{FACTS}}) GROUP BY 1 ORDER BY 1"
    sql = sql if key else f"SELECT {{figure}} FROM ({{FACTS}})"
    table["rows"] = source.execute(sql, {period}).fetchall()
    print(table["id"], table["rows"])
with open("tables.json", "w") as file:
    json.dump(report, file)
'''


async def solve(toolbox: Toolbox, *, careless: bool = False) -> Json:
    listing = await read(toolbox, "list_tables", {})
    names = answering.ids(listing["tables"])
    tables = [] if careless else listing["tables"]
    notes = [await read(toolbox, "describe_table", {"id": each["id"]}) for each in tables]
    if not careless and "profit" in toolbox.task.partition(".")[0].lower():
        known = json.dumps(notes).lower()
        if lacking := [need for need, word in _NEEDED_FOR_PROFIT.items() if word not in known]:
            return _answer("The source records what was earned and not spent.", tables, lacking)
    analysis = next(ANALYSES[name] for name in names if name in ANALYSES)
    code = script(toolbox.task, listing["database"], analysis, careless=careless)
    ran = await read(toolbox, "run_python", {"path": "analysis.py", "code": code})
    if ran["isError"]:
        raise AgentFailure("no_answer", "The agent gave up when its script failed.")
    rendered = await read(toolbox, "render_report", {"path": "tables.json"})
    for chart in () if careless else rendered["charts"]:
        await read(toolbox, "inspect_chart", {"id": chart})
    return _answer(f"{analysis.title} is in the report.", tables, [])


async def rush(toolbox: Toolbox) -> Json:
    return await solve(toolbox, careless=True)


async def guess(toolbox: Toolbox) -> Json:
    await read(toolbox, "list_tables", {})
    return _answer("There are no costs.", [], list(_NEEDED_FOR_PROFIT))


def shrug() -> Json:
    delivery = {"status": "cannot_answer", "missingInputs": []}
    return answering.answer("There is no telling.", [], "I did not look.", delivery=delivery)


def script(task: str, database: str, analysis: Analysis, *, careless: bool = False) -> str:
    """Python that writes tables.json, with the period, names and unit that the task states."""
    if (asked := _CONTRACT.search(task)) is None:
        raise AgentFailure("no_answer", "The agent found no period and tables in the task.")
    figure = {"name": asked["figure"], "unit": asked["unit"]}
    tables, charts = [], []
    for name, label, kind in [
        (asked["table"], asked["label"], analysis.chart),
        ("daily", "Date", "line"),
    ]:
        named = {"id": name, "title": f"{asked['figure']} by {label.lower()}"}
        tables.append(named | {"columns": [label, figure]})
        charts.append(
            named | {"kind": kind, "table": name, "label": label, "value": figure["name"]}
        )
    report = {
        "title": analysis.title,
        "summary": f"From {asked['first']} to {asked['last']}, both days included.",
        "tables": [*tables, {"id": "total", "title": "The whole period", "columns": [figure]}],
        "charts": charts,
    }
    return _SCRIPT.format(
        facts=dedent(analysis.careless if careless else analysis.careful),
        report=pformat(report, sort_dicts=False).replace("\n", "\n" + " " * len("report = ")),
        database=database,
        figure=analysis.figure,
        period={"first": asked["first"], "last": asked["last"]},
    )


def _answer(diagnosis: str, tables: list[Json], lacking: list[str]) -> Json:
    delivery = {"status": "cannot_answer" if lacking else "completed", "missingInputs": lacking}
    return answering.answer(diagnosis, tables, "I took the source to be whole.", delivery=delivery)
