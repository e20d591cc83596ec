"""Parse and validate a report: the tables from which every file of its bundle is made."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from agentlab.core.canonical import parse_json
from agentlab.core.errors import BadInput
from agentlab.core.models import Model, explain
from agentlab.core.phrases import counted, listed

MOST_BYTES = 200_000
MOST_MARKS = 60
MOST_PLACES = 6

SHAPE = (
    '{"title", "summary"?, "tables": [{"id", "title", "columns": [{"name", "unit"?}], '
    '"rows": [[cell, ...]]}], "charts": [{"id", "title", "kind": "bar" | "line" | "dot", '
    '"table": a table\'s id, "label": a column, "value": a column}]}'
)

Number = int | float
Cell = str | Number | None

_LARGEST = 10**15  # A spreadsheet keeps fifteen digits.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NUMERAL = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]{1,20})?")


def _printable(text: str) -> str:
    if _NOT_IN_XML.search(text):
        raise ValueError("holds a control character, which a workbook cannot")
    return text


Id = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,30}$")]
Name = Annotated[str, Field(max_length=120, pattern=r"\S"), AfterValidator(_printable)]
Prose = Annotated[str, Field(max_length=5_000), AfterValidator(_printable)]


class Column(Model):
    name: Name
    unit: Name | None = None
    """The unit of its numbers. A column that has a unit holds only numbers."""

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_bare_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name


class Table(Model):
    id: Id
    title: Name
    columns: list[Column] = Field(min_length=1, max_length=20)
    rows: list[list[Any]] = Field(max_length=1_000)

    @model_validator(mode="after")
    def _holds_cells(self) -> Self:
        _require_distinct("columns", (column.name for column in self.columns))
        for number, row in enumerate(self.rows, start=1):
            if len(row) != len(self.columns):
                found, wanted = counted(len(row), "cell"), counted(len(self.columns), "column")
                raise ValueError(f"row {number} has {found}, for {wanted}")
            for at, column in enumerate(self.columns):
                try:
                    row[at] = _cell(row[at], column)
                except ValueError as error:
                    raise ValueError(f"`{column.name}` in row {number} {error}") from None
        return self

    def column(self, name: str) -> Column | None:
        return next((each for each in self.columns if same(each.name, name)), None)

    def cells(self, name: str) -> list[Cell]:
        at = next(at for at, each in enumerate(self.columns) if same(each.name, name))
        return [row[at] for row in self.rows]

    def places(self, name: str) -> int:
        """Return how many decimals a column's numbers need, so that all are shown alike."""
        numbers = [cell for cell in self.cells(name) if isinstance(cell, float)]
        fractions = (f"{each:.{MOST_PLACES}f}".partition(".")[2].rstrip("0") for each in numbers)
        needed = max(map(len, fractions), default=0)
        return 2 if needed == 1 else needed

    def shown(self, name: str) -> list[str]:
        """Format a column's cells. A number with no unit may be a year, so it gets no commas."""
        column = self.column(name)
        style = f"{',' if column and column.unit else ''}.{self.places(name)}f"
        cells = self.cells(name)
        return [format(each, style) if isinstance(each, Number) else each or "" for each in cells]


class Chart(Model):
    id: Id
    title: Name
    kind: Literal["bar", "line", "dot"] = "bar"
    table: Id
    label: Name
    value: Name


class Report(Model):
    title: Name
    summary: Prose = ""
    tables: list[Table] = Field(min_length=1, max_length=12)
    charts: list[Chart] = Field(default_factory=list, max_length=8)

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        _require_distinct("tables", (table.id for table in self.tables))
        _require_distinct("charts", (chart.id for chart in self.charts))
        for chart in self.charts:
            if problem := _problem_with(chart, self.table(chart.table)):
                raise ValueError(f"the chart `{chart.id}` {problem}")
        return self

    def table(self, name: str) -> Table | None:
        return next((each for each in self.tables if each.id == name), None)

    def table_of(self, chart: Chart) -> Table:
        return next(each for each in self.tables if each.id == chart.table)


def parse_report(content: bytes, path: str) -> Report:
    if len(content) > MOST_BYTES:
        raise BadInput("too_large", f"{path} may take at most {MOST_BYTES:,} bytes.")
    try:
        return Report.model_validate(parse_json(content.decode("utf-8-sig")))
    except ValidationError as error:
        problem = f"{path} is not a report: {explain(error)}."
    except ValueError as error:
        problem = f"{path} is not JSON in UTF-8: {error}."
    raise BadInput("invalid_input", f"{problem} Nothing was rendered. The shape is {SHAPE}")


def same(one: str, other: str) -> bool:
    return plain(one) == plain(other)


def plain(name: str) -> str:
    return name.strip().casefold()


def _cell(given: Any, column: Column) -> Cell:
    if column.unit and isinstance(given, str):
        if not _NUMERAL.fullmatch(given.strip()):
            raise ValueError("is not a number, and a column with a unit holds numbers")
        given = float(given)
    match given:
        case None | "":
            return None
        case str() if len(given) > 500:
            raise ValueError("has more than 500 characters")
        case str():
            return _printable(given)
        case int() | float() if not isinstance(given, bool):
            if abs(given) >= _LARGEST:
                raise ValueError("has more than 15 digits, so give it as text")
            return int(given) if given == int(given) else given
    raise ValueError("must be text, a number or null")


def _problem_with(chart: Chart, table: Table | None) -> str | None:
    if table is None:
        return f"names the table `{chart.table}`, and there is none"
    for name in (chart.label, chart.value):
        if table.column(name) is None:
            known = listed([column.name for column in table.columns], most=20)
            return f"names the column `{name}`, and `{table.id}` has {known}"
    if not 1 <= len(table.rows) <= MOST_MARKS:
        return f"has {counted(len(table.rows), 'row')} to draw, and takes 1 to {MOST_MARKS}"
    if not all(isinstance(cell, Number) for cell in table.cells(chart.value)):
        return f"needs a number in every row of `{chart.value}`"
    return None


def _require_distinct(what: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(map(plain, names)).items() if count > 1]:
        raise ValueError(f"two {what} are called `{repeated[0]}`")
