"""Read the access logs of web servers, load balancers and IIS as requests.

Servers mostly log a request when it is over, so none has an `endedAt` except Envoy's.
"""

import re

from agentlab.captures.importing.entries import Entry, Exchange, Found
from agentlab.captures.importing.fields import entry_of, with_pairs
from agentlab.captures.importing.times import TimeParser
from agentlab.core.redaction import HEADER_FIELD, REDACTED

_LINE = re.compile(
    r"(?:[^\s\[]++ |(?<=- )\[[\da-f.:, ]++\] ){0,6}?"
    r"(?P<user>[^\s\[]++) \[(?P<time>[^\]]{16,40})\] +"
    r'"(?P<request>(?:[^"\\]|\\.)*+|[A-Z]+ \S+ HTTP/[\d.]+)" '
    r"(?P<status>[1-9][0-9]{2})(?: (?P<size>[0-9]{1,15}|-)(?!\S)|\s*$)"
)
# Amazon's application and classic load balancers. Only the first begins with the protocol.
_BALANCER = re.compile(
    r"(?:[a-z][a-z0-9]{1,5} )?(?P<time>\d{4}-\d\d-\d\dT\S{8,24}) \S++ \S++ \S++ "
    r"(?P<took>(?:(?:-1|[0-9]{1,6}(?:\.[0-9]{1,9})?) ){3})(?P<status>[0-9]{1,3}|-) \S++ \S++ \S++ "
    r'"(?P<request>(?:[^"\\]|\\.)*+)"'
)
_ENVOY = re.compile(
    r'\[(?P<time>\d{4}-\d\d-\d\dT[^\]]{8,24})\] "(?P<request>[A-Z]+ \S+ HTTP/[\d.]+)" '
    r'(?P<status>[1-9][0-9]{2}) \S+ (?:\S+ \S+ "[^"]*" )?\d+ (?P<size>[0-9]{1,15}) '
    r"(?P<took>[0-9]{1,9}) "
)
_REQUEST = re.compile(r"([A-Za-z_-]{1,20}) (.+?)(?: HTTP/[\d.]+)?")
_SECONDS = re.compile(r" (?:rt|request_time)=\"?([0-9]{1,6}\.[0-9]+)")
_ORIGIN = re.compile(r"[a-zA-Z][\w+.-]{0,20}://[^/?#]*/?")


def exchange_in(line: str, time_parser: TimeParser) -> Exchange | None:
    """Return the request that a line of an access log describes, or None for any other line."""
    if '] "' in line and (seen := _combined(line, time_parser) or _envoy(line, time_parser)):
        return seen
    return _balancer(line, time_parser)


def _combined(line: str, time_parser: TimeParser) -> Exchange | None:
    """Read a common or combined log line. One that starts with a time is an application's log."""
    match = _LINE.match(line)
    if not match or time_parser.at(line) or not (timestamp := time_parser.value(match["time"])):
        return None
    took = _SECONDS.search(line, match.end())
    return Exchange(
        "access",
        timestamp,
        *_method_and_path(match["request"]),
        authenticated=(match.start("user") > 0 and match["user"] not in ("-", '""')) or None,
        elapsed_ms=round(float(took[1]) * 1000, 3) if took else None,
        status=int(match["status"]),
        body_bytes=None if match["size"] in ("-", None) else int(match["size"]),
        timed_at_end=True,
    )


def _envoy(line: str, time_parser: TimeParser) -> Exchange | None:
    if not (match := _ENVOY.match(line)) or not (timestamp := time_parser.value(match["time"])):
        return None
    return Exchange(
        "access",
        timestamp,
        *_method_and_path(match["request"]),
        elapsed_ms=float(match["took"]),
        status=int(match["status"]),
        body_bytes=int(match["size"]),
    )


def _balancer(line: str, time_parser: TimeParser) -> Exchange | None:
    """Read a load balancer's line. A skipped step takes -1 s, and a hang-up has no status."""
    if not (match := _BALANCER.match(line)) or not (timestamp := time_parser.value(match["time"])):
        return None
    seen = Exchange("alb", timestamp, *_method_and_path(match["request"]), timed_at_end=True)
    if min(steps := list(map(float, match["took"].split()))) >= 0:
        seen.elapsed_ms = round(sum(steps) * 1000, 3)
    if match["status"] == "-" or int(match["status"]) < 100:
        return None
    seen.status = int(match["status"])
    return seen


def _method_and_path(line: str) -> tuple[str, str]:
    request = _REQUEST.fullmatch(line)
    return (request[1], path_of(request[2])) if request else ("-", path_of(line))


def path_of(target: str) -> str:
    """Return an address's path and query. Of a `data:` address, keep only the type."""
    if target.startswith("data:"):
        return target.partition(",")[0]
    origin = _ORIGIN.match(target)
    return (f"/{target[origin.end() :]}" if origin else target).partition("#")[0] or "-"


_FIELDS = re.compile(r"^#Fields:[ \t]*([^\s,]+[ \t].*)", re.IGNORECASE | re.MULTILINE)
_DIRECTIVE = re.compile(r"#(Version|Software|Date|Start-Date|End-Date):(.*)", re.IGNORECASE)
_CELL = re.compile(r'"((?:[^"]|"")*+)"(?!\S)|\'([^\']*+)\'(?!\S)|(\S+)')
_ASSIGNED = re.compile(r"(?<==)[^\s;&]+")
_STATUS = re.compile(r"[1-9][0-9]{2}")
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{1,9})?")


class ExtendedLog:
    """Reads each row by the last `#Fields` directive, which a server repeats when it restarts."""

    def __init__(self, time_parser: TimeParser, sample: str) -> None:
        self._time_parser = time_parser
        self._announced = bool(_FIELDS.search(sample))
        self._date = ""
        self.names: list[str] = []

    def read_directive(self, line: str) -> bool:
        """Apply a `#` directive. Return False if the line is not one."""
        if listed := _FIELDS.match(line):
            self.names, self._announced = listed[1].split(), True
            return True
        other = _DIRECTIVE.match(line) if self._announced else None
        if other and other[1].lower() == "date":
            self._date = other[2].strip().partition(" ")[0]
        return bool(other)

    def record(self, line: str) -> Found | None:
        """Read a row. Return None if it does not have one cell for each field."""
        cells = line.rstrip().split("\t")
        if len(cells) != len(self.names):
            cells = ["".join(spellings) for spellings in _CELL.findall(line)]
        if len(cells) != len(self.names):
            return None
        pairs = [(name, cell) for name, cell in zip(self.names, cells, strict=True) if cell != "-"]
        row = {name.lower(): cell for name, cell in pairs}
        # The format prescribes UTC.
        timestamp = self._time_parser.value(f"{row.get('date', self._date)} {row.get('time')} UTC")
        target = row.get("cs-uri-stem") or row.get("cs-uri-path") or row.get("cs-uri")
        if not (timestamp and target and _STATUS.fullmatch(row.get("sc-status", ""))):
            entry = entry_of("w3c", row, with_pairs("", pairs), self._time_parser.silent)
            entry.timestamp = timestamp or self._time_parser.value(row.get("datetime"))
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
        """Redact each `name=value` in a line that does not fit the fields: it may be a cookie."""
        if any(map(HEADER_FIELD.fullmatch, self.names)):
            entry.message = _ASSIGNED.sub(REDACTED, entry.message)
        return entry


def _milliseconds(taken: str) -> float | None:
    """Read `time-taken`, which is seconds if it has a fraction and IIS's milliseconds if not."""
    if not (number := _NUMBER.fullmatch(taken)):
        return None
    return round(float(taken) * (1000 if number[1] else 1), 3)
