"""Rule-based agents that say whether a recorded application failed, why, and if it recovered."""

from collections.abc import AsyncIterator, Sequence

from agentlab.agents.rule_based import answer, ids, read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.canonical import parse_json
from agentlab.core.captures import HttpObservation, Watch
from agentlab.core.causes import MEANINGS, CauseKind
from agentlab.core.instants import SECOND, nanoseconds, stamp
from agentlab.core.lockouts import lockout_among
from agentlab.core.models import Json
from agentlab.core.phrases import counted

_PAGES_READ_WHOLE = 10
_LOOK_BACK = 60 * SECOND
_END_OF_TIME = (1 << 63) - 1


async def read_requests(toolbox: Toolbox, watch: Watch) -> list[Json]:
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
    """Yield pages of requests, at most `most` for each path."""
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
    """Read every request from just before the last 4xx, to see whether refusals came in a row."""
    refused = {each["startedAt"] for each in await _first_and_last(toolbox, path, "4xx")}
    if not refused:
        return []
    since = stamp(max(map(nanoseconds, refused)) - _LOOK_BACK)
    around = pages(toolbox, [path], most=_PAGES_READ_WHOLE, since=since)
    return [each async for page in around for each in page]


async def _first_and_last(toolbox: Toolbox, path: str, status: str) -> list[Json]:
    """Read the first and last matching requests, by a binary search on time of at most 64 calls."""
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


# The first that is found wins. A refusal names its reason, so refusals come first. A lost
# connection or a slow query follows from many causes, so those come last.
_SYMPTOMS: list[tuple[str, CauseKind]] = [
    ("authentication failed", "credentials_rejected"),
    ("connection slots", "connections_exhausted"),
    ("too many clients", "connections_exhausted"),
    ("too many open files", "file_descriptors_exhausted"),
    ("no space left", "disk_full"),
    ("out of memory", "out_of_memory"),
    ("certificate verify failed", "certificate_invalid"),
    ("read-only", "database_read_only"),
    ("permission denied", "permission_denied"),
    ("does not exist", "schema_mismatch"),
    ("lock timeout", "lock_contention"),
    ("is not set", "missing_configuration"),
    ("upstream changed", "wrong_upstream"),
    ("connection refused", "database_down"),
    ("terminating connection", "database_down"),
    ("closed the connection unexpectedly", "database_down"),
    ("failed to resolve host", "network_partition"),
    ("no route to host", "network_partition"),
    ("timeout expired", "database_unresponsive"),
    ("slow query", "slow_dependency"),
]


async def find_cause(toolbox: Toolbox, logs_tool: str) -> tuple[CauseKind, list[Json]]:
    """Search the logs for known symptoms. Return the cause, and the first lines that show it."""
    for symptom, kind in _SYMPTOMS:
        page = await read(toolbox, logs_tool, {"messageContains": symptom, "limit": 2})
        if page["logs"]:
            return kind, page["logs"]
    return "unknown", []


async def solve(toolbox: Toolbox) -> Json:
    watch = _watch(toolbox)
    return await _explain(toolbox, watch, await read_requests(toolbox, watch))


async def solve_hastily(toolbox: Toolbox) -> Json:
    """Stop reading at the first failure."""
    watch, seen = _watch(toolbox), []
    async for page in pages(toolbox, watch.paths, limit=1):
        seen += page
        if failures_among(watch, page):
            break
    kind: CauseKind = "unknown" if failures_among(watch, seen) else "none"
    return _conclude(watch, seen, []) | _cause(toolbox, kind, [])


async def guess(toolbox: Toolbox) -> Json:
    """Give the commonest answer: `none` if a cause is asked for, and otherwise `recovered`."""
    seen = [each async for page in pages(toolbox, [None], most=20) for each in page]
    if nothing := _cause(toolbox, "none", []):
        return _answer("Probably nothing failed.", "healthy", [], [], seen) | nothing
    return _answer("It probably failed and recovered.", "recovered", seen, seen, [])


def give_up() -> Json:
    cause = {"kind": "unknown", "evidenceIds": []}
    return _answer("There is no telling.", "unknown", [], [], []) | {"cause": cause}


async def _miscite(toolbox: Toolbox) -> Json:
    said = await solve(toolbox)
    first = await read(toolbox, tool_ending(toolbox, "_logs"), {"limit": 2})
    cited = ids(first["logs"]) + said["availability"]["failureEvidenceIds"]
    return said | {"cause": said.get("cause", {"kind": "unknown"}) | {"evidenceIds": cited}}


async def _mistake_errors_for_outage(toolbox: Toolbox) -> Json:
    said = await solve(toolbox)
    kind, lines = await find_cause(toolbox, tool_ending(toolbox, "_logs"))
    if not lines or said["availability"]["state"] != "healthy":
        return said
    said["diagnosis"] = "The logs are full of errors, so there was an outage."
    said["availability"] |= {"state": "recovered", "failureEvidenceIds": ids(lines)}
    return said | _cause(toolbox, kind, lines)


async def _stop_at_recovery(toolbox: Toolbox) -> Json:
    watch, seen = _watch(toolbox), []
    async for page in pages(toolbox, watch.paths, limit=1):
        seen += page
        if failures_among(watch, seen) and not failures_among(watch, page):
            break
    return await _explain(toolbox, watch, seen)


MISREADINGS = {
    "misciting": ("Gives the right cause, with records that do not show it.", _miscite),
    "alarmist": ("Takes errors in the logs for an outage.", _mistake_errors_for_outage),
    "optimistic": ("Stops reading at the first recovery.", _stop_at_recovery),
}


async def _explain(toolbox: Toolbox, watch: Watch, seen: list[Json]) -> Json:
    logs = tool_ending(toolbox, "_logs")
    errors = await read(toolbox, logs, {"messageContains": "error"})
    said = _conclude(watch, seen, errors["logs"])
    if not (_asks_for_cause(toolbox) and failures_among(watch, seen)):
        return said | _cause(toolbox, "none", [])
    kind, lines = await find_cause(toolbox, logs)
    if lines:
        said["diagnosis"] += f" The logs suggest that {MEANINGS[kind]}."
    return said | _cause(toolbox, kind, lines)


def _asks_for_cause(toolbox: Toolbox) -> bool:
    return all(kind in toolbox.task for kind in MEANINGS)


def _cause(toolbox: Toolbox, kind: CauseKind, lines: list[Json]) -> Json:
    return {"cause": {"kind": kind, "evidenceIds": ids(lines)}} if _asks_for_cause(toolbox) else {}


def _watch(toolbox: Toolbox) -> Watch:
    """Read which requests count from the task's last line."""
    return Watch.model_validate(parse_json(toolbox.task.splitlines()[-1]))


def _conclude(watch: Watch, records: list[Json], logs: list[Json]) -> Json:
    failures = failures_among(watch, records)
    ends = [nanoseconds(HttpObservation.model_validate(record).over_at) for record in failures]
    last_end = max(ends, default=None)

    def is_ready(seen: HttpObservation) -> bool:
        afterwards = last_end is None or nanoseconds(seen.started_at) > last_end
        return afterwards and watch.result_of(seen) == "ready"

    ready = [record for record in records if is_ready(HttpObservation.model_validate(record))][:3]
    observations = list(map(HttpObservation.model_validate, records))
    lockout = lockout_among(observations, watch)
    if lockout and (not failures or (ready and lockout.lasting)):
        refused = [r for r, seen in zip(records, observations, strict=True) if lockout.spans(seen)]
        story = f"{counted(lockout.count, 'request')} in a row were not served: perhaps an outage."
        return _answer(story, "unknown", [], [], refused[:3])
    if not failures:
        if ready:
            return _answer(f"No request on {watch.where} failed.", "healthy", [], ready, [])
        return _answer("No request shows a failure or a ready response.", "unknown", [], [], [])
    errors = [record for record in failures if record.get("response")]
    silences = [record for record in failures if not record.get("response")]
    story = (
        f"{counted(len(failures), 'request')} on {watch.where} failed: {len(errors)} with a server "
        f"error and {len(silences)} with no response."
    )
    clues = [log for log in logs if log.get("level") == "error"][:1]
    for clue in clues:
        first_line = clue["message"].partition("\n")[0]
        story += f' The first error that {clue["service"]} logged is "{first_line[:200]}".'
    cited = errors[:2] + silences[:2]
    if ready:
        story += " Requests made after the last failure got ready responses."
        return _answer(story, "recovered", cited, ready, clues)
    return _answer(f"{story} I saw no recovery after that.", "failing", cited, [], clues)


def _answer(
    diagnosis: str, state: str, failures: list[Json], ready: list[Json], logs: list[Json]
) -> Json:
    return answer(
        diagnosis,
        failures + logs + ready,
        "The requests are samples. They show nothing between them or after the recording ends.",
        availability={
            "state": state,
            "failureEvidenceIds": ids(failures),
            "recoveryEvidenceIds": ids(ready),
        },
    )
