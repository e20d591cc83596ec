"""A report's bundle: every file that is made from its tables, and a manifest of their checksums."""

import base64
import functools
import json
from pathlib import Path
from typing import TYPE_CHECKING

from agentlab.core.canonical import sha256
from agentlab.worlds.analyst.rendering import charts, sheets
from agentlab.worlds.analyst.report import Number, Report

if TYPE_CHECKING:
    from jinja2 import Environment

FOLDER = "report/"
MANIFEST, CANONICAL, PAGE, WORKBOOK = "manifest.json", "report.json", "report.html", "tables.xlsx"


def chart_file(chart_id: str, suffix: str) -> str:
    return f"charts/{chart_id}.{suffix}"


def table_file(table_id: str) -> str:
    return f"tables/{table_id}.csv"


def render(report: Report) -> dict[str, bytes]:
    """By name within the folder. Each page stands alone, and needs no other file or network."""
    files = {CANONICAL: _as_json(report.model_dump()), WORKBOOK: sheets.as_workbook(report)}
    files |= {table_file(table.id): sheets.as_csv(table) for table in report.tables}
    pictures = {}
    for chart in report.charts:
        table = report.table_of(chart)
        svg, png = charts.draw(chart, table)
        pictures[chart.id] = base64.b64encode(svg.encode()).decode()
        files[chart_file(chart.id, "svg")] = svg.encode()
        files[chart_file(chart.id, "png")] = png
        files[chart_file(chart.id, "html")] = _page("chart.html", chart=chart, table=table, svg=svg)
    files[PAGE] = _page("report.html", report=report, pictures=pictures)
    listing = {name: {"sha256": sha256(each), "bytes": len(each)} for name, each in files.items()}
    return files | {MANIFEST: _as_json({"files": dict(sorted(listing.items()))})}


def _as_json(value: object) -> bytes:
    return json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n"


def _page(template: str, **values: object) -> bytes:
    return _templates().get_template(template).render(values).encode()


@functools.cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"zip": zip, "readings": charts.readings}
    templates.tests["figure"] = lambda cell: isinstance(cell, Number)
    return templates
