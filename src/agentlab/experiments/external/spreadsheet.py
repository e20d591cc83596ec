"""Read rows of results from a CSV file, however a spreadsheet saved it."""

import csv
import io
import unicodedata
from collections.abc import Iterator
from itertools import islice

from agentlab.core.files import as_windows_1252, decode_leniently
from agentlab.experiments.external import inspect_ai, promptfoo
from agentlab.experiments.external.rows import Refusal, Row

_REQUIRED = ("case", "agent", "passed")
_OPTIONAL = ("case_version", "evaluator", "template")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines
_LONGEST_COLUMN = 100
_NOT_IN_WINDOWS_1252 = frozenset("\x81\x8d\x8f\x90\x9d")

_Table = Iterator[tuple[int, list[str]]]


def decoded(raw: bytes) -> str:
    """Decode a file of results. Raise Refusal if it is not text."""
    text = as_windows_1252("".join(decode_leniently([raw])))
    if "\0" in text:
        raise Refusal("this is not a text file in a known encoding.", "Save it as CSV UTF-8.")
    # Files that were joined carry a byte order mark at each seam.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def rows(text: str, scorer: str | None) -> Iterator[Row]:
    """Yield the rows of a table with the lab's own columns, or of Inspect's or promptfoo's."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))  # A cell may hold a transcript.
    lines = io.StringIO(text, newline=None).readlines()
    closest: set[str] = set()
    # Titles and a `sep=` line come before the header.
    for start, line in enumerate(islice(lines, _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            found = set(_REQUIRED).intersection(_column(_tidy(cell)) for cell in cells)
            if len(found) == len(_REQUIRED):
                return _own_rows(_table(lines, start, delimiter), delimiter)
            closest = max(closest, found, key=len)
    # An export's header may span lines, as promptfoo names a column after its prompt.
    start = int(text[:4].lower() == "sep=")
    headers = {
        each: next(csv.reader(lines[start:], delimiter=each), list[str]()) for each in _DELIMITERS
    }
    for delimiter, cells in headers.items():
        header = list(map(_tidy, cells))
        body = (row for row in _table(lines, start, delimiter) if row[1] != header)
        if inspect_ai.is_table(header):
            return inspect_ai.table_rows(header, body, scorer)
        if promptfoo.is_table(header):
            return promptfoo.table_rows(header, body)
    missing = " or ".join(f"`{name}`" for name in _REQUIRED if name not in closest)
    raise Refusal(
        f"there is no column named {missing}.",
        "The header must name the columns case, agent and passed.",
    )


def _table(lines: list[str], start: int, delimiter: str) -> _Table:
    """Yield the rows that are not blank, each with its line number."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for raw in reader:
            if any(cells := [_tidy(cell) for cell in raw]):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise Refusal(f"line {line} is not valid CSV: {error}.", "Check its quotes.") from None


def _own_rows(table: _Table, delimiter: str) -> Iterator[Row]:
    """Yield the rows of the lab's own table, reading each by the nearest header above it."""
    header: list[str] = []
    for line, cells in table:
        if names := _as_header(cells, line):
            header = names
        elif any(cells[len(header) :]):
            raise Refusal(
                f"line {line} has more cells than the header.",
                f"Put quotes round any value that holds {delimiter!r}.",
            )
        else:
            named = dict(zip(header, cells, strict=False))
            given = (named.get(name, "") for name in (*_REQUIRED, *_OPTIONAL))
            case, agent, passed, version, evaluator, template = given
            if _NOT_IN_WINDOWS_1252.intersection(case + agent):
                raise Refusal(
                    f"line {line} has a name in an unknown encoding.", "Save it as CSV UTF-8."
                )
            yield Row(f"line {line}", case, agent, passed, version, evaluator, template)


def _as_header(cells: list[str], line: int) -> list[str] | None:
    names = [_column(cell) for cell in cells]
    if not all(name in names for name in _REQUIRED):
        return None
    for name in (*_REQUIRED, *_OPTIONAL):
        if names.count(name) > 1:
            raise Refusal(f"line {line} names the column `{name}` twice.", "Keep one of them.")
    return names


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.replace("\u200b", "").split()))


def _column(cell: str) -> str:
    name = cell[:_LONGEST_COLUMN].casefold()
    return name.replace(" ", "_").replace("-", "_").replace("caseversion", _OPTIONAL[0])
