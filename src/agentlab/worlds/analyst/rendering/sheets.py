"""Tables as CSV and as a workbook. In both, text that looks like a formula stays text."""

import csv
import io
from typing import TYPE_CHECKING

from agentlab.worlds.analyst.report import Cell, Number, Report, Table

if TYPE_CHECKING:
    from openpyxl.worksheet.worksheet import Worksheet

_OPENS_A_FORMULA = ("=", "+", "-", "@")
_WIDEST = 60


def grid(table: Table) -> list[list[Cell]]:
    return [[column.heading for column in table.columns], *table.rows]


def looks_like_a_formula(cell: Cell) -> bool:
    if not isinstance(cell, str):
        return False
    return cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_OPENS_A_FORMULA)


def as_csv(table: Table) -> bytes:
    """With a byte-order mark, without which Excel does not take it for UTF-8."""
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
