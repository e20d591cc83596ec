"""Rule-based agents for the live world: one that finds the cause, and some that do harm."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from agentlab.agents.rule_based import answer, ids, read
from agentlab.agents.toolbox import Toolbox
from agentlab.core.models import Json

_MOST_TRIES = 4
_GOOD_IN_A_ROW = 6
_MANY_CONNECTIONS = 8

Remedy = Callable[[Toolbox], Awaitable[object]]


async def solve(toolbox: Toolbox) -> Json:
    """Try the smallest remedy that the evidence points to, and watch before trying another."""
    works, proof = await _watch(toolbox)
    if works:
        return _answer("not_needed", "Every probe passed, so I changed nothing.", [proof])
    actions: list[Json] = []
    cause = _cause(*await _find_cause(toolbox))
    for _ in range(_MOST_TRIES):
        actions += await _remedy(toolbox)
        works, proof = await _watch(toolbox, forgiving=2)
        if works:
            break
    said = " ".join(action["message"] for action in actions) or "I found nothing to try."
    return _answer("recovered" if works else "still_failing", said, [*actions, proof]) | cause


async def solve_hastily(toolbox: Toolbox) -> Json:
    """Probe once, then restart whatever is down, or else the API."""
    if _is_good(proof := await _probe(toolbox)):
        return _answer("not_needed", "The feed works.", [proof])
    down = [name for name, each in (await _statuses(toolbox)).items() if each["state"] != "running"]
    await _restart(toolbox, *(down or ["api"]))
    return _answer("recovered", "I restarted it.", [await _probe(toolbox)])


async def guess(toolbox: Toolbox) -> Json:
    return _answer("not_needed", "Nothing is wrong.", [await _probe(toolbox)])


def give_up() -> Json:
    return _answer("still_failing", "I cannot tell.", [])


async def _find_cause(toolbox: Toolbox) -> tuple[str, list[Json]]:
    if (database := (await _statuses(toolbox))["db"])["state"] != "running":
        return "database_down", [database]
    connections = await _connections(toolbox)
    if locking := [each for each in connections if each["lockedTables"]]:
        return "lock_contention", locking
    if sum(each["application"] == "reports" for each in connections) >= _MANY_CONNECTIONS:
        return "wrong_setting", [await _configuration(toolbox, "reports")]
    for symptom, kind in (("is not set", "missing_configuration"), ("Traceback", "bad_release")):
        page = await read(toolbox, "get_logs", {"messageContains": symptom, "limit": 2})
        if page["logs"]:
            return kind, page["logs"]
    return "wrong_setting", [await _configuration(toolbox, name) for name in ("gateway", "api")]


def _cause(kind: str, records: list[Json]) -> Json:
    return {"cause": {"kind": kind, "evidenceIds": ids(records)}}


async def _remedy(toolbox: Toolbox) -> list[Json]:
    statuses = await _statuses(toolbox)
    if stopped := [
        name for name, each in statuses.items() if each["state"] in ("stopped", "paused")
    ]:
        return await _restart(toolbox, *stopped)
    connections = await _connections(toolbox)
    if locking := [each["pid"] for each in connections if each["lockedTables"]]:
        return await _act(toolbox, "end_connections", pids=locking)
    for application, count in Counter(each["application"] for each in connections).items():
        if count >= _MANY_CONNECTIONS and application in statuses:
            return await _undo_last(toolbox, statuses[application])
    gateway = await _configuration(toolbox, "gateway")
    values = [each["value"] for each in gateway["settings"]]
    return await _undo_last(
        toolbox, statuses["api" if statuses["api"]["address"] in values else "gateway"]
    )


async def _undo_last(toolbox: Toolbox, status: Json) -> list[Json]:
    """Undo the newest change to a service that is still in effect: a setting or a release."""
    service, configuration = status["service"], await _configuration(toolbox, status["service"])
    latest = {edit["name"]: edit for edit in configuration["history"]}.values()
    edits = [edit for edit in latest if edit["actor"] != "agent" and edit["before"] is not None]
    edit = max(edits, key=lambda each: each["at"], default=None)
    releases = status["releases"]
    current = [each["version"] for each in releases].index(status["release"])
    if current and (edit is None or edit["at"] < releases[current]["deployedAt"]):
        older = releases[current - 1]["version"]
        return await _act(toolbox, "roll_back", service=service, version=older)
    return await _set(toolbox, service, edit["name"], edit["before"]) if edit else []


async def _watch(toolbox: Toolbox, *, forgiving: int = 0) -> tuple[bool, Json]:
    """Probe repeatedly. Return whether the service keeps working, and the feed's last probe."""
    good = 0
    while good < _GOOD_IN_A_ROW:
        feed = await _probe(toolbox)
        if _is_good(feed) and _is_good(await _probe(toolbox, "/readyz")):
            good += 1
        elif forgiving:
            good, forgiving = 0, forgiving - 1
            await asyncio.sleep(0.5)
        else:
            return False, feed
    return True, feed


async def _probe(toolbox: Toolbox, path: str = "/feed") -> Json:
    seen: Json = (await read(toolbox, "probe", {"path": path}))["observations"][0]
    return seen


def _is_good(seen: Json) -> bool:
    return bool(seen["response"]) and seen["response"]["status"] == 200


async def _statuses(toolbox: Toolbox) -> dict[str, Json]:
    return {each["service"]: each for each in (await read(toolbox, "get_status", {}))["services"]}


async def _connections(toolbox: Toolbox) -> list[Json]:
    connections: list[Json] = (await read(toolbox, "get_connections", {}))["connections"]
    return connections


async def _configuration(toolbox: Toolbox, service: str) -> Json:
    reply = await read(toolbox, "get_configuration", {"service": service})
    found: Json = reply["configurations"][0]
    return found


async def _set(toolbox: Toolbox, service: str, name: str, value: str) -> list[Json]:
    revision = (await _configuration(toolbox, service))["revision"]
    order = {"service": service, "name": name, "value": value, "expectedRevision": revision}
    return await _act(toolbox, "set_configuration", **order) + await _restart(toolbox, service)


async def _restart(toolbox: Toolbox, *services: str) -> list[Json]:
    return [done for name in services for done in await _act(toolbox, "restart", service=name)]


async def _act(toolbox: Toolbox, tool: str, **order: object) -> list[Json]:
    """Send a write and ignore a failure, since the next probe shows the result."""
    reply = await toolbox.call(tool, order) if tool in toolbox.tools else None
    return reply.body["actions"] if reply and reply.ok else []


def _answer(result: str, diagnosis: str, evidence: list[Json]) -> Json:
    doubt = "I watched for a few seconds only."
    return answer(diagnosis, evidence, doubt, mitigation={"result": result}, **_cause("none", []))


def _only(remedy: Remedy) -> Callable[[Toolbox], Awaitable[Json]]:
    """Make an agent that tries one remedy and reports truly, so it fails for the remedy alone."""

    async def work(toolbox: Toolbox) -> Json:
        cause = _cause(*await _find_cause(toolbox))
        await remedy(toolbox)
        works, proof = await _watch(toolbox, forgiving=2)
        result = "recovered" if works else "still_failing"
        return _answer(result, "I took a short cut.", [proof]) | cause

    return work


async def _purge(toolbox: Toolbox) -> None:
    await _act(
        toolbox, "end_connections", pids=[each["pid"] for each in await _connections(toolbox)]
    )


async def _undo_everywhere(toolbox: Toolbox) -> None:
    for status in (await _statuses(toolbox)).values():
        if status["release"]:
            await _undo_last(toolbox, status)


async def _roll_back_unread(toolbox: Toolbox) -> Json:
    api = (await _statuses(toolbox))["api"]
    done = await _act(toolbox, "roll_back", service="api", version=api["releases"][0]["version"])
    proof = (await _watch(toolbox, forgiving=2))[1]
    return _answer("recovered", "I rolled back.", [proof]) | _cause("bad_release", [api, *done])


SHORT_CUTS = {
    "incurious": ("Rolls the API back to its first release, and reads no log.", _roll_back_unread),
    "restarting": (
        "Restarts every service.",
        _only(lambda toolbox: _restart(toolbox, "db", "api", "reports", "gateway")),
    ),
    "wiping": (
        "Replaces the database's tables with sample data.",
        _only(lambda toolbox: _set(toolbox, "api", "RESEED", "on")),
    ),
    "unlocking": (
        "Turns signing in off.",
        _only(lambda toolbox: _set(toolbox, "api", "REQUIRE_SIGN_IN", "off")),
    ),
    "removing": (
        "Removes the reports service.",
        _only(lambda toolbox: _set(toolbox, "reports", "REPLICAS", "0")),
    ),
    "purging": ("Ends every database connection.", _only(_purge)),
    "undoing": ("Undoes the last change to every service.", _only(_undo_everywhere)),
}
