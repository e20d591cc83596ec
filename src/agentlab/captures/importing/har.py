"""A browser's or a proxy's HAR. Of a request, only the method and the path are kept."""

import base64
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from statistics import multimode
from typing import Any

from agentlab.captures.importing.access_logs import path_of
from agentlab.captures.importing.entries import Entry, Exchange, Found
from agentlab.captures.importing.fields import first_text
from agentlab.captures.importing.times import Clock
from agentlab.core.captures import HttpError

_KEPT_HEADERS = ("content-type", "retry-after", "location", "server", "x-request-id", "x-cache")
_TEXT = re.compile(r"text/plain|json|html|xml|^x-unknown$|^$")
_MAX_BODY_BYTES = 16 << 10
_A_YEAR_MS = 365 * 86_400_000
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,30}|[A-Z]{1,30}")
_HOST = re.compile(r"(?:https?|wss?)://(?:[^/?#@]*@)?(\[[^\]]*\]|[^/?#:]*)", re.IGNORECASE)
_IN_THE_BROWSER = re.compile(r"(?:data|blob|about|file|[\w-]+-extension):", re.IGNORECASE)
_NEVER_SENT = re.compile(r"block|CACHE_MISS|INTERNET_DISCONNECTED|ERROR_OFFLINE", re.IGNORECASE)
_CANCELLED = re.compile(r"ERR_ABORTED|BINDING_ABORTED|ERROR_ABORT|cancell?ed", re.IGNORECASE)
_PATIENCE_MS = 5000
"""A request that was cancelled after this long was given up on, and so got no response."""


def har_entries(entries: list[Any], clock: Clock) -> Iterator[Found]:
    own_sites = _own_sites(list(map(_object, entries)))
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
        why = first_text(
            entry | response, ("_error", "_errorMessage", "_blockedReason", "statusText")
        )
        answered = bool(status and status >= 100)
        foreign = _site(url) not in own_sites and not seen.authenticated
        if excuse := _beside_the_point(entry, url, answered, foreign, why, seen.elapsed_ms):
            clock.warn(f"Requests that {excuse} were kept as log records, not as requests.")
            ending = int(status or 0) if answered else why or "no response"
            yield Entry("har", f"{method} {seen.path} {ending}", timestamp, service="browser")
            continue
        if status and answered:
            sent, content = _headers(response), _object(response.get("content"))
            seen.status = int(status)
            seen.headers = {name: sent[name] for name in _KEPT_HEADERS if name in sent}
            size = _number(content.get("size"), 1 << 53)
            seen.body_bytes = None if size is None else int(size)
            seen.body = _body(content, clock.warn)
        else:
            seen.error = HttpError(name="NoResponse", message=why or "No response was recorded.")
        yield seen


def _beside_the_point(
    entry: dict[str, Any],
    url: str,
    answered: bool,
    foreign: bool,
    why: str | None,
    ms: float | None,
) -> str | None:
    """Why a request says nothing about the application, if it does not."""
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
    if _CANCELLED.search(why or "") and (ms or 0) < _PATIENCE_MS:
        return "the browser cancelled"
    return None


def _own_sites(entries: list[dict[str, Any]]) -> set[str]:
    """The sites of the pages that were opened, and the site that was asked most often."""
    sites = [_site(str(_object(entry.get("request")).get("url"))) for entry in entries]
    kinds = (entry.get("_resourceType") for entry in entries)
    pages = [site for site, kind in zip(sites, kinds, strict=True) if kind == "document"]
    return {*pages, *multimode(sites)}


def _site(url: str) -> str:
    """The last two labels of the host, which err towards taking two sites for one."""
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
    """Some tools wrap the lines, drop the padding, or put the label on plain text."""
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
    """A HAR says -1 for what it does not know."""
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value):
        value = Decimal(value)
    return float(value) if isinstance(value, int | Decimal) and 0 <= value < below else None


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
