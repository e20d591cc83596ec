"""An analyst's attempt with its files in memory, and the right report for the smallest shop."""

import json
from dataclasses import replace

from agentlab.core.canonical import sha256
from tests.worlds.attempts import Attempt

REVENUE = {"name": "Revenue", "unit": "USD"}
CATEGORIES = [["Home", 75], ["Outdoor", 40], ["Essentials", 20]]
DAYS = [["2026-11-01", 35], ["2026-11-02", 50], ["2026-11-03", 50]]


def table(name, columns, rows):
    return {"id": name, "title": name.title(), "columns": columns, "rows": rows}


def chart(name, label, value="Revenue", **more):
    return {"id": name, "title": name.title(), "table": name, "label": label, "value": value} | more


def revenue_report(categories=CATEGORIES, days=DAYS, total=135, figure=REVENUE):
    return {
        "title": "Revenue",
        "tables": [
            table("categories", ["Category", figure], categories),
            table("daily", ["Date", figure], days),
            table("total", [figure], [[total]]),
        ],
        "charts": [
            chart("categories", "Category", figure["name"]),
            chart("daily", "Date", figure["name"], kind="line"),
        ],
    }


def delivery(status="completed", *missing):
    return {"status": status, "missingInputs": list(missing)}


class _Shelf(dict):
    def put(self, content):
        self[sha256(content)] = content
        return sha256(content)

    def attach(self, name, content):
        pass


class Analysis(Attempt):
    def __init__(self, case="revenue-report", **options):
        super().__init__(case, **options)
        self.shelf = _Shelf()
        self.call("list-tables")

    def render(self, report):
        content = report if isinstance(report, str) else json.dumps(report)
        self.call("write-file", path="tables.json", content=content)
        return self.send("render-report", {"path": "tables.json"})

    def deliver(self, *conclusion):
        return self.submit(delivery=delivery(*conclusion))

    @property
    def _trial(self):
        return replace(super()._trial, shelf=self.shelf)
