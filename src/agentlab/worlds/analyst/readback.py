"""Parse a rendered bundle, and find the files that disagree with the report's tables.

Of a PNG, only the size is read. It shows boxes for a script that the machine has no font for.
"""

import base64
import csv
import io
import json
import math
import re
import struct
from collections.abc import Iterator, Mapping
from html.parser import HTMLParser
from typing import Any

from agentlab.core.attachments import PNG_SIGNATURE
from agentlab.core.models import Model
from agentlab.worlds.analyst import rendering
from agentlab.worlds.analyst.rendering import PNG_SCALE, grid, looks_like_a_formula, readings
from agentlab.worlds.analyst.report import Cell, Number, Report

Grid = list[list[Any]]


class Drawing(Model):
    """A parsed chart. `marks` has the accessible label of each bar or point, by file."""

    marks: dict[str, list[str]]
    size: tuple[int, int]
    png_size: tuple[int, int] | None


class Contents(Model):
    report: Report
    checksums: dict[str, str]
    csv: dict[str, Grid]
    sheets: dict[str, Grid]
    drawings: dict[str, Drawing]


def read_back(files: Mapping[str, bytes]) -> Contents:
    """Parse a bundle. Give it only files that are known to be the renderer's own."""
    report = Report.model_validate_json(files[rendering.CANONICAL])
    listed = json.loads(files[rendering.MANIFEST])["files"]
    embedded = _Markup(files[rendering.PAGE]).pictures
    return Contents(
        report=report,
        checksums={name: entry["sha256"] for name, entry in listed.items()},
        csv={table.id: _csv(files[rendering.table_file(table.id)]) for table in report.tables},
        sheets=_sheets(files[rendering.WORKBOOK]),
        drawings={each.id: _drawing(files, each.id, embedded[each.id]) for each in report.charts},
    )


def disagreements(contents: Contents, hashes: Mapping[str, str]) -> Iterator[str]:
    """Yield the names of the files that do not say what the report's tables do."""
    report = contents.report
    if contents.checksums != {name: hashes[name] for name in hashes if name != rendering.MANIFEST}:
        yield rendering.MANIFEST
    if contents.sheets.keys() != {table.id for table in report.tables}:
        yield rendering.WORKBOOK
    for table in report.tables:
        cells = grid(table)
        marked = [[f"'{c}" if looks_like_a_formula(c) else c for c in row] for row in cells]
        if not _agree(contents.csv[table.id], marked):
            yield rendering.table_file(table.id)
        if not _agree(contents.sheets.get(table.id, []), cells):
            yield rendering.WORKBOOK
    for chart in report.charts:
        drawing, right = contents.drawings[chart.id], readings(chart, report.table_of(chart))
        yield from (name for name, marks in drawing.marks.items() if marks != right)
        if drawing.png_size != tuple(PNG_SCALE * side for side in drawing.size):
            yield rendering.chart_file(chart.id, "png")


def _agree(found: Grid, right: list[list[Cell]]) -> bool:
    return list(map(len, found)) == list(map(len, right)) and all(
        all(map(_is, found_row, row)) for found_row, row in zip(found, right, strict=True)
    )


def _is(found: Any, cell: Cell) -> bool:
    if isinstance(cell, Number):
        return isinstance(found, Number) and math.isclose(found, cell, rel_tol=1e-14)
    # XML has one kind of line ending.
    return isinstance(found, str | None) and _lines(found) == _lines(cell)


def _lines(text: str | None) -> list[str]:
    return re.split(r"\r\n?|\n", text or "")


def _csv(content: bytes) -> Grid:
    text = io.StringIO(content.decode("utf-8-sig"), newline="")
    return list(csv.reader(text, quoting=csv.QUOTE_NONNUMERIC))


def _sheets(content: bytes) -> dict[str, Grid]:
    """Parse a workbook. A formula has no saved result, so it reads as an empty cell."""
    from openpyxl import load_workbook

    book = load_workbook(io.BytesIO(content), data_only=True)
    return {sheet.title: list(map(list, sheet.values)) for sheet in book.worksheets}


def _drawing(files: Mapping[str, bytes], chart_id: str, embedded: bytes) -> Drawing:
    svg, page, png = (rendering.chart_file(chart_id, suffix) for suffix in ("svg", "html", "png"))
    found = {
        svg: _Markup(files[svg]),
        page: _Markup(files[page]),
        rendering.PAGE: _Markup(embedded),
    }
    is_png = files[png].startswith(PNG_SIGNATURE)
    return Drawing(
        marks={name: markup.marks for name, markup in found.items()},
        size=found[svg].size,
        png_size=struct.unpack_from(">II", files[png], 16) if is_png else None,
    )


class _Markup(HTMLParser):
    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.marks: list[str] = []
        self.pictures: dict[str, bytes] = {}
        self.size = (0, 0)
        self.feed(content.decode())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if given.get("aria-roledescription") in ("bar", "circle"):
            self.marks.append(given["aria-label"])
        elif tag == "svg":
            self.size = (int(given["width"]), int(given["height"]))
        elif tag == "img":
            self.pictures[given["id"]] = base64.b64decode(given["src"].partition(",")[2])
