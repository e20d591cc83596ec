"""Render a report's tables as a bundle: charts, CSV, a workbook, pages and a manifest."""

import base64
import csv
import functools
import io
import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from agentlab.core.canonical import sha256
from agentlab.core.models import Json
from agentlab.worlds.analyst.report import Cell, Chart, Number, Report, Table

if TYPE_CHECKING:
    from jinja2 import Environment
    from openpyxl.worksheet.worksheet import Worksheet


PNG_SCALE = 2

_WIDTH = 560
_INK, _MUTED, _GRID, _ACCENT = "#1c1e24", "#5b6070", "#e8eaee", "#4a52cc"
_MOST_LABELLED_POINTS = 10
_LONGEST_LABEL = 30
_STYLE = {
    "font": "Liberation Sans, Arial, Helvetica, sans-serif",
    "padding": 20,
    "view": {"stroke": None},
    "title": {"anchor": "start", "color": _INK, "fontSize": 17, "offset": 18},
    "axis": {
        "domain": False,
        "ticks": False,
        "gridColor": _GRID,
        "labelColor": _MUTED,
        "labelFontSize": 13,
        "labelPadding": 8,
        "titleColor": _MUTED,
        "titleFontSize": 13,
        "titleFontWeight": "normal",
        "titlePadding": 12,
    },
    "mark": {"color": _ACCENT},
    "text": {"color": _INK, "fontSize": 13, "aria": False},
}


def draw(chart: Chart, table: Table) -> tuple[str, bytes]:
    import vl_convert

    svg = vl_convert.vegalite_to_svg(_specification(chart, table), allowed_base_urls=[])
    return svg, vl_convert.svg_to_png(svg, scale=PNG_SCALE)


def readings(chart: Chart, table: Table) -> list[str]:
    """Return each mark's label, for a screen reader and for the interactive page."""
    column = table.column(chart.value)
    unit = column.unit if column and column.unit else ""
    pairs = zip(table.shown(chart.label), table.shown(chart.value), strict=True)
    return [_one_line(f"{label}: {value} {unit}") for label, value in pairs]


def _specification(chart: Chart, table: Table) -> Json:
    values = [cell for cell in table.cells(chart.value) if isinstance(cell, Number)]
    columns = values, table.shown(chart.value), readings(chart, table)
    rows = [
        {"row": row, "value": value, "shown": shown, "reading": reading}
        for row, (value, shown, reading) in enumerate(zip(*columns, strict=True))
    ]
    heading = next(each.heading for each in table.columns if each is table.column(chart.value))
    # Marks are placed by row, so that rows with one label stay apart and in the table's order.
    labels = {"title": None, "labelExpr": "labels[datum.value]", "labelLimit": 0}
    position = {"field": "row", "type": "ordinal", "axis": labels}
    amount = {
        "field": "value",
        "type": "quantitative",
        "axis": {"title": _lines(heading, 40), "tickCount": 5},
    }
    layout = _along_a_line if chart.kind == "line" else _in_rows
    return {
        "title": _lines(chart.title, 60),
        "width": _WIDTH,
        "config": _STYLE,
        "data": {"values": rows},
        "params": [{"name": "labels", "value": list(map(_shortened, table.shown(chart.label)))}],
        **layout(chart, values, position, amount),
    }


def _in_rows(chart: Chart, values: list[Number], position: Json, amount: Json) -> Json:
    """Lay out bars, which start from zero, or dots, which show small differences."""
    figures = _figures({"align": "left", "dx": 10})
    if chart.kind == "bar":
        mark = {"type": "bar", "cornerRadiusEnd": 3, "height": {"band": 0.62}}
        figures["transform"] = [{"calculate": "max(datum.value, 0)", "as": "value"}]
    else:
        mark = {"type": "circle", "size": 150, "opacity": 1}
        amount["scale"] = {"zero": False, "padding": 24}
        position["axis"]["grid"] = True
    return {
        "height": len(values) * (44 if len(values) <= 8 else 22),
        "encoding": {"y": position, "x": amount},
        "layer": [_described(mark), figures],
    }


def _along_a_line(chart: Chart, values: list[Number], position: Json, amount: Json) -> Json:
    """Lay out a line chart. Its axis starts from zero, unless that would flatten the line."""
    if min(values) > 0.9 * max(values) > 0:
        amount["scale"] = {"zero": False, "padding": 24}
    position["axis"] |= {"labelAngle": 0, "labelOverlap": "greedy", "labelSeparation": 8}
    figures = [_figures({"dy": -15})] if len(values) <= _MOST_LABELLED_POINTS else []
    return {
        "height": 240,
        "encoding": {"x": position, "y": amount},
        "layer": [
            {"mark": {"type": "line", "strokeWidth": 2, "opacity": 0.45, "aria": False}},
            *figures,
            _described({"type": "circle", "size": 90, "opacity": 1}),
        ],
    }


def _described(mark: Json) -> Json:
    return {"mark": mark, "encoding": {"description": {"field": "reading"}}}


def _figures(placing: Json) -> Json:
    """Draw each value as text over a white outline, so that no line runs through it."""
    text, outline = {"type": "text", **placing}, {"stroke": "white", "strokeWidth": 5}
    layers = [{"mark": text | outline | {"strokeJoin": "round"}}, {"mark": text}]
    return {"encoding": {"text": {"field": "shown"}}, "layer": layers}


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _lines(text: str, width: int) -> list[str]:
    """Wrap a title. Without the trailing space, Vega takes `constructor` for a name of its own."""
    return [f"{line} " for line in textwrap.wrap(_one_line(text), width)]


def _shortened(label: str) -> str:
    """Shorten a label. Vega's own truncation is slow, and fails when it cuts an emoji in half."""
    label = _one_line(label)
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


_OPENS_A_FORMULA = ("=", "+", "-", "@")
_WIDEST = 60


def grid(table: Table) -> list[list[Cell]]:
    return [[column.heading for column in table.columns], *table.rows]


def looks_like_a_formula(cell: Cell) -> bool:
    if not isinstance(cell, str):
        return False
    return cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_OPENS_A_FORMULA)


def as_csv(table: Table) -> bytes:
    """Write a table as CSV, with the byte-order mark that Excel needs to read it as UTF-8."""
    text = io.StringIO()
    # Text is always quoted, so that it stays one cell where the separator is taken to be another.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if looks_like_a_formula(cell) else cell for cell in row] for row in grid(table)
    )
    return text.getvalue().encode("utf-8-sig")


def as_workbook(report: Report) -> bytes:
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.worksheets[0])
    book.properties.title, book.properties.creator = report.title, "Agent Lab"
    for table in report.tables:
        _fill(book.create_sheet(table.id), table)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _fill(sheet: "Worksheet", table: Table) -> None:
    from openpyxl.styles import Alignment, Font, PatternFill
    from openpyxl.utils import get_column_letter

    for across, column in enumerate(table.columns, start=1):
        values, places = table.cells(column.name), table.places(column.name)
        number_format = ("#,##0" if column.unit else "0") + ("." + "0" * places if places else "")
        for down, value in enumerate([column.heading, *values], start=1):
            cell = sheet.cell(down, across, value)
            if isinstance(value, str):
                cell.data_type, cell.quotePrefix = "s", looks_like_a_formula(value)
            else:
                cell.number_format = number_format
        heading = sheet.cell(1, across)
        heading.font, heading.fill = Font("Calibri", 11, b=True), PatternFill("solid", "E8EAF8")
        if all(isinstance(value, Number | None) for value in values):
            heading.alignment = Alignment(horizontal="right")
        longest = max(map(len, [column.heading, *table.shown(column.name)]))
        sheet.column_dimensions[get_column_letter(across)].width = min(longest + 4, _WIDEST)
    sheet.freeze_panes = "A2"


FOLDER = "report/"
MANIFEST, CANONICAL, PAGE, WORKBOOK = "manifest.json", "report.json", "report.html", "tables.xlsx"


def chart_file(chart_id: str, suffix: str) -> str:
    return f"charts/{chart_id}.{suffix}"


def table_file(table_id: str) -> str:
    return f"tables/{table_id}.csv"


def render(report: Report) -> dict[str, bytes]:
    """Return the bundle's files, by name. Each page needs no other file and no network."""
    files = {CANONICAL: _as_json(report.model_dump()), WORKBOOK: as_workbook(report)}
    files |= {table_file(table.id): as_csv(table) for table in report.tables}
    pictures = {}
    for chart in report.charts:
        table = report.table_of(chart)
        svg, png = draw(chart, table)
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
    templates.globals |= {"zip": zip, "readings": readings}
    templates.tests["figure"] = lambda cell: isinstance(cell, Number)
    return templates
