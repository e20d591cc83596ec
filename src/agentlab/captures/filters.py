"""Group log lines and requests for a capture's index, and build the filters that select them."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from agentlab.captures.index import Filter
from agentlab.core.captures import EVERY_PATH, Level, RequestResult, level_named, path_fits
from agentlab.core.instants import nanoseconds
from agentlab.core.models import Json

NONE = "none"
"""The level of a line that has none, and the status of a request that got no response."""

_EDGE = b"\xfe"


class LogGroup(NamedTuple):
    service: str
    level: Level | None


class RequestGroup(NamedTuple):
    """Requests with one status, and one result under the watch in the capture's manifest."""

    status: int | None
    result: RequestResult


def message_text(message: str) -> bytes:
    return message.casefold().encode(errors="surrogatepass")


def path_text(path: str) -> bytes:
    """Encode a path so that a search finds it only whole, with any query or exactly its own."""
    return _EDGE + (path if "?" in path else f"{path}?").encode(errors="surrogatepass") + _EDGE


def path_in(text: bytes) -> str:
    """Decode the path from `path_text`, without its query."""
    return text[1:].partition(b"?")[0].decode(errors="surrogatepass")


def path_among(patterns: Collection[str]) -> Callable[[bytes], bool] | None:
    """Return a test for paths that fit any of the patterns, or None if every path fits."""

    def fits(text: bytes) -> bool:
        path = text[1:-1].decode(errors="surrogatepass")
        return any(path_fits(pattern, path) for pattern in patterns)

    return None if EVERY_PATH in patterns else fits


def passes(wanted: Filter[Any], record: Json) -> bool:
    """Return whether the index would select this record with a filter made for its kind."""
    if record["kind"] == "log":
        if wanted.text not in (text := message_text(record["message"])):
            return False
        at = nanoseconds(record["timestamp"]) if record["timestamp"] else None
        source = LogGroup(record["service"], level_named(record.get("level")))
        return wanted.admits(source, text, at)
    group = RequestGroup((record.get("response") or {}).get("status"), "other")
    return wanted.admits(group, path_text(record["path"]), nanoseconds(record["startedAt"]))


def lines_with(
    *,
    service: str | None = None,
    contains: str | None = None,
    levels: Collection[str] = (),
    since: int | None = None,
    until: int | None = None,
) -> Filter[LogGroup]:
    def wanted(group: LogGroup) -> bool:
        return service in (None, group.service) and (not levels or (group.level or NONE) in levels)

    return Filter(wanted, message_text(contains or ""), since, until)


def requests_with(
    *,
    path: str | None = None,
    statuses: Collection[str] = (),
    since: int | None = None,
    until: int | None = None,
) -> Filter[RequestGroup]:
    """Build a filter of requests. A status is `503`, `5xx` or `none`, and a path may hold `*`."""

    def wanted(group: RequestGroup) -> bool:
        names = (str(group.status), f"{group.status // 100}xx") if group.status else (NONE,)
        return not statuses or any(name in statuses for name in names)

    if path and "*" in path:
        longest = max(path.split("*"), key=len).encode(errors="surrogatepass")
        return Filter(wanted, longest, since, until, path_among([path]))
    text = b"" if path is None else path_text(path) if "?" in path else path_text(path)[:-1]
    return Filter(wanted, text, since, until)
