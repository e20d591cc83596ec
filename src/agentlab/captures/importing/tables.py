"""CSV as log tools export it, found by its header."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from agentlab.captures.importing import fields
from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Entry
from agentlab.captures.importing.limits import MAX_RECORD_BYTES, record_too_large
from agentlab.captures.importing.lines import LineReader

_TITLE_LINES = 6
_COLUMN = re.compile(r"[^\d{\[=][^={\[\"]{0,80}|")
_ZONE_NOTE = re.compile(r" *\(.*\)$| \[(?:UTC|Local Time)\]$")
_CLOCK = re.compile(r"\d:\d\d:\d\d")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]


def header_in(sample: str) -> Header | None:
    for number, line in enumerate(sample.split("\n", _TITLE_LINES)[:_TITLE_LINES]):
        if _CLOCK.search(line[:30]):
            break
        for separator in ",;\t|":
            names = [name.strip() for name in next(csv.reader([line], delimiter=separator), [])]
            names = [_ZONE_NOTE.sub("", name) if len(name) < 100 else name for name in names]
            keys = set(map(fields.key_of, names))
            said = keys & {*fields.MESSAGE, *fields.LEVEL, *fields.SERVICE, "source", "document"}
            if said and keys & set(fields.TIME) and all(map(_COLUMN.fullmatch, names)):
                return Header(number, separator, names)
    return None


def rows(lines: Iterator[str], header: Header, reader: LineReader, clock: Clock) -> Iterator[Entry]:
    for title in list(islice(lines, header.line + 1))[:-1]:
        if title.strip(f' \t"{header.separator}'):
            clock.warn(f"This title above the header is not a record: {title}")
    keys = [fields.key_of(name) for name in header.names]
    said = next((keys.index(key) for key in fields.MESSAGE if key in keys), None)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    table = csv.reader((f"{line}\n" for line in lines), delimiter=header.separator)
    try:
        for cells in table:
            if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header.names:
                yield _entry(cells, header, said, reader, clock)
    except csv.Error:
        raise record_too_large() from None


def _entry(
    cells: list[str], header: Header, said: int | None, reader: LineReader, clock: Clock
) -> Entry:
    last = len(header.names) - 1
    if len(cells) <= last and "\n" in cells[-1]:
        clock.warn("A quote seems never to close, so the rows after it are in its record.")
    if len(cells) > last:
        cells[last:] = [header.separator.join(cells[last:]).rstrip(header.separator)]
    named = dict(zip(header.names, cells, strict=False))
    outer = fields.entry_of("csv", named, "", clock)
    if labels := fields.json_object(named.get("labels", "")):
        labelled = fields.entry_of("csv", labels, "", clock)
        outer.service, outer.level = (
            outer.service or labelled.service,
            outer.level or labelled.level,
        )
    if said is None or said >= len(cells):
        outer.message = fields.with_pairs("", zip(header.names, cells, strict=False))
        return outer
    outer.message = cells[said]
    entry = reader.within(outer)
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
