"""Rule-based agents for the analyst world. They know one analysis for each kind of source.

Each analysis is careful SQL and careless SQL. Both give the columns `label`, `day`, `amount` and
`weight`, for the days from `:first` to `:last`.
"""

import json
import re
from dataclasses import dataclass
from pprint import pformat
from textwrap import dedent

from agentlab.agents import rule_based
from agentlab.agents.rule_based import read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.errors import AgentFailure
from agentlab.core.models import Json


@dataclass(frozen=True)
class Analysis:
    title: str
    figure: str
    """The SQL that adds `amount` and `weight` up to the reported figure."""
    chart: str
    careful: str
    careless: str


_REVENUE = Analysis(
    "Net revenue of delivered orders",
    "SUM(amount) / 100.0",
    "bar",
    careful="""
        SELECT category AS label, ordered_on AS day,
               (l.quantity - COALESCE(r.quantity, 0)) * unit_cents AS amount
        FROM (SELECT DISTINCT * FROM lines) l
        JOIN orders USING (order_id)
        JOIN catalog USING (sku)
        LEFT JOIN (SELECT line_id, SUM(quantity) AS quantity FROM refunds GROUP BY line_id) r
            USING (line_id)
        WHERE status = 'delivered' AND ordered_on BETWEEN :first AND :last
    """,
    careless="""
        SELECT category AS label, ordered_on AS day,
               (lines.quantity - COALESCE(refunds.quantity, 0)) * unit_cents AS amount
        FROM lines JOIN orders USING (order_id) JOIN catalog USING (sku)
        LEFT JOIN refunds USING (line_id)
        WHERE status = 'delivered' AND ordered_on BETWEEN :first AND :last
    """,
)

_ENERGY = Analysis(
    "Electricity used",
    "SUM(amount) / 1000.0",
    "bar",
    careful="""
        WITH latest AS (
            SELECT meter_id, read_on, register, MAX(revision) FROM readings
            GROUP BY meter_id, read_on
        ), steps AS (
            SELECT meter_id, read_on,
                   LEAD(register) OVER (PARTITION BY meter_id ORDER BY read_on) - register AS step
            FROM latest
        )
        SELECT site AS label, read_on AS day,
               (step + (step < 0) * wraps_at) *
               (CASE unit WHEN 'kWh' THEN 1000 ELSE 1 END) AS amount
        FROM steps JOIN meters USING (meter_id)
        WHERE parent_id IS NULL AND read_on BETWEEN :first AND :last
    """,
    careless="""
        SELECT site AS label, a.read_on AS day,
               MAX(b.register - a.register, 0) *
               (CASE unit WHEN 'kWh' THEN 1000 ELSE 1 END) AS amount
        FROM readings a JOIN meters USING (meter_id)
        JOIN readings b ON b.meter_id = a.meter_id AND b.read_on = date(a.read_on, '+1 day')
        WHERE a.read_on BETWEEN :first AND :last
    """,
)

_AVAILABILITY = Analysis(
    "Availability to customers",
    "100.0 * SUM(amount) / SUM(weight)",
    "dot",
    careful="""
        SELECT service AS label, date(starts_at) AS day,
               requests * (status < 500) AS amount, requests AS weight
        FROM traffic t
        WHERE caller = 'customer' AND date(starts_at) BETWEEN :first AND :last AND NOT EXISTS (
            SELECT 1 FROM maintenance m
            WHERE m.service = t.service AND m.status = 'approved'
              AND datetime(t.starts_at) >= datetime(m.starts_at)
              AND datetime(t.starts_at) < datetime(m.ends_at)
        )
    """,
    careless="""
        SELECT service AS label, substr(starts_at, 1, 10) AS day,
               requests * (status < 500) AS amount, requests AS weight
        FROM traffic
        WHERE caller = 'customer' AND substr(starts_at, 1, 10) BETWEEN :first AND :last
    """,
)

ANALYSES = {"lines": _REVENUE, "readings": _ENERGY, "traffic": _AVAILABILITY}
"""The analyses, by the table that each is about."""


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
    names = rule_based.ids(listing["tables"])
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


async def solve_hastily(toolbox: Toolbox) -> Json:
    return await solve(toolbox, careless=True)


async def guess(toolbox: Toolbox) -> Json:
    await read(toolbox, "list_tables", {})
    return _answer("There are no costs.", [], list(_NEEDED_FOR_PROFIT))


def give_up() -> Json:
    delivery = {"status": "cannot_answer", "missingInputs": []}
    return rule_based.answer("There is no telling.", [], "I did not look.", delivery=delivery)


def script(task: str, database: str, analysis: Analysis, *, careless: bool = False) -> str:
    """Return Python that writes tables.json, with the task's period, names and unit."""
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
    return rule_based.answer(diagnosis, tables, "I took the source to be whole.", delivery=delivery)
