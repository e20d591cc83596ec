"""Logs in the W3C extended format, as IIS, CloudFront and proxies write them."""

import re

from agentlab.captures.importing.access import path_of
from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Entry, Exchange, Found
from agentlab.captures.importing.fields import PRIVATE, entry_of, with_pairs
from agentlab.contracts.redaction import REDACTED

_FIELDS = re.compile(r"^#Fields:[ \t]*([^\s,]+[ \t].*)", re.IGNORECASE | re.MULTILINE)
_DIRECTIVE = re.compile(r"#(Version|Software|Date|Start-Date|End-Date):(.*)", re.IGNORECASE)
_CELL = re.compile(r'"((?:[^"]|"")*+)"(?!\S)|\'([^\']*+)\'(?!\S)|(\S+)')
_ASSIGNED = re.compile(r"(?<==)[^\s;&]+")
_STATUS = re.compile(r"[1-9][0-9]{2}")
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")


class ExtendedLog:
    """Reads each row by the last `#Fields` directive, which a server repeats when it restarts."""

    def __init__(self, clock: Clock, sample: str) -> None:
        self._clock = clock
        self._announced = bool(_FIELDS.search(sample))
        self._date = ""
        self.names: list[str] = []

    def read_directive(self, line: str) -> bool:
        """False if the line is not a directive."""
        if listed := _FIELDS.match(line):
            self.names, self._announced = listed[1].split(), True
            return True
        other = _DIRECTIVE.match(line) if self._announced else None
        if other and other[1].lower() == "date":
            self._date = other[2].strip().partition(" ")[0]
        return bool(other)

    def record(self, line: str) -> Found | None:
        """None for a line that does not have one cell for each field."""
        cells = line.rstrip().split("\t")
        if len(cells) != len(self.names):
            cells = ["".join(spellings) for spellings in _CELL.findall(line)]
        if len(cells) != len(self.names):
            return None
        pairs = [(name, cell) for name, cell in zip(self.names, cells, strict=True) if cell != "-"]
        row = {name.lower(): cell for name, cell in pairs}
        # The format prescribes UTC.
        timestamp = self._clock.value(f"{row.get('date', self._date)} {row.get('time')} UTC")
        target = row.get("cs-uri-stem") or row.get("cs-uri-path") or row.get("cs-uri")
        if not (timestamp and target and _STATUS.fullmatch(row.get("sc-status", ""))):
            entry = entry_of("w3c", row, with_pairs("", pairs), self._clock.unheeded)
            entry.timestamp = timestamp or self._clock.value(row.get("datetime"))
            return entry
        if (query := row.get("cs-uri-query")) and "?" not in target:
            target += f"?{query.removeprefix('?')}"
        size = row.get("sc-content-len", "")
        return Exchange(
            "w3c",
            timestamp,
            row.get("cs-method", "-"),
            path_of(target),
            authenticated=("cs-username" in row or "cs(authorization)" in row) or None,
            elapsed_ms=_milliseconds(row.get("time-taken", "")),
            status=int(row["sc-status"]),
            body_bytes=int(size) if size.isdecimal() and len(size) < 16 else None,
            timed_at_end=True,
        )

    def without_cookies(self, entry: Entry) -> Entry:
        """In a line that does not fit the fields, any `name=value` may be part of a cookie."""
        if any(map(PRIVATE.fullmatch, self.names)):
            entry.message = _ASSIGNED.sub(REDACTED, entry.message)
        return entry


def _milliseconds(taken: str) -> float | None:
    """The format prescribes seconds with a fraction, and IIS writes whole milliseconds."""
    if not (number := _NUMBER.fullmatch(taken)):
        return None
    return round(float(taken) * (1000 if number[1] else 1), 3)
