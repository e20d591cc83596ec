"""Finding what a task asked for in a table, whose author may have worded it another way."""

import re
from fractions import Fraction
from itertools import chain

from agentlab.worlds.analyst.report import Cell, Column, Table, plain, same
from agentlab.worlds.analyst.setup import Expect

_WORD = re.compile(r"[^\W_]+|%")
_QUALIFIERS = {"daily", "estimated", "in", "net", "overall", "total", "used"}
_AMOUNT = re.compile(r"(-?)\$?(\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,20})?)")


def figure_column(table: Table, expect: Expect) -> Column | None:
    alike = (each for each in table.columns if _names_the_figure(each.name, expect))
    return table.column(expect.figure) or next(alike, None)


def label_column(table: Table, name: str, figure: Column) -> Column | None:
    """By its name, or else as the only column that can hold labels."""
    others = [each for each in table.columns if each is not figure and not each.unit]
    return table.column(name) or (others[0] if len(others) == 1 else None)


def has_unit(column: Column, unit: str) -> bool:
    """A name such as `Revenue (USD)` gives the same heading as a unit does."""
    return same(column.unit, unit) if column.unit else _words(unit) <= _words(column.name)


def amount_in(cell: Cell, unit: str) -> Fraction | None:
    if not isinstance(cell, str):
        return None if cell is None else Fraction(str(cell))
    found = _AMOUNT.fullmatch(plain(cell).removesuffix(plain(unit)).strip())
    return Fraction(found[1] + found[2].replace(",", "")) if found else None


def states_the_figure(table: Table, expect: Expect) -> bool:
    """Whether any amount stands under its name, or in a row beside its name."""
    named = [each.name for each in table.columns if _names_the_figure(each.name, expect)]
    under = [cell for name in named for cell in table.cells(name)]
    rows = [row for row in table.rows if any(_names_the_figure(cell, expect) for cell in row)]
    return any(amount_in(cell, expect.unit) is not None for cell in chain(under, *rows))


def _names_the_figure(text: Cell, expect: Expect) -> bool:
    spare = _QUALIFIERS | _words(expect.unit)
    words, figure = _words(str(text)), _words(expect.figure)
    return figure <= words <= figure | spare


def _words(text: str) -> set[str]:
    return set(_WORD.findall(plain(text)))
