"""Read a file's lines as records. Each is recognised on its own, so formats may be mixed."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from agentlab.captures.importing.access_logs import ExtendedLog, exchange_in
from agentlab.captures.importing.entries import MAX_HELD_CHARACTERS, Entry, Found
from agentlab.captures.importing.fields import entry_of, first_text, json_object, logfmt
from agentlab.captures.importing.files import cleaned
from agentlab.captures.importing.json_records import records_in
from agentlab.captures.importing.times import TimeParser
from agentlab.core.captures import LEVEL_NAMES, Level, level_in, level_named, level_numbered

_PRIORITY = re.compile(r"<([0-9]{1,3})>(1 )?")
_SYSLOG = re.compile(
    r" (?:([\w.:-]+) )?([A-Za-z(/][\w./()@-]*(?:(?: [A-Z]\w+){1,3}(?=\[\d))?)"
    r"(?:\[\d+\](?: \([^)]{1,200}\))?)?:(?: |$)"
)
_SYSLOG_5424 = re.compile(r" \S+ (\S+) \S+ \S+ (?:-|(?:\[[^\]]*\])+) ?")
_YEARLESS = re.compile(r"[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d(?![\d.]* (?:[A-Z]+ )?\d{4})")
# What may come before a time: a level, a process, a client, or something in brackets.
_BEFORE = re.compile(
    r"\[[^\]\d]{1,40}\][ \t]*|[\[(\"]|[A-Z], \[|\d+:[CMSX] |[A-Za-z]+(?=\[)"
    r"|[\w.-]{1,60} +[-|] (?=\d)|- (?=1\d{9} )|(?:https?|grpcs|wss?|tls \d\.\d) (?=\d{4}-)"
    r"|(?![A-Za-z]+:? )\S{1,100} (?=\d{4}-\d\d-\d\d[T ])"
    r"|(?P<word>[A-Za-z]+)(?::?[ \t|-]+|:)"
)
# Web servers and proxies put theirs in brackets, after the client and more.
_BRACKETED = re.compile(
    r"\S.{0,160}? \[(?=\d\d/[A-Z][a-z]{2}/\d{4}[: ]|[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:)"
)
_THREAD = re.compile(r"\[[\w .:/-]{1,40}\] +")
# The commonest shape by far, for which nothing else needs trying.
_LEVEL_NEXT = re.compile(r" [ |-]*\[?(INFO|DEBUG|WARN|WARNING|ERROR)[] :]")
_REDIS = re.compile(r"\d+:[CMSX] ")
_MARKS: dict[str, Level] = {" . ": "debug", " - ": "debug", " * ": "info", " # ": "warn"}


def times_are_yearless(sample: str) -> bool:
    """Return whether a bare `Dec 14 06:41:08` is a time in this file, and not stray text."""
    starts = sum(1 for line in sample.splitlines() if line[:1].strip())
    return len(_YEARLESS.findall(sample)) * 5 >= starts


def plain_entry(line: str, time_parser: TimeParser, yearless: bool) -> Entry:
    if not yearless and line[0] > "9" and _is_stray(line):
        return Entry("plain", line, body=line)
    start, found = 0, time_parser.at(line)
    priority = None if found else _PRIORITY.match(line)
    if not found:
        if "=" in line[:80] and (pairs := logfmt(line)):
            entry = entry_of("logfmt", pairs, line, time_parser)
            if entry.timestamp or entry.level or "msg" in pairs:
                entry.body, entry.dated = line, True
                return entry
        start, found = _later_time(line, priority.end() if priority else 0, time_parser)
    if not found:
        return Entry("plain", line, None, level_in(line), body=line)
    timestamp, end = found
    if not start and line[0] <= "9" and (usual := _LEVEL_NEXT.match(line, end)):
        level = LEVEL_NAMES[usual[1].lower()]
        return Entry("plain", line, timestamp, level, None, None, line[end + 1 :], True)
    entry = Entry("plain", line, timestamp, dated=True)
    if priority and priority[2] and (header := _SYSLOG_5424.match(line, end)):
        entry.format, entry.service, end = "syslog", header[1].strip("-") or None, header.end()
    elif (header := _SYSLOG.match(line, end)) and _is_syslog(header, line, start):
        entry.format, entry.service, end = "syslog", header[2].rpartition("/")[2], header.end()
    elif line[end : end + 1] in ("]", ")", '"', ":"):
        end += 1
    entry.body = body = line[end + (entry.format == "plain" and line[end : end + 1] == " ") :]
    if priority:
        entry.level = level_numbered(int(priority[1]) % 8)
    elif start and _REDIS.match(line):
        entry.level = _MARKS.get(line[end : end + 3])
    else:
        entry.level = (level_in(line) if start or line[0] > "9" else None) or level_in(body)
    return entry


def _is_stray(line: str) -> bool:
    """Return whether a line starts with a yearless time that no syslog header or level follows."""
    time = _YEARLESS.match(line)
    rest = line[time.end() :].lstrip(".0123456789") if time else ""
    return bool(time and not _SYSLOG.match(rest) and not level_in(rest))


def _later_time(
    line: str, start: int, time_parser: TimeParser
) -> tuple[int, tuple[str, int] | None]:
    for _ in range(4):
        if start and (found := time_parser.at(line, start)):
            return start, found
        before = _BEFORE.match(line, start)
        if not before or (before["word"] and not level_named(before["word"])):
            break
        thread = (
            before[0] == "[" and not time_parser.at(line, start + 1) and _THREAD.match(line, start)
        )
        start = (thread or before).end()
    if (before := _BRACKETED.match(line)) and (found := time_parser.at(line, before.end())):
        return before.end(), found
    return 0, None


def _is_syslog(header: re.Match[str], line: str, start: int) -> bool:
    """Return whether two words and a colon are a syslog header, and not prose or a logger."""
    host, tag = header.groups()
    if not host or level_named(host) or level_named(tag):
        return False
    if line[start].isalpha():
        return not line[start + 1].isdigit()
    offset = line[start + 10 : start + 11] == "T" and line[header.start() - 1].isdigit()
    zoned = offset and any(sign in line[start + 19 : header.start()] for sign in "+-")
    return start > 0 if line[0] == "<" else zoned and ("[" in header[0] or tag.islower())


_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
_ZONE = r"(?:Z|[+-]\d\d:\d\d)"
_WRAPPER = re.compile(
    rf"(?P<cri>{_TIME}(?:\.\d+)?{_ZONE}) (?P<stream>stdout|stderr) (?P<tag>[PF])(?::\S*)?(?: |$)"
    rf"|(?P<kubectl>{_TIME}\.\d{{7,9}}{_ZONE})(?: |$)"
    r"|(?:(?P<compose>[A-Za-z][\w.@-]*) +\||\[pod/[^/\s]+/(?P<container>[^\]\s]+)\])(?: |$)"
    rf"(?:(?P<time>{_TIME}\.\d{{7,9}}{_ZONE})(?: |$))?"
)
_REPLICA = re.compile(r"[-_]\d+$|\.\d+\.\w+@")
_STREAMS = ("stdout", "stderr")
_DOCKER_KEYS = {"log", "stream", "time", "attrs"}


def _is_replica(name: str | None) -> bool:
    return bool(name and _REPLICA.search(name))


class LineReader:
    """Reads lines as records. `sample` is the file's start, which settles what one line cannot."""

    def __init__(self, time_parser: TimeParser, sample: str) -> None:
        self._time_parser = time_parser
        self._yearless = times_are_yearless(sample)
        starts = [_WRAPPER.match(line) for line in sample.splitlines() if line.strip()]
        self._composed = 2 * sum(1 for each in starts if each and each["compose"]) > len(starts)
        self._partial: dict[str | None, Entry] = {}
        self._extended = ExtendedLog(time_parser, sample)

    def read(self, lines: Iterable[str]) -> Iterator[Found]:
        time_parser, extended = self._time_parser, self._extended
        for line in lines:
            if not (start := line.lstrip()):
                yield Entry("plain", "", body="")
            elif start[0] == "#" and extended.read_directive(start):
                continue
            elif (wrapper := _WRAPPER.match(line)) and (outer := self._unwrapped(wrapper)):
                yield from self._completed(outer, wrapper["tag"] != "P")
            elif start[0] == "{" and (fields := json_object(start)):
                yield from self._of_object(fields, line)
            elif ' "' in line and (seen := exchange_in(line, time_parser)):
                yield seen
            elif extended.names:
                yield extended.record(line) or extended.without_cookies(
                    plain_entry(line, time_parser, self._yearless)
                )
            else:
                yield plain_entry(line, time_parser, self._yearless)
        unfinished, self._partial = self._partial, {}
        yield from map(self.within, unfinished.values())

    def within(self, outer: Entry) -> Entry:
        """Read the line inside a wrapper. The wrapper's time and service win, where it has them."""
        line = outer.message = cleaned(outer.message).rstrip("\r\n")
        if not line.strip():
            outer.body = ""
            return outer
        fields = json_object(line) if line[0] == "{" else None
        # A time that the wrapper overrules is no cause for a warning or a refusal.
        time_parser = self._time_parser.silent if outer.timestamp else self._time_parser
        inside = list(records_in(fields, time_parser, line)) if fields else []
        if len(inside) == 1 and isinstance(inside[0], Entry):
            inner = inside[0]
        else:
            inner = plain_entry(line, time_parser, self._yearless)
        inner.format, inner.stream = outer.format, outer.stream
        inner.timestamp = outer.timestamp or inner.timestamp
        inner.service, inner.level = outer.service or inner.service, outer.level or inner.level
        return inner

    def _unwrapped(self, wrapper: re.Match[str]) -> Entry | None:
        name, rest = wrapper["compose"], wrapper.string[wrapper.end() :]
        if name and (level_named(name) or not (self._composed or _is_replica(name))):
            return None
        written = wrapper["cri"] or wrapper["kubectl"] or wrapper["time"]
        timestamp = self._time_parser.value(written)
        if written and not timestamp:
            return None
        if wrapper["kubectl"] and (inner := _WRAPPER.match(rest)) and _is_replica(inner["compose"]):
            name, rest = inner["compose"], rest[inner.end() :]
        kind = "docker-compose" if name else "cri" if wrapper["cri"] else "kubectl"
        return Entry(kind, rest, timestamp, None, name or wrapper["container"], wrapper["stream"])

    def _of_object(self, fields: dict[str, Any], line: str) -> Iterator[Found]:
        said, stream = fields.get("log"), first_text(fields, ["stream"])
        if isinstance(said, str) and stream in _STREAMS and set(fields) <= _DOCKER_KEYS:
            outer = Entry(
                "docker-json", said, self._time_parser.value(fields.get("time")), stream=stream
            )
            return self._completed(outer, said.endswith("\n"))
        return records_in(fields, self._time_parser, line)

    def _completed(self, piece: Entry, ends_line: bool) -> Iterator[Entry]:
        """Join the pieces of a line that a runtime cut. The other stream may come between them."""
        begun = self._partial.pop(piece.stream, None)
        if begun and len(begun.message) < MAX_HELD_CHARACTERS:
            begun.message += piece.message
        if ends_line:
            yield self.within(begun or piece)
        else:
            self._partial[piece.stream] = begun or piece
