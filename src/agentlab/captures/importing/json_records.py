"""Read one JSON value as records: a HAR, OTLP logs, a journal entry, or an application's own."""

import base64
import functools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from statistics import multimode
from typing import Any

from pydantic.alias_generators import to_snake

from agentlab.captures.importing.access_logs import path_of
from agentlab.captures.importing.entries import Entry, Exchange, Found
from agentlab.captures.importing.fields import as_string, entry_of, first_text, with_pairs
from agentlab.captures.importing.files import cleaned
from agentlab.captures.importing.times import TimeParser
from agentlab.core.captures import LEVELS, HttpError, Level, level_in, level_named, level_numbered
from agentlab.core.redaction import HEADER_FIELD, REDACTED

_KEPT_HEADERS = ("content-type", "retry-after", "location", "server", "x-request-id", "x-cache")
_TEXT = re.compile(r"text/plain|json|html|xml|^x-unknown$|^$")
_MAX_BODY_BYTES = 16 << 10
_A_YEAR_MS = 365 * 86_400_000
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,30}|[A-Z]{1,30}")
_HOST = re.compile(r"(?:https?|wss?)://(?:[^/?#@]*@)?(\[[^\]]*\]|[^/?#:]*)", re.IGNORECASE)
_IN_THE_BROWSER = re.compile(r"(?:data|blob|about|file|[\w-]+-extension):", re.IGNORECASE)
_NEVER_SENT = re.compile(r"block|CACHE_MISS|INTERNET_DISCONNECTED|ERROR_OFFLINE", re.IGNORECASE)
_CANCELLED = re.compile(r"ERR_ABORTED|BINDING_ABORTED|ERROR_ABORT|cancell?ed", re.IGNORECASE)
_GAVE_UP_AFTER_MS = 5000
"""How long a request must have waited for its cancellation to count as no response."""


def har_entries(entries: list[Any], time_parser: TimeParser) -> Iterator[Found]:
    own_sites = _own_sites(list(map(_object, entries)))
    for entry in map(_object, entries):
        request, response = _object(entry.get("request")), _object(entry.get("response"))
        method, url = str(request.get("method") or "-"), str(request.get("url") or "")
        status = _number(response.get("status"), 1000)
        if not (timestamp := time_parser.value(entry.get("startedDateTime"))):
            yield Entry("har", f"{method} {path_of(url)} {int(status or 0)}")
            continue
        seen = Exchange("har", timestamp, method, path_of(url))
        seen.authenticated = "authorization" in _headers(request) or None
        seen.elapsed_ms = _number(entry.get("time"), _A_YEAR_MS)
        why = first_text(
            entry | response, ("_error", "_errorMessage", "_blockedReason", "statusText")
        )
        answered = bool(status and status >= 100)
        foreign = _site(url) not in own_sites and not seen.authenticated
        if reason := _why_irrelevant(entry, url, answered, foreign, why, seen.elapsed_ms):
            time_parser.warn(f"Requests that {reason} were kept as log records, not as requests.")
            ending = int(status or 0) if answered else why or "no response"
            yield Entry("har", f"{method} {seen.path} {ending}", timestamp, service="browser")
            continue
        if status and answered:
            sent, content = _headers(response), _object(response.get("content"))
            seen.status = int(status)
            seen.headers = {name: sent[name] for name in _KEPT_HEADERS if name in sent}
            size = _number(content.get("size"), 1 << 53)
            seen.body_bytes = None if size is None else int(size)
            seen.body = _body(content, time_parser.warn)
        else:
            seen.error = HttpError(name="NoResponse", message=why or "No response was recorded.")
        yield seen


def _why_irrelevant(
    entry: dict[str, Any],
    url: str,
    answered: bool,
    foreign: bool,
    why: str | None,
    ms: float | None,
) -> str | None:
    """Say why a request tells nothing about the application, or return None if it does."""
    if _IN_THE_BROWSER.match(url):
        return "never left the browser"
    if foreign and entry.get("_resourceType") in ("ping", "image", "font", "media"):
        return "were for other sites' beacons, images and fonts"
    if answered:
        return None
    # Firefox gives no reason for a request that an extension blocked.
    if (
        _NEVER_SENT.search(why or "")
        or entry.get("_blockedReason")
        or (foreign and not (why or ms))
    ):
        return "the browser blocked"
    if _CANCELLED.search(why or "") and (ms or 0) < _GAVE_UP_AFTER_MS:
        return "the browser cancelled"
    return None


def _own_sites(entries: list[dict[str, Any]]) -> set[str]:
    """Return the sites of the pages that were opened, and the site with the most requests."""
    sites = [_site(str(_object(entry.get("request")).get("url"))) for entry in entries]
    kinds = (entry.get("_resourceType") for entry in entries)
    pages = [site for site, kind in zip(sites, kinds, strict=True) if kind == "document"]
    return {*pages, *multimode(sites)}


def _site(url: str) -> str:
    """Return the last two labels of the host, which errs towards taking two sites for one."""
    host = _HOST.match(url)
    return ".".join(host[1].lower().split(".")[-2:]) if host else ""


def _body(content: dict[str, Any], warn: Callable[[str], None]) -> str | None:
    text, kind = content.get("text"), str(content.get("mimeType") or "").lower()
    if not text or not isinstance(text, str):
        return None
    if kind.startswith("image/") or not _TEXT.search(kind):
        warn("Response bodies that are not text, JSON, HTML or XML were left out.")
        return None
    if str(content.get("encoding")).lower() == "base64":
        text = _from_base64(text, warn)
    if text and len(text) > _MAX_BODY_BYTES:
        warn("Response bodies over 16 KB were left out.")
        return None
    return text


def _from_base64(text: str, warn: Callable[[str], None]) -> str | None:
    """Decode a body. Some tools wrap the lines, drop the padding, or mislabel plain text."""
    packed = re.sub(r"[\r\n]", "", text).rstrip("=")
    try:
        padded = packed + "=" * (-len(packed) % 4)
        return base64.b64decode(padded, altchars=b"-_", validate=True).decode()
    except UnicodeDecodeError:
        if not _PLAIN_WORD.fullmatch(packed):
            warn("Response bodies whose base64 does not hold UTF-8 text were left out.")
            return None
    except ValueError:
        pass
    warn("Response bodies that are labelled base64, and are not, were kept as written.")
    return text


def _headers(message: dict[str, Any]) -> dict[str, str]:
    listed = message.get("headers")
    headers = map(_object, listed if isinstance(listed, list) else [])
    return {str(each.get("name")).lower(): str(each.get("value")) for each in headers}


def _number(value: Any, below: int) -> float | None:
    """Read a number from 0 up to `below`, or return None. A HAR writes -1 for unknown."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
        value = Decimal(value)
    return float(value) if isinstance(value, int | Decimal) and 0 <= value < below else None


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


# Some writers keep the names of the protocol's own definition.
_snake_case = functools.cache(to_snake)


def otlp_entries(document: dict[str, Any], time_parser: TimeParser) -> Iterator[Entry]:
    for resource in _each(document, "resourceLogs"):
        about = _pairs(_each(_field(resource, "resource"), "attributes"))
        service = first_text(about, ("service.name", "k8s.container.name"))
        for scope in _each(resource, "scopeLogs", "instrumentationLibraryLogs"):
            for record in _each(scope, "logRecords", "logs"):
                yield _entry(record, service, time_parser)


def _entry(record: Any, service: str | None, time_parser: TimeParser) -> Entry:
    if not isinstance(record, dict):
        return Entry("otlp", as_string(record), service=service)
    body, named = _plain(record.get("body")), str(_field(record, "severityText") or "")
    said = "" if body is None else as_string(body)
    level = _numbered(_field(record, "severityNumber")) or level_named(named) or level_in(said)
    pairs = [
        ("severity", None if named.lower() == level else named),
        *_pairs(_each(record, "attributes")).items(),
        *((name, _field(record, name)) for name in ("eventName", "traceId", "spanId")),
    ]
    times = (
        time_parser.value(_field(record, name)) for name in ("timeUnixNano", "observedTimeUnixNano")
    )
    timestamp = next(filter(None, times), None)
    return Entry("otlp", cleaned(with_pairs(said, pairs)), timestamp, level, service)


def _numbered(severity: Any) -> Level | None:
    """Read an OTLP severity, which has four numbers to a level and may be given by its name."""
    if isinstance(severity, int):
        return LEVELS[max(0, (severity - 5) // 4)] if 1 <= severity <= 24 else None
    return level_named(str(severity).removeprefix("SEVERITY_NUMBER_").rstrip("234"))


def _field(holder: Any, name: str) -> Any:
    if not isinstance(holder, dict):
        return None
    return holder.get(name, holder.get(_snake_case(name)))


def _each(holder: Any, *names: str) -> list[Any]:
    values = (_field(holder, name) for name in names)
    return next((value for value in values if isinstance(value, list)), [])


def _pairs(attributes: list[Any]) -> dict[str, Any]:
    return {str(_field(each, "key")): _plain(_field(each, "value")) for each in attributes}


def _plain(value: Any) -> Any:
    """Unwrap an OTLP value from the object whose one key names its type."""
    if not isinstance(value, dict) or len(value) != 1:
        return value or None
    ((kind, inner),) = value.items()
    if kind.startswith("array"):
        return [_plain(item) for item in _each(inner, "values")]
    return _pairs(_each(inner, "values")) if kind.startswith("kvlist") else inner


_JOURNAL_NAMES = ("CONTAINER_NAME", "SYSLOG_IDENTIFIER", "_SYSTEMD_UNIT", "_COMM")
_NEEDS_SANITIZING = re.compile(r'\\u|(?:eaders|ookies|EADERS)"|eaders?[._]')


def records_in(value: Any, time_parser: TimeParser, line: str | None = None) -> Iterator[Found]:
    """Yield the records in a JSON value. `line` is its text, if it had a line of its own."""
    match value:
        case {"log": {"entries": list(entries)}}:
            yield from har_entries(entries, time_parser)
        case {"resourceLogs": list()} | {"resource_logs": list()}:
            yield from otlp_entries(value, time_parser)
        case {"__REALTIME_TIMESTAMP": _}:
            yield _journal_entry(value, time_parser)
        case {"data": {"resultType": "streams", "result": list(streams)}} if line is None:
            for stream in streams:
                yield from _loki_entries(stream, time_parser)
        case (
            list(items)
            | {"events": list(items)}
            | {"logEvents": list(items)}
            | {"hits": {"hits": list(items)}}
        ) if line is None:
            for item in items:
                yield from records_in(item, time_parser)
        case {"result": {"_raw": _} as fields} | {"_source": dict(fields)} | dict(fields):
            if line is None or _NEEDS_SANITIZING.search(line):
                line = as_string(_sanitized(value))
                if REDACTED in line:
                    time_parser.warn("Headers and cookies in JSON records were dropped.")
            yield entry_of("json", fields, line, time_parser)
        case _:
            yield Entry("json", as_string(_sanitized(value)))


def _loki_entries(stream: Any, time_parser: TimeParser) -> Iterator[Found]:
    match stream:
        case {"stream": dict(labels), "values": list(values)}:
            for value in values:
                match value:
                    case [at, str(said), *_]:
                        fields = {**labels, "tsNs": at, "line": said}
                        yield entry_of("json", fields, cleaned(said), time_parser)
                    case _:
                        yield from records_in(value, time_parser)
        case _:
            yield from records_in(stream, time_parser)


def _journal_entry(fields: dict[str, Any], time_parser: TimeParser) -> Entry:
    said, priority = fields.get("MESSAGE"), str(fields.get("PRIORITY"))
    # The journal spells a message that has control characters as a list of bytes.
    if isinstance(said, list) and all(type(byte) is int and 0 <= byte < 256 for byte in said):
        said = bytes(said).decode(errors="replace")
    message = cleaned(as_string(fields if said is None else said))
    level = level_numbered(int(priority)) if re.fullmatch("[0-7]", priority) else None
    timestamp = time_parser.value(fields["__REALTIME_TIMESTAMP"])
    service = first_text(fields, _JOURNAL_NAMES)
    return Entry("journald", message, timestamp, level, service, body=message)


def _sanitized(value: Any) -> Any:
    """Remove colours, request headers and cookies from a JSON value."""
    if isinstance(value, dict):
        return {
            name: REDACTED if HEADER_FIELD.fullmatch(name) else _sanitized(item)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_sanitized(item) for item in value]
    return cleaned(value) if isinstance(value, str) else value
