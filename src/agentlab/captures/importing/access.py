"""Access logs of web servers and load balancers. The referrer and user agent are dropped."""

import re

from agentlab.captures.importing.clock import Clock
from agentlab.captures.importing.entries import Exchange

_LINE = re.compile(
    r"(?:[^\s\[]++ |(?<=- )\[[\da-f.:, ]++\] ){0,6}?"
    r"(?P<user>[^\s\[]++) \[(?P<time>[^\]]{16,40})\] +"
    r'"(?P<request>(?:[^"\\]|\\.)*+|[A-Z]+ \S+ HTTP/[\d.]+)" '
    r"(?P<status>[1-9][0-9]{2})(?: (?P<size>[0-9]{1,15}|-)(?!\S)|\s*$)"
)
# Amazon's application and classic load balancers. Only the first begins with the protocol.
_BALANCER = re.compile(
    r"(?:[a-z][a-z0-9]{1,5} )?(?P<time>\d{4}-\d\d-\d\dT\S{8,24}) \S++ \S++ \S++ "
    r"(?P<took>(?:(?:-1|[0-9]{1,6}(?:\.[0-9]{1,9})?) ){3})(?P<status>[0-9]{1,3}|-) \S++ \S++ \S++ "
    r'"(?P<request>(?:[^"\\]|\\.)*+)"'
)
_ENVOY = re.compile(
    r'\[(?P<time>\d{4}-\d\d-\d\dT[^\]]{8,24})\] "(?P<request>[A-Z]+ \S+ HTTP/[\d.]+)" '
    r'(?P<status>[1-9][0-9]{2}) \S+ (?:\S+ \S+ "[^"]*" )?\d+ (?P<size>[0-9]{1,15}) '
    r"(?P<took>[0-9]{1,9}) "
)
_REQUEST = re.compile(r"([A-Za-z_-]{1,20}) (.+?)(?: HTTP/[\d.]+)?")
_SECONDS = re.compile(r" (?:rt|request_time)=\"?([0-9]{1,6}\.[0-9]+)")
_ORIGIN = re.compile(r"[a-zA-Z][\w+.-]{0,20}://[^/?#]*/?")


def exchange_in(line: str, clock: Clock) -> Exchange | None:
    """The request that a line of an access log describes, or None for any other line."""
    if '] "' in line and (seen := _combined(line, clock) or _envoy(line, clock)):
        return seen
    return _balancer(line, clock)


def _combined(line: str, clock: Clock) -> Exchange | None:
    """Not one that follows a time of its own: that is an application logging its request."""
    match = _LINE.match(line)
    if not match or clock.at(line) or not (timestamp := clock.value(match["time"])):
        return None
    took = _SECONDS.search(line, match.end())
    return Exchange(
        "access",
        timestamp,
        *_method_and_path(match["request"]),
        authenticated=(match.start("user") > 0 and match["user"] not in ("-", '""')) or None,
        elapsed_ms=round(float(took[1]) * 1000, 3) if took else None,
        status=int(match["status"]),
        body_bytes=None if match["size"] in ("-", None) else int(match["size"]),
        timed_at_end=True,
    )


def _envoy(line: str, clock: Clock) -> Exchange | None:
    if not (match := _ENVOY.match(line)) or not (timestamp := clock.value(match["time"])):
        return None
    return Exchange(
        "access",
        timestamp,
        *_method_and_path(match["request"]),
        elapsed_ms=float(match["took"]),
        status=int(match["status"]),
        body_bytes=int(match["size"]),
    )


def _balancer(line: str, clock: Clock) -> Exchange | None:
    """A step that never happened took -1 seconds, and a closed connection has no status."""
    if not (match := _BALANCER.match(line)) or not (timestamp := clock.value(match["time"])):
        return None
    seen = Exchange("alb", timestamp, *_method_and_path(match["request"]), timed_at_end=True)
    if min(steps := list(map(float, match["took"].split()))) >= 0:
        seen.elapsed_ms = round(sum(steps) * 1000, 3)
    if match["status"] == "-" or int(match["status"]) < 100:
        return None
    seen.status = int(match["status"])
    return seen


def _method_and_path(line: str) -> tuple[str, str]:
    request = _REQUEST.fullmatch(line)
    return (request[1], path_of(request[2])) if request else ("-", path_of(line))


def path_of(target: str) -> str:
    """With its query. A `data:` address is its whole content, so only its type is kept."""
    if target.startswith("data:"):
        return target.partition(",")[0]
    origin = _ORIGIN.match(target)
    return (f"/{target[origin.end() :]}" if origin else target).partition("#")[0] or "-"
