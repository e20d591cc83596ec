"""Access logs in the common and combined formats. The referrer and user agent are dropped."""

import re

from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Exchange

_LINE = re.compile(
    r"(?:[^\s\[]++ |(?<=- )\[[\da-f.:, ]++\] ){0,6}?"
    r"(?P<user>[^\s\[]++) \[(?P<time>[^\]]{16,40})\] +"
    r'"(?P<request>(?:[^"\\]|\\.)*+|[A-Z]+ \S+ HTTP/[\d.]+)" '
    r"(?P<status>[1-9][0-9]{2})(?: (?P<size>[0-9]{1,15}|-)(?!\S)|\s*$)"
)
_REQUEST = re.compile(r"([A-Za-z_-]{1,20}) (.+?)(?: HTTP/[\d.]+)?")
_SECONDS = re.compile(r" (?:rt|request_time)=\"?([0-9]{1,6}\.[0-9]+)")
_ORIGIN = re.compile(r"[a-zA-Z][\w+.-]{0,20}://[^/?#]*/?")


def exchange_in(line: str, clock: Clock) -> Exchange | None:
    """Not one that follows a time of its own: that is an application logging its request."""
    match = _LINE.match(line)
    if not match or clock.at(line) or not (timestamp := clock.value(match["time"])):
        return None
    request = _REQUEST.fullmatch(match["request"])
    method, target = request.groups() if request else ("-", match["request"])
    took = _SECONDS.search(line, match.end())
    return Exchange(
        "access",
        timestamp,
        method,
        path_of(target),
        authenticated=(match.start("user") > 0 and match["user"] not in ("-", '""')) or None,
        elapsed_ms=round(float(took[1]) * 1000, 3) if took else None,
        status=int(match["status"]),
        body_bytes=None if match["size"] in ("-", None) else int(match["size"]),
    )


def path_of(target: str) -> str:
    """With its query. A `data:` address is its whole content, so only its type is kept."""
    if target.startswith("data:"):
        return target.partition(",")[0]
    origin = _ORIGIN.match(target)
    return (f"/{target[origin.end() :]}" if origin else target).partition("#")[0] or "-"
