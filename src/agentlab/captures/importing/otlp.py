"""OpenTelemetry's logs, in the JSON form of OTLP."""

import functools
from collections.abc import Iterator
from typing import Any

from pydantic.alias_generators import to_snake

from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Entry
from agentlab.captures.importing.fields import first_text, spelt, with_pairs
from agentlab.captures.importing.text import cleaned
from agentlab.contracts.levels import LEVELS, Level, level_in, level_named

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
