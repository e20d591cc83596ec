"""How log lines and requests are filed in a capture's index, and so how each is asked for."""

from collections.abc import Collection
from typing import NamedTuple

from agentlab.captures.index import Filter
from agentlab.contracts.captures import RequestResult
from agentlab.contracts.levels import Level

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
    """A status is spelt `503`, `5xx` or `none`."""

    def wanted(group: RequestGroup) -> bool:
        names = (str(group.status), f"{group.status // 100}xx") if group.status else (NONE,)
        return not statuses or any(name in statuses for name in names)

    text = b"" if path is None else path_text(path) if "?" in path else path_text(path)[:-1]
    return Filter(wanted, text, since, until)
