"""A file's lines as records. Each is unwrapped and recognised on its own, so formats may mix."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from agentlab.captures.importing.access import exchange_in
from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Entry, Found
from agentlab.captures.importing.fields import first_text, json_object
from agentlab.captures.importing.limits import MAX_HELD_CHARACTERS
from agentlab.captures.importing.objects import records_in
from agentlab.captures.importing.plain import plain_entry, times_are_yearless
from agentlab.captures.importing.text import cleaned
from agentlab.captures.importing.w3c import ExtendedLog
from agentlab.contracts.levels import level_named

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
    """`sample` is the start of the file, which settles what one line cannot."""

    def __init__(self, clock: Clock, sample: str) -> None:
        self._clock = clock
        self._yearless = times_are_yearless(sample)
        starts = [_WRAPPER.match(line) for line in sample.splitlines() if line.strip()]
        self._composed = 2 * sum(1 for each in starts if each and each["compose"]) > len(starts)
        self._partial: dict[str | None, Entry] = {}
        self._extended = ExtendedLog(clock, sample)

    def read(self, lines: Iterable[str]) -> Iterator[Found]:
        clock, extended = self._clock, self._extended
        for line in lines:
            if not (start := line.lstrip()):
                yield Entry("plain", "", body="")
            elif start[0] == "#" and extended.read_directive(start):
                continue
            elif (wrapper := _WRAPPER.match(line)) and (outer := self._unwrapped(wrapper)):
                yield from self._completed(outer, wrapper["tag"] != "P")
            elif start[0] == "{" and (fields := json_object(start)):
                yield from self._of_object(fields, line)
            elif ' "' in line and (seen := exchange_in(line, clock)):
                yield seen
            elif extended.names:
                yield extended.record(line) or extended.without_cookies(
                    plain_entry(line, clock, self._yearless)
                )
            else:
                yield plain_entry(line, clock, self._yearless)
        unfinished, self._partial = self._partial, {}
        yield from map(self.within, unfinished.values())

    def within(self, outer: Entry) -> Entry:
        """Read what a wrapper holds. Its time and service stand, where it has them."""
        line = outer.message = cleaned(outer.message).rstrip("\r\n")
        if not line.strip():
            outer.body = ""
            return outer
        fields = json_object(line) if line[0] == "{" else None
        # A time that the wrapper overrules is no cause for a warning or a refusal.
        clock = self._clock.unheeded if outer.timestamp else self._clock
        inside = list(records_in(fields, clock, line)) if fields else []
        if len(inside) == 1 and isinstance(inside[0], Entry):
            inner = inside[0]
        else:
            inner = plain_entry(line, clock, self._yearless)
        inner.format, inner.stream = outer.format, outer.stream
        inner.timestamp = outer.timestamp or inner.timestamp
        inner.service, inner.level = outer.service or inner.service, outer.level or inner.level
        return inner

    def _unwrapped(self, wrapper: re.Match[str]) -> Entry | None:
        name, rest = wrapper["compose"], wrapper.string[wrapper.end() :]
        if name and (level_named(name) or not (self._composed or _is_replica(name))):
            return None
        written = wrapper["cri"] or wrapper["kubectl"] or wrapper["time"]
        timestamp = self._clock.value(written)
        if written and not timestamp:
            return None
        if wrapper["kubectl"] and (inner := _WRAPPER.match(rest)) and _is_replica(inner["compose"]):
            name, rest = inner["compose"], rest[inner.end() :]
        kind = "docker-compose" if name else "cri" if wrapper["cri"] else "kubectl"
        return Entry(kind, rest, timestamp, None, name or wrapper["container"], wrapper["stream"])

    def _of_object(self, fields: dict[str, Any], line: str) -> Iterator[Found]:
        said, stream = fields.get("log"), first_text(fields, ["stream"])
        if isinstance(said, str) and stream in _STREAMS and set(fields) <= _DOCKER_KEYS:
            outer = Entry("docker-json", said, self._clock.value(fields.get("time")), stream=stream)
            return self._completed(outer, said.endswith("\n"))
        return records_in(fields, self._clock, line)

    def _completed(self, piece: Entry, ends_line: bool) -> Iterator[Entry]:
        """A runtime cuts a long line into pieces, between which the other stream may speak."""
        begun = self._partial.pop(piece.stream, None)
        if begun and len(begun.message) < MAX_HELD_CHARACTERS:
            begun.message += piece.message
        if ends_line:
            yield self.within(begun or piece)
        else:
            self._partial[piece.stream] = begun or piece
