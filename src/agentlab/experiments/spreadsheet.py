"""Attempts from another harness's CSV file, however a spreadsheet saved it."""

import codecs
import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agentlab.contracts.errors import BadInput
from agentlab.experiments.results import Attempt

MAX_BYTES = 32 << 20
MAX_ROWS = 200_000
MAX_AGENTS = 50

_REQUIRED = ("case", "agent", "passed")
_VERSIONS = ("case_version", "evaluator")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines

_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "pass", "passed"), True),
    **dict.fromkeys(("false", "f", "no", "n", "fail", "failed"), False),
}
_ZERO_OR_ONE = re.compile(r"([01])(?:[.,]0+)?")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+ ?%?")

Row = dict[str, str]


class _Refusal(Exception):
    """What is wrong and the next step. `read_attempts` adds the file's name."""


def read_attempts(path: Path) -> tuple[list[str], list[Attempt]]:
    """The agents in order of appearance, so the baseline first, and an attempt for each row."""
    try:
        attempts = list(_attempts(_decoded(_content(path))))
    except _Refusal as refusal:
        problem, next_step = refusal.args
        raise BadInput("invalid_input", f"{path}: {problem}", next_step) from None
    return list(dict.fromkeys(attempt.agent for attempt in attempts)), attempts


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(
            "unreadable_file", f"Cannot read {path}: {error.strerror}.", "Check the path."
        ) from None
    if len(raw) > MAX_BYTES:
        raise BadInput(
            "too_large",
            f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.",
            "Keep only the columns case, agent and passed.",
        )
    return raw


def _decoded(raw: bytes) -> str:
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Excel's plain "CSV" is Windows-1252, which is almost never valid UTF-8 by accident.
    for encoding in ["utf-16"] if wide else ["utf-8", "cp1252"]:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            # Files that were joined carry a byte order mark at each seam.
            return text.replace("\ufeff", "").removesuffix("\x1a")
    raise _Refusal("this is not a text file in a known encoding.", "Save it as CSV UTF-8.")


def _attempts(text: str) -> Iterator[Attempt]:
    spellings: dict[str, dict[str, tuple[str, int]]] = {"agent": {}, "case": {}}
    versions: dict[tuple[str, str], tuple[str, int]] = {}
    repeats: Counter[tuple[str, str]] = Counter()
    for count, (line, row) in enumerate(_rows(text), start=1):
        agent, case = (_name(row, column, line, known) for column, known in spellings.items())
        passed = _passed(row["passed"], line)
        if passed is not None:
            _check_versions(row, line, versions)
        if count > MAX_ROWS or len(spellings["agent"]) > MAX_AGENTS:
            raise _Refusal(
                f"line {line} is past the limit of {MAX_ROWS:,} rows and {MAX_AGENTS} agents.",
                "Keep the agents that you want to compare.",
            )
        yield Attempt(agent=agent, case=case, repeat=repeats[agent, case], passed=passed)
        repeats[agent, case] += 1
    if not repeats:
        raise _Refusal("there are no rows under the header.", "Add a row for each run.")


def _rows(text: str) -> Iterator[tuple[int, Row]]:
    """Each row with its line number, named by the nearest header above it."""
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter = _find_header(lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header: list[str] = []
    line = start + 1
    try:
        for raw in reader:
            cells = [_tidy(cell) for cell in raw]
            if names := _as_header(cells, line):
                header = names
            elif any(cells[len(header) :]):
                raise _Refusal(
                    f"line {line} has more cells than the header.",
                    f"Put quotes round any value that holds {delimiter!r}.",
                )
            elif any(cells):
                yield line, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise _Refusal(f"line {line} is not valid CSV: {error}.", "Check its quotes.") from None


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The header's index and its delimiter. Titles and a `sep=` line come before it."""
    closest: set[str] = set()
    for index, line in enumerate(islice(lines, _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            start = line[: csv.field_size_limit()]
            cells = next(csv.reader([start], delimiter=delimiter, skipinitialspace=True))
            found = set(_REQUIRED).intersection(_column(_tidy(cell)) for cell in cells)
            if len(found) == len(_REQUIRED):
                return index, delimiter
            closest = max(closest, found, key=len)
    missing = " or ".join(f"`{name}`" for name in _REQUIRED if name not in closest)
    raise _Refusal(
        f"there is no column named {missing}.",
        "The header must name the columns case, agent and passed.",
    )


def _as_header(cells: list[str], line: int) -> list[str] | None:
    names = [_column(cell) for cell in cells]
    if not all(name in names for name in _REQUIRED):
        return None
    for name in (*_REQUIRED, *_VERSIONS):
        if names.count(name) > 1:
            raise _Refusal(f"line {line} names the column `{name}` twice.", "Keep one of them.")
    return names


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.replace("\u200b", "").split()))


def _column(cell: str) -> str:
    return cell.casefold().replace(" ", "_").replace("-", "_").replace("caseversion", _VERSIONS[0])


def _name(row: Row, column: str, line: int, known: dict[str, tuple[str, int]]) -> str:
    name = row[column]
    if not name:
        raise _Refusal(f"line {line} has no {column}.", "Fill it in, or remove the line.")
    first, first_line = known.setdefault(name.casefold(), (name, line))
    if first != name:
        raise _Refusal(
            f"the {column} {_quoted(name)} on line {line} differs only in letter case from "
            f"{_quoted(first)} on line {first_line}.",
            f"Spell them alike if they are one {column}, or else rename one.",
        )
    return name


def _passed(cell: str, line: int) -> bool | None:
    if not cell:
        return None
    if number := _ZERO_OR_ONE.fullmatch(cell):
        return number[1] == "1"
    if cell.casefold() in _WORDS:
        return _WORDS[cell.casefold()]
    if _NUMBER.fullmatch(cell[:40]):
        raise _Refusal(
            f"line {line} has the score {_quoted(cell)} under `passed`.",
            "Decide what counts as a pass, and write 1 or 0 for each run.",
        )
    raise _Refusal(
        f"line {line} has {_quoted(cell)} under `passed`.",
        "Write true or false, 1 or 0, yes or no, or pass or fail. Leave an unjudged run blank.",
    )


def _check_versions(row: Row, line: int, known: dict[tuple[str, str], tuple[str, int]]) -> None:
    for column in _VERSIONS:
        version = row.get(column, "")
        first, first_line = known.setdefault((row["case"], column), (version, line))
        if first != version:
            raise _Refusal(
                f"the case {_quoted(row['case'])} has {column} {_quoted(first)} on line "
                f"{first_line} and {_quoted(version)} on line {line}, which cannot be compared.",
                "Run every agent on the same version.",
            )


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 80 else f"{cell[:79]}…")
