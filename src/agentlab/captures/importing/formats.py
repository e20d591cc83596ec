"""Tell from its content whether a file is JSON, CSV or lines, and read its records."""

import csv
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import islice

from agentlab.captures.importing import entries as limits
from agentlab.captures.importing import fields
from agentlab.captures.importing.entries import (
    MAX_HELD_CHARACTERS,
    MAX_RECORD_BYTES,
    Entry,
    Found,
    Unreadable,
    utf8_size,
)
from agentlab.captures.importing.fields import decode
from agentlab.captures.importing.files import Text, cleaned
from agentlab.captures.importing.joining import joined
from agentlab.captures.importing.json_records import records_in
from agentlab.captures.importing.lines import LineReader
from agentlab.captures.importing.times import TimeParser, find_zone

_TITLE_LINES = 6
_COLUMN = re.compile(r"[^\d{\[=][^={\[\"]{0,80}|")
_ZONE_NOTE = re.compile(r"(?<!^[cs][cs]) *\(.*\)$| \[(?:UTC|Local Time)\]$")
_CLOCK = re.compile(r"\d:\d\d:\d\d")
_SERIAL_DATE = re.compile(r"([3-6][0-9]{4})(?:[.,]([0-9]+))?")
"""A date from 1982 to 2091, as days since `_DAY_ZERO`."""
_DAY_FRACTION = re.compile(r"0(?:[.,]([0-9]+))?")
_DAY_ZERO = datetime(1899, 12, 30)


@dataclass(frozen=True)
class Header:
    """The header row of a CSV file."""

    line: int
    separator: str
    names: list[str]
    zone: tzinfo | None
    """The time zone in a time column's name, as in `Time (UTC+8)`."""


def header_in(sample: str) -> Header | None:
    for number, line in enumerate(sample.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        if _CLOCK.search(line[:30]):
            break
        for separator in ",;\t|":
            titles = [name.strip() for name in next(csv.reader([line], delimiter=separator), [])]
            names = [_ZONE_NOTE.sub("", name) if len(name) < 100 else name for name in titles]
            keys = set(map(fields.key_of, names))
            said = keys & {*fields.MESSAGE, *fields.LEVEL, *fields.SERVICE, "source", "document"}
            if said and keys & set(fields.TIME) and all(map(_COLUMN.fullmatch, names)):
                notes = (
                    title.removeprefix(name).strip(" ()[]")
                    for title, name in zip(titles, names, strict=True)
                    if title != name and fields.key_of(name) in fields.TIME
                )
                zone = next(filter(None, map(find_zone, notes)), None)
                return Header(number, separator, names, zone)
    return None


def rows(
    lines: Iterator[str], header: Header, reader: LineReader, time_parser: TimeParser
) -> Iterator[Entry]:
    for title in list(islice(lines, header.line + 1))[:-1]:
        if title.strip(f' \t"{header.separator}'):
            time_parser.warn(f"This title above the header is not a record: {title}")
    keys = [fields.key_of(name) for name in header.names]
    said = next((keys.index(key) for key in fields.MESSAGE if key in keys), None)
    if header.zone:
        time_parser.use_zone(header.zone)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_HELD_CHARACTERS))
    table = csv.reader(map(_ended, lines), delimiter=header.separator)
    try:
        for cells in table:
            if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header.names:
                yield _entry(cells, header, said, reader, time_parser)
    except csv.Error:
        raise _open_quote() from None


def _ended(line: str) -> str:
    """End a line, closing any quote that was cut off so that it does not swallow later rows."""
    cut_in_quotes = len(line) >= MAX_HELD_CHARACTERS and line.count('"') % 2
    return f'{line}"\n' if cut_in_quotes else f"{line}\n"


def _open_quote() -> Unreadable:
    return Unreadable(
        "too_large", "has a quote that never closes, with over 1 MB after it", "Close that quote."
    )


def _entry(
    cells: list[str], header: Header, said: int | None, reader: LineReader, time_parser: TimeParser
) -> Entry:
    last = len(header.names) - 1
    if len(cells) <= last and "\n" in cells[-1]:
        if len(cells[-1]) > MAX_RECORD_BYTES:
            raise _open_quote()
        time_parser.warn("A quote seems never to close, so the rows after it are in its record.")
    if len(cells) > last:
        cells[last:] = [header.separator.join(cells[last:]).rstrip(header.separator)]
    named = dict(zip(header.names, cells, strict=False))
    outer = fields.entry_of("csv", named, "", time_parser)
    if labels := fields.json_object(named.get("labels", "")):
        labelled = fields.entry_of("csv", labels, "", time_parser)
        outer.service, outer.level = (
            outer.service or labelled.service,
            outer.level or labelled.level,
        )
    if said is None or said >= len(cells):
        outer.timestamp = outer.timestamp or _serial_time(named, time_parser)
        outer.message = fields.with_pairs("", zip(header.names, cells, strict=False))
        return outer
    outer.message = cells[said]
    entry = reader.within(outer)
    entry.timestamp = entry.timestamp or _serial_time(named, time_parser)
    # Splunk's other columns are only what it made of the raw line.
    if header.names[said] != "_raw":
        others = [
            (name, cell)
            for at, (name, cell) in enumerate(zip(header.names, cells, strict=False))
            if at != said and cell.strip() not in ("-", entry.service, entry.level)
            if not (entry.timestamp and fields.key_of(name) in fields.TIME)
        ]
        entry.message = fields.with_pairs(entry.message, others)
    entry.body = None
    return entry


def _serial_time(named: dict[str, str], time_parser: TimeParser) -> str | None:
    """Read the time of a row whose dates a spreadsheet saved as numbers of days."""
    cells = {fields.key_of(name): cell.strip() for name, cell in named.items()}
    serials = ((key, _SERIAL_DATE.fullmatch(cells[key])) for key in fields.TIME if key in cells)
    key, serial = next(((key, found) for key, found in serials if found), ("", None))
    # A whole number under `date` has no time of day, and under `time` it may be a duration.
    time_of_day = cells.get("time", "") if key == "date" else ""
    if not serial or not (serial[2] or time_of_day or key not in ("date", "time", "t")):
        return None
    day, digits = _DAY_ZERO + timedelta(days=int(serial[1])), serial[2]
    if not digits and (fraction := _DAY_FRACTION.fullmatch(time_of_day)):
        digits = fraction[1] or "0"
    if not digits and time_of_day:
        written = f"{day.date()} {time_of_day}"
    else:
        # Nine decimals of a day are needed to tell milliseconds apart.
        seconds = round(float(f"0.{digits or 0}") * 86_400, 3 if len(digits or "") > 8 else 0)
        moment = day + timedelta(seconds=seconds)
        written = moment.isoformat(timespec="milliseconds").removesuffix(".000")
    time_parser.warn("Numbers in the time column were read as a spreadsheet's days since 1900.")
    return time_parser.value(written)


_SAMPLE = 1 << 16
_OTHER_KEYS = r'(?:"[^"\n]*"\s*:\s*"[^"\n]*"\s*,\s*)*'
_HAR = (
    rf'\{{\s*{_OTHER_KEYS}"log"\s*:\s*\{{\s*{_OTHER_KEYS}"(?:creator|entries|pages|browser|_\w+)"'
)
_OTLP = r'"resource_?[lL]ogs"'
# How the answers of CloudWatch, Elasticsearch and Loki begin when they are on one line.
_ANSWER = (
    r'\{\s*"(?:(?:events|logEvents)": ?\[\{"(?:timestamp|logStreamName)"'
    r'|took": ?\d+, ?"timed_out"|status": ?"success", ?"data": ?\{"resultType")'
)
_DOCUMENT = re.compile(
    rf'\A\s*(?:\{{[ \t]*\n\s*"|\[\s*[{{\[]\s*["\[{{]|{_ANSWER})'
    rf"|^[ \t]*(?:{_HAR}|\{{\s*{_OTLP})",
    re.MULTILINE,
)
_NOT_LINES = re.compile(rf"{_HAR}|\{{[ \t]*\n\s*{_OTLP}")
_SPACE = re.compile(r"\s*")


def records_of(text: Text, time_parser: TimeParser) -> Iterator[Found]:
    sample = "".join(text.around(_SAMPLE))[:_SAMPLE]
    reader = LineReader(time_parser, cleaned(sample))
    if document := _DOCUMENT.search(sample):
        return joined(_documents(text, document.start(), reader, time_parser))
    if header := header_in(sample):
        return rows(text.lines(), header, reader, time_parser)
    return joined(reader.read(text.lines()))


def _documents(
    text: Text, start: int, reader: LineReader, time_parser: TimeParser
) -> Iterator[Found]:
    """Read consecutive JSON values, and read what comes before or after them as lines."""
    held = _extended("", text, start + 1)
    yield from reader.read(map(cleaned, held[:start].split("\n")))
    text.line, first = held.count("\n", 0, start), True
    while True:
        at = space.end() if (space := _SPACE.match(held, start)) else start
        try:
            value, end = decode(held, at)
        except ValueError as error:
            cut = isinstance(error, json.JSONDecodeError) and (
                "Unterminated" in error.msg or held.find("\n", error.pos) < 0
            )
            held, at, start = held[start:], at - start, 0
            if cut and len(more := _extended(held, text, 16 * len(held) + 1)) > len(held):
                held = more
                continue
            if _NOT_LINES.match(held, at) or (
                first and re.match(rf"\s*\{{\s*{_OTLP}.*\s*\Z", held)
            ):
                raise _broken(text, error) from None
            break
        if end - at > limits.MAX_DOCUMENT_BYTES:
            raise _too_large()
        yield from records_in(value, time_parser)
        text.line += held.count("\n", start, end)
        start, first = end, False
    text.put_back(held)
    yield from reader.read(text.lines())


def _extended(held: str, text: Text, wanted: int) -> str:
    pieces, size = [held], utf8_size(held)
    if size > limits.MAX_DOCUMENT_BYTES:
        raise _too_large()
    while size < min(wanted, limits.MAX_DOCUMENT_BYTES + 1) and (piece := text.take()):
        pieces.append(piece)
        size += utf8_size(piece)
    return "".join(pieces)


def _broken(text: Text, error: ValueError) -> Unreadable:
    text.line = getattr(error, "lineno", 0)
    return Unreadable(
        "invalid_json", "is a HAR or OTLP document whose JSON is broken", "Export it again."
    )


def _too_large() -> Unreadable:
    return Unreadable(
        "too_large", "has a JSON document over the limit of 200 MB", "Export a shorter period."
    )
