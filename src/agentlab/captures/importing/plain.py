"""What an application wrote on one line: its time, its level and, in syslog, its name."""

import re

from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Entry
from agentlab.captures.importing.fields import entry_of, logfmt
from agentlab.contracts.levels import LEVEL_NAMES, Level, level_in, level_named, level_numbered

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
    """Whether a bare `Dec 14 06:41:08` is how this file tells the time, or stray text."""
    starts = sum(1 for line in sample.splitlines() if line[:1].strip())
    return len(_YEARLESS.findall(sample)) * 5 >= starts


def plain_entry(line: str, clock: Clock, yearless: bool) -> Entry:
    if not yearless and line[0] > "9" and _is_stray(line):
        return Entry("plain", line, body=line)
    start, found = 0, clock.at(line)
    priority = None if found else _PRIORITY.match(line)
    if not found:
        if "=" in line[:80] and (pairs := logfmt(line)):
            entry = entry_of("logfmt", pairs, line, clock)
            if entry.timestamp or entry.level or "msg" in pairs:
                entry.body, entry.dated = line, True
                return entry
        start, found = _later_time(line, priority.end() if priority else 0, clock)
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
    """A yearless time with no syslog header or level after it."""
    time = _YEARLESS.match(line)
    rest = line[time.end() :].lstrip(".0123456789") if time else ""
    return bool(time and not _SYSLOG.match(rest) and not level_in(rest))


def _later_time(line: str, start: int, clock: Clock) -> tuple[int, tuple[str, int] | None]:
    for _ in range(4):
        if start and (found := clock.at(line, start)):
            return start, found
        before = _BEFORE.match(line, start)
        if not before or (before["word"] and not level_named(before["word"])):
            break
        thread = before[0] == "[" and not clock.at(line, start + 1) and _THREAD.match(line, start)
        start = (thread or before).end()
    if (before := _BRACKETED.match(line)) and (found := clock.at(line, before.end())):
        return before.end(), found
    return 0, None


def _is_syslog(header: re.Match[str], line: str, start: int) -> bool:
    """After an ISO time, two words and a colon may as well be prose, or a level and a logger."""
    host, tag = header.groups()
    if not host or level_named(host) or level_named(tag):
        return False
    if line[start].isalpha():
        return not line[start + 1].isdigit()
    offset = line[start + 10 : start + 11] == "T" and line[header.start() - 1].isdigit()
    zoned = offset and any(sign in line[start + 19 : header.start()] for sign in "+-")
    return start > 0 if line[0] == "<" else zoned and ("[" in header[0] or tag.islower())
