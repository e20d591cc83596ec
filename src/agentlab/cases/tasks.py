"""Make a case of each row in a file of tasks, which is JSONL or CSV.

A file may be UTF-8, UTF-16 with a byte order mark, or Windows-1252. An edited row is a new case
under its old ID, so its history starts again, while the other rows keep their hashes and runs.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agentlab.core.canonical import parse_json
from agentlab.core.cases import MAX_ROW_ID, Case
from agentlab.core.errors import BadInput
from agentlab.core.files import as_windows_1252, decode_leniently
from agentlab.core.matching import as_text
from agentlab.core.models import Json
from agentlab.core.phrases import listed

_MAX_BYTES = 64 << 20
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines

_PLACEHOLDER = re.compile(r"\{\{(?P<escaped>\w[^{}\n\"':]*)\}\}|\{(?P<field>\w[^{}\n\"':]*)\}")
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff]*")
_NOT_PASSABLE = re.compile("[\0\ud800-\udfff]")

Rows = Iterator[tuple[int, Json]]
"""The fields of each row, after the number of the line on which it starts."""


class _BadRow(ValueError):
    def __init__(self, line: int, problem: str, next_step: str = "Correct that row.") -> None:
        super().__init__(problem)
        self.line, self.next_step = line, next_step


def cases_from_rows(case: Case, path: Path) -> list[Case]:
    """Copy a loaded case for each row. Nothing of one row, or of the file, is in another's case."""
    templates = [case.task, *case.turns, *(stage.task for stage in case.stages)]
    fields = [found["field"] for text in templates for found in _PLACEHOLDER.finditer(text)]
    if fields and not any(fields):
        raise ValueError("`task` must name a row's field in single braces, as in {message}")
    cases, lines = [], dict[str, int]()
    try:
        columns = list(filter(None, fields))
        if columns == ["task"] and re.match(r"(?i)[^\n]*\bturns\b", _text_of(path).lstrip()):
            columns = []
        for number, (line, row) in enumerate(read_rows(path, columns), start=1):
            case_id = f"{case.id}/{_row_id(row, line) or number}"
            if (first := lines.setdefault(case_id, line)) != line:
                raise _BadRow(line, f"{case_id} is also on line {first}", "Give each its own `id`.")
            stages = tuple(
                stage.model_copy(update={"task": _filled(stage.task, row, line)})
                for stage in case.stages
            )
            own: Json = {"id": case_id, "row": row, "template": case.template or case_id}
            turns = _turns(case, row, line)
            own |= {"task": turns[0] if turns else _filled(case.task, row, line), "turns": turns}
            cases.append(case.model_copy(update={**own, "stages": stages}))
    except _BadRow as error:
        problem = f"{path}, line {error.line}: {error}."
        raise BadInput("invalid_case", problem, error.next_step) from None
    if not cases:
        raise BadInput("invalid_case", f"{path} has no rows.", "Add a row for each task.")
    return cases


def _turns(case: Case, row: Json, line: int) -> tuple[str, ...]:
    """Return a row's own `turns`, or the case's with the row's values. A cell may hold JSON."""
    given = row.get(_key_of("turns", row) or "") if case.world == "app" and not case.user else None
    if not given:
        return tuple(_filled(turn, row, line) for turn in case.turns)
    with suppress(ValueError):
        given = parse_json(given) if isinstance(given, str) else given
    if not (isinstance(given, list) and given and all(isinstance(each, str) for each in given)):
        raise _BadRow(line, '`turns` must be a list of messages, such as ["Refund A-1.", "Again?"]')
    return tuple(_filled("{turns}", {"turns": each}, line) for each in given)


def read_rows(path: Path, columns: Sequence[str] = ()) -> Rows:
    """Read a file's rows. A table's header is its first line that names all of `columns`."""
    text = _text_of(path)
    if path.suffix.lower() in _JSON_SUFFIXES or text.lstrip().startswith("{"):
        return _json_rows(text)
    return _csv_rows(text, columns)


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
    except OSError as error:
        advice = "`tasks` is a path from the case's own file."
        raise BadInput("invalid_case", f"Cannot read {path}: {error.strerror}.", advice) from None
    if len(raw) > _MAX_BYTES:
        raise BadInput("invalid_case", f"{path} is over {_MAX_BYTES >> 20} MiB.", "Split it.")
    text = as_windows_1252("".join(decode_leniently([raw])))
    if "\0" in text:
        problem = f"{path} is not text in a known encoding."
        raise BadInput("invalid_case", problem, "Save it as JSONL or CSV, in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _json_rows(text: str) -> Rows:
    """Read one object after another, whether each is on a line, indented, or in one list."""
    if in_a_list := re.fullmatch(r"(\s*)\[(\s*\{.*)\]", text.rstrip(), re.DOTALL):
        text = in_a_list[1] + in_a_list[2]
    decoder, line, counted_to, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and (start := gap.end()) < len(text):
        line, counted_to = line + text.count("\n", counted_to, start), start
        try:
            end = decoder.raw_decode(text, start)[1]
            row = parse_json(text[start:end])
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else error
            raise _BadRow(line, f"it is not valid JSON ({reason})") from None
        if not isinstance(row, dict):
            raise _BadRow(line, 'a row must be an object, such as {"task": "Refund order A-1."}')
        yield line, row


def _csv_rows(text: str, columns: Sequence[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    # Files that were joined have a byte order mark, and the header again, at each seam.
    lines = [line.removeprefix("\ufeff") for line in io.StringIO(text)]
    if not text.strip():
        return
    start, delimiter = _find_header(lines, columns)
    padded = delimiter + " " in lines[start]
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=padded, strict=True)
    line = start + 1
    try:
        header = [name.strip() for name in next(reader)]
        if twice := [name for name in header if name and header.count(name) > 1]:
            raise _BadRow(line, f"two columns are named `{twice[0]}`", "Rename one of them.")
        line = start + reader.line_num + 1
        for cells in reader:
            if "".join(cells).strip() and [cell.strip() for cell in cells] != header:
                yield line, _named(header, cells, columns, line)
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _BadRow(line, f"it is not valid CSV ({error})", "Check its quotes.") from None


def _find_header(lines: Sequence[str], columns: Sequence[str]) -> tuple[int, str]:
    """Find the header's position and its delimiter. A title or a `sep=` line may come first."""
    widest: tuple[int, list[str]] = 0, []
    for at, line in enumerate(lines[:_HEADER_WITHIN]):
        splits = {each: _names_in(line, each) for each in _DELIMITERS}
        delimiter, names = max(splits.items(), key=lambda split: len(split[1]))
        if not names or line.lower().startswith("sep="):
            continue
        if {column.casefold() for column in columns} <= {name.casefold() for name in names}:
            return at, delimiter
        if not widest[1] or len(widest[1]) == 1 < len(names):
            widest = at, names
    at, names = widest
    missing = next((each for each in columns if _key_of(each, dict.fromkeys(names)) is None), "")
    raise _BadRow(at + 1, f"there is no column `{missing}`", _name_a_field(names))


def _names_in(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells if cell.strip()]


def _named(header: list[str], cells: list[str], columns: Sequence[str], line: int) -> Json:
    """Name a row's cells. A first column with no name is a data frame's index, and is left out."""
    unnamed = (cell for at, cell in enumerate(cells) if at and not "".join(header[at : at + 1]))
    if any(cell.strip() for cell in unnamed):
        advice = "Put quotes round any value that holds the separator."
        raise _BadRow(line, "it has more cells than the header has names", advice)
    row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
    if any(_key_of(column, row) is None for column in columns):
        raise _BadRow(line, "it has fewer cells than the header")
    return dict.fromkeys(filter(None, header), "") | row


def _key_of(name: str, row: Json) -> str | None:
    """Find a field's key, in another letter case if need be, as spreadsheets often have `ID`."""
    if name in row:
        return name
    return next((key for key in row if key.casefold() == name.casefold()), None)


def _row_id(row: Json, line: int) -> str:
    """Return a row's own ID, or "" if it has none."""
    key = _key_of("id", row)
    if key is None or row[key] is None:
        return ""
    if isinstance(row[key], bool | list | dict):
        raise _BadRow(line, "`id` must be text or a number")
    name = " ".join(as_text(row[key]).split())
    if len(name) > MAX_ROW_ID or not name.isprintable():
        raise _BadRow(line, f"`id` must be at most {MAX_ROW_ID} printable characters")
    return name


def _filled(template: str, row: Json, line: int) -> str:
    """Put a row's values into a task, in one pass, so that braces in a value stay as they are."""

    def value(found: re.Match[str]) -> str:
        if found["escaped"]:
            return found[0][1:-1]
        key = _key_of(found["field"], row)
        if key is None:
            raise _BadRow(line, f"it has no `{found['field']}`", _name_a_field(list(row)))
        if row[key] is None:
            raise _BadRow(line, f"its `{key}` is null")
        return as_text(row[key])

    task = _PLACEHOLDER.sub(value, template)
    if not task.strip():
        raise _BadRow(line, "its task is empty")
    if _NOT_PASSABLE.search(task):
        raise _BadRow(line, "its task holds a NUL or half a character, which no program can take")
    return task


def _name_a_field(names: Sequence[str]) -> str:
    found = listed([f"`{name}`" for name in names], most=10) or "no field"
    return f"It has {found}. Correct it, or name the right field in the case's `task`, in braces."
