"""One JSON value as records: a HAR, OTLP logs, a journal entry, or an application's own fields."""

import functools
import re
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_snake

from agentlab.captures.importing.entries import Entry, Found
from agentlab.captures.importing.fields import entry_of, first_text, spelt, with_pairs
from agentlab.captures.importing.files import cleaned
from agentlab.captures.importing.har import har_entries
from agentlab.captures.importing.times import Clock
from agentlab.core.captures import LEVELS, Level, level_in, level_named, level_numbered
from agentlab.core.redaction import HEADER_FIELD, REDACTED

# Some writers keep the names of the protocol's own definition.
_other_spelling = functools.cache(to_snake)


def otlp_entries(document: dict[str, Any], clock: Clock) -> Iterator[Entry]:
    for resource in _each(document, "resourceLogs"):
        about = _pairs(_each(_field(resource, "resource"), "attributes"))
        service = first_text(about, ("service.name", "k8s.container.name"))
        for scope in _each(resource, "scopeLogs", "instrumentationLibraryLogs"):
            for record in _each(scope, "logRecords", "logs"):
                yield _entry(record, service, clock)


def _entry(record: Any, service: str | None, clock: Clock) -> Entry:
    if not isinstance(record, dict):
        return Entry("otlp", spelt(record), service=service)
    body, named = _plain(record.get("body")), str(_field(record, "severityText") or "")
    said = "" if body is None else spelt(body)
    level = _numbered(_field(record, "severityNumber")) or level_named(named) or level_in(said)
    pairs = [
        ("severity", None if named.lower() == level else named),
        *_pairs(_each(record, "attributes")).items(),
        *((name, _field(record, name)) for name in ("eventName", "traceId", "spanId")),
    ]
    times = (clock.value(_field(record, name)) for name in ("timeUnixNano", "observedTimeUnixNano"))
    timestamp = next(filter(None, times), None)
    return Entry("otlp", cleaned(with_pairs(said, pairs)), timestamp, level, service)


def _numbered(severity: Any) -> Level | None:
    """Four numbers to a level, after four for tracing. Some writers give the number's name."""
    if isinstance(severity, int):
        return LEVELS[max(0, (severity - 5) // 4)] if 1 <= severity <= 24 else None
    return level_named(str(severity).removeprefix("SEVERITY_NUMBER_").rstrip("234"))


def _field(holder: Any, name: str) -> Any:
    if not isinstance(holder, dict):
        return None
    return holder.get(name, holder.get(_other_spelling(name)))


def _each(holder: Any, *names: str) -> list[Any]:
    values = (_field(holder, name) for name in names)
    return next((value for value in values if isinstance(value, list)), [])


def _pairs(attributes: list[Any]) -> dict[str, Any]:
    return {str(_field(each, "key")): _plain(_field(each, "value")) for each in attributes}


def _plain(value: Any) -> Any:
    """Every value is wrapped in an object whose one key names its type."""
    if not isinstance(value, dict) or len(value) != 1:
        return value or None
    ((kind, inner),) = value.items()
    if kind.startswith("array"):
        return [_plain(item) for item in _each(inner, "values")]
    return _pairs(_each(inner, "values")) if kind.startswith("kvlist") else inner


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
            name: REDACTED if HEADER_FIELD.fullmatch(name) else _fit_to_keep(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_fit_to_keep(item) for item in value]
    return cleaned(value) if isinstance(value, str) else value
