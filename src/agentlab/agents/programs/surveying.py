"""Reading a recording's requests: all of a short one, and the decisive ones of a long one."""

from collections.abc import AsyncIterator, Sequence

from agentlab.agents.programs.answering import read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.captures import HttpObservation, Watch
from agentlab.core.instants import SECOND, nanoseconds, stamp
from agentlab.core.models import Json

_PAGES_READ_WHOLE = 10
_LOOK_BACK = 60 * SECOND
_END_OF_TIME = (1 << 63) - 1


async def survey(toolbox: Toolbox, watch: Watch) -> list[Json]:
    whole = [page async for page in pages(toolbox, watch.paths, most=_PAGES_READ_WHOLE)]
    seen = [each for page in whole for each in page]
    if len(whole) >= _PAGES_READ_WHOLE:
        for path in watch.paths:
            seen += await _first_and_last(toolbox, path, "5xx,none")
            seen += await _around_last_refusals(toolbox, path)
        failures = map(HttpObservation.model_validate, failures_among(watch, seen))
        last_end = max((nanoseconds(each.over_at) for each in failures), default=None)
        seen += await _ready_after(toolbox, watch, last_end)
    return list({record["id"]: record for record in seen}.values())


async def pages(
    toolbox: Toolbox,
    paths: Sequence[str | None],
    *,
    limit: int = 50,
    most: int | None = None,
    **filters: str | None,
) -> AsyncIterator[list[Json]]:
    """At most `most` for each path."""
    for path in paths:
        query: Json = {"path": path, "limit": limit, **filters}
        count = 0
        while count != most:
            page = await _page(toolbox, query)
            yield page["observations"]
            if page["nextCursor"] is None:
                break
            query["cursor"], count = page["nextCursor"], count + 1


def failures_among(watch: Watch, records: list[Json]) -> list[Json]:
    def has_failed(record: Json) -> bool:
        result = watch.result_of(HttpObservation.model_validate(record))
        return result in ("server-error", "no-response")

    return list(filter(has_failed, records))


def tool_ending(toolbox: Toolbox, ending: str) -> str:
    return next((name for name in toolbox.tools if name.endswith(ending)), ending)


async def _around_last_refusals(toolbox: Toolbox, path: str) -> list[Json]:
    """Every request from shortly before the last 4xx, to see whether refusals came in a row."""
    refused = {each["startedAt"] for each in await _first_and_last(toolbox, path, "4xx")}
    if not refused:
        return []
    since = stamp(max(map(nanoseconds, refused)) - _LOOK_BACK)
    around = pages(toolbox, [path], most=_PAGES_READ_WHOLE, since=since)
    return [each async for page in around for each in page]


async def _first_and_last(toolbox: Toolbox, path: str, status: str) -> list[Json]:
    """Halves the time until one page holds all the later ones, so 64 calls reach any number."""
    query: Json = {"path": path, "status": status, "limit": 50}
    page = await _page(toolbox, query)
    found: list[Json] = list(page["observations"])
    low, high = 0, _END_OF_TIME
    while (page["nextCursor"] or (found and not page["observations"])) and low < high:
        middle = (low + high + 1) // 2
        page = await _page(toolbox, query | {"since": stamp(middle)})
        found += page["observations"]
        low, high = (middle, high) if page["observations"] else (low, middle - 1)
    return found


async def _ready_after(toolbox: Toolbox, watch: Watch, moment: int | None) -> list[Json]:
    since = None if moment is None else stamp(moment + 1)
    status = ",".join(map(str, watch.ready.statuses)) if watch.ready.status else "2xx"
    async for page in pages(toolbox, watch.paths, limit=50, most=None, status=status, since=since):
        if any(watch.result_of(HttpObservation.model_validate(each)) == "ready" for each in page):
            return page
    return []


async def _page(toolbox: Toolbox, query: Json) -> Json:
    return await read(toolbox, tool_ending(toolbox, "_http_observations"), query)
