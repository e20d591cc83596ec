"""One JSON value as records: a HAR, OTLP logs, a journal entry, or an application's own fields."""

import re
from collections.abc import Iterator
from typing import Any

from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Entry, Found
from agentlab.captures.importing.fields import PRIVATE, entry_of, first_text, spelt
from agentlab.captures.importing.har import har_entries
from agentlab.captures.importing.otlp import otlp_entries
from agentlab.captures.importing.text import cleaned
from agentlab.contracts.levels import level_numbered
from agentlab.contracts.redaction import REDACTED

_JOURNAL_NAMES = ("CONTAINER_NAME", "SYSLOG_IDENTIFIER", "_SYSTEMD_UNIT", "_COMM")
_RESPELT = re.compile(r'\\u|(?:eaders|ookies|EADERS)"|eaders?[._]')


def records_in(value: Any, clock: Clock, line: str | None = None) -> Iterator[Found]:
    """`line` is the value as it was written, if it had a line of its own."""
    match value:
        case {"log": {"entries": list(entries)}}:
            yield from har_entries(entries, clock)
        case {"resourceLogs": list()} | {"resource_logs": list()}:
            yield from otlp_entries(value, clock)
        case {"__REALTIME_TIMESTAMP": _}:
            yield _journal_entry(value, clock)
        case {"data": {"resultType": "streams", "result": list(streams)}} if line is None:
            for stream in streams:
                yield from _loki_entries(stream, clock)
        case (
            list(items)
            | {"events": list(items)}
            | {"logEvents": list(items)}
            | {"hits": {"hits": list(items)}}
        ) if line is None:
            for item in items:
                yield from records_in(item, clock)
        case {"result": {"_raw": _} as fields} | {"_source": dict(fields)} | dict(fields):
            if line is None or _RESPELT.search(line):
                line = spelt(_fit_to_keep(value))
                if REDACTED in line:
                    clock.warn("Headers and cookies in JSON records were dropped.")
            yield entry_of("json", fields, line, clock)
        case _:
            yield Entry("json", spelt(_fit_to_keep(value)))


def _loki_entries(stream: Any, clock: Clock) -> Iterator[Found]:
    match stream:
        case {"stream": dict(labels), "values": list(values)}:
            for value in values:
                match value:
                    case [at, str(said), *_]:
                        fields = {**labels, "tsNs": at, "line": said}
                        yield entry_of("json", fields, cleaned(said), clock)
                    case _:
                        yield from records_in(value, clock)
        case _:
            yield from records_in(stream, clock)


def _journal_entry(fields: dict[str, Any], clock: Clock) -> Entry:
    said, priority = fields.get("MESSAGE"), str(fields.get("PRIORITY"))
    # The journal spells a message that has control characters as a list of bytes.
    if isinstance(said, list) and all(type(byte) is int and 0 <= byte < 256 for byte in said):
        said = bytes(said).decode(errors="replace")
    message = cleaned(spelt(fields if said is None else said))
    level = level_numbered(int(priority)) if re.fullmatch("[0-7]", priority) else None
    timestamp = clock.value(fields["__REALTIME_TIMESTAMP"])
    service = first_text(fields, _JOURNAL_NAMES)
    return Entry("journald", message, timestamp, level, service, body=message)


def _fit_to_keep(value: Any) -> Any:
    """Without colours, request headers or cookies."""
    if isinstance(value, dict):
        return {
            name: REDACTED if PRIVATE.fullmatch(name) else _fit_to_keep(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_fit_to_keep(item) for item in value]
    return cleaned(value) if isinstance(value, str) else value
