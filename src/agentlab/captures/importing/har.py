"""A browser's or a proxy's HAR. Of a request, only the method and the path are kept."""

import base64
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from agentlab.captures.importing.access import path_of
from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Entry, Exchange, Found
from agentlab.captures.importing.fields import first_text
from agentlab.contracts.captures import HttpError

_KEPT_HEADERS = ("content-type", "retry-after", "location", "server", "x-request-id", "x-cache")
_TEXT = re.compile(r"text/plain|json|html|xml|^$")
_MAX_BODY_BYTES = 16 << 10
_A_YEAR_MS = 365 * 86_400_000


def har_entries(entries: list[Any], clock: Clock) -> Iterator[Found]:
    for entry in map(_object, entries):
        request, response = _object(entry.get("request")), _object(entry.get("response"))
        method, url = str(request.get("method") or "-"), str(request.get("url") or "")
        status = _number(response.get("status"), 1000)
        if not (timestamp := clock.value(entry.get("startedDateTime"))):
            yield Entry("har", f"{method} {path_of(url)} {int(status or 0)}")
            continue
        seen = Exchange("har", timestamp, method, path_of(url))
        seen.authenticated = "authorization" in _headers(request) or None
        seen.elapsed_ms = _number(entry.get("time"), _A_YEAR_MS)
        if status and status >= 100:
            sent, content = _headers(response), _object(response.get("content"))
            seen.status = int(status)
            seen.headers = {name: sent[name] for name in _KEPT_HEADERS if name in sent}
            size = _number(content.get("size"), 1 << 53)
            seen.body_bytes = None if size is None else int(size)
            seen.body = _body(content)
            if content.get("text") and seen.body is None:
                clock.warn("Response bodies over 16 KB, scripts, styles and media were left out.")
        else:
            why = first_text(entry | response, ("_error", "_errorMessage", "statusText"))
            seen.error = HttpError(name="NoResponse", message=why or "No response was recorded.")
        yield seen


def _body(content: dict[str, Any]) -> str | None:
    text, kind = content.get("text"), str(content.get("mimeType") or "")
    if not isinstance(text, str) or kind.startswith("image/") or not _TEXT.search(kind):
        return None
    if content.get("encoding") == "base64":
        try:
            text = base64.b64decode(text).decode()
        except ValueError:
            return None
    return text if len(text) <= _MAX_BODY_BYTES else None


def _headers(message: dict[str, Any]) -> dict[str, str]:
    listed = message.get("headers")
    headers = map(_object, listed if isinstance(listed, list) else [])
    return {str(each.get("name")).lower(): str(each.get("value")) for each in headers}


def _number(value: Any, below: int) -> float | None:
    """A HAR says -1 for what it does not know."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
        value = Decimal(value)
    return float(value) if isinstance(value, int | Decimal) and 0 <= value < below else None


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
