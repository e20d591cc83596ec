"""How log lines and requests are filed in a capture's index, and so how each is asked for."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from agentlab.captures.index import Filter
from agentlab.core.captures import EVERY_PATH, Level, RequestResult, level_named, path_fits
from agentlab.core.instants import nanoseconds
from agentlab.core.models import Json

NONE = "none"
"""In filters and counts, the level of a line that has none, and the status of no response."""

_EDGE = b"\xfe"


class LogGroup(NamedTuple):
    service: str
    level: Level | None


class RequestGroup(NamedTuple):
    """`result` is by the watch in the capture's manifest."""

    status: int | None
    result: RequestResult


def message_text(message: str) -> bytes:
    return message.casefold().encode(errors="surrogatepass")


def path_text(path: str) -> bytes:
    """Spelt so that a path is found only whole, with any query or with exactly its own."""
    return _EDGE + (path if "?" in path else f"{path}?").encode(errors="surrogatepass") + _EDGE


def path_in(text: bytes) -> str:
    """Without its query."""
    return text[1:].partition(b"?")[0].decode(errors="surrogatepass")


def path_among(patterns: Collection[str]) -> Callable[[bytes], bool] | None:
    """None where every path is."""

    def fits(text: bytes) -> bool:
        path = text[1:-1].decode(errors="surrogatepass")
        return any(path_fits(pattern, path) for pattern in patterns)

    return None if EVERY_PATH in patterns else fits


def passes(wanted: Filter[Any], record: Json) -> bool:
    """Whether the index would select this record, by a filter made here for its kind."""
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
    """A status is spelt `503`, `5xx` or `none`. In a path, `*` stands for any text."""

    def wanted(group: RequestGroup) -> bool:
        names = (str(group.status), f"{group.status // 100}xx") if group.status else (NONE,)
        return not statuses or any(name in statuses for name in names)

    if path and "*" in path:
        longest = max(path.split("*"), key=len).encode(errors="surrogatepass")
        return Filter(wanted, longest, since, until, path_among([path]))
    text = b"" if path is None else path_text(path) if "?" in path else path_text(path)[:-1]
    return Filter(wanted, text, since, until)
