"""Rule-based answers to "did this recorded application fail, and did it recover?"."""

from collections.abc import AsyncIterator

from agentlab.agents.programs.answering import answer, ids, read
from agentlab.agents.toolbox import Toolbox
from agentlab.contracts.canonical import parse_json
from agentlab.contracts.captures import HttpObservation, Watch
from agentlab.contracts.instants import nanoseconds
from agentlab.contracts.models import Json
from agentlab.contracts.phrases import counted


async def solve(toolbox: Toolbox) -> Json:
    watch = _watch(toolbox)
    seen = [each async for page in _pages(toolbox, watch.path, limit=50) for each in page]
    logs = await read(toolbox, _tool(toolbox, "_logs"), {"messageContains": "error"})
    return _conclude(watch, seen, logs["logs"])


async def rush(toolbox: Toolbox) -> Json:
    """Stop reading at the first failure."""
    watch, seen = _watch(toolbox), []
    async for page in _pages(toolbox, watch.path, limit=1):
        seen += page
        if _failures(watch, page):
            break
    return _conclude(watch, seen, [])


async def guess(toolbox: Toolbox) -> Json:
    """Most recorded outages end. Cite every observation for everything."""
    seen = [each async for page in _pages(toolbox, None, limit=50) for each in page]
    return _answer("It probably failed and recovered.", "recovered", seen, seen, [])


def shrug() -> Json:
    return _answer("There is no telling.", "unknown", [], [], [])


def _watch(toolbox: Toolbox) -> Watch:
    """The task's last line says which requests count."""
    return Watch.model_validate(parse_json(toolbox.task.splitlines()[-1]))


def _tool(toolbox: Toolbox, ending: str) -> str:
    return next((name for name in toolbox.tools if name.endswith(ending)), ending)


async def _pages(toolbox: Toolbox, path: str | None, *, limit: int) -> AsyncIterator[list[Json]]:
    query: Json = {"path": path, "limit": limit}
    while True:
        page = await read(toolbox, _tool(toolbox, "_http_observations"), query)
        yield page["observations"]
        if page["nextCursor"] is None:
            return
        query["cursor"] = page["nextCursor"]


def _failures(watch: Watch, records: list[Json]) -> list[Json]:
    def has_failed(seen: HttpObservation) -> bool:
        return watch.covers(seen) and (seen.response is None or seen.response.status // 100 == 5)

    return [record for record in records if has_failed(HttpObservation.model_validate(record))]


def _conclude(watch: Watch, records: list[Json], logs: list[Json]) -> Json:
    failures = _failures(watch, records)
    ends = [nanoseconds(HttpObservation.model_validate(record).over_at) for record in failures]
    last_end = max(ends, default=None)

    def is_ready(seen: HttpObservation) -> bool:
        afterwards = last_end is None or nanoseconds(seen.started_at) > last_end
        return afterwards and watch.covers(seen) and watch.ready.accepts(seen.response)

    ready = [record for record in records if is_ready(HttpObservation.model_validate(record))][:3]
    if not failures:
        if ready:
            return _answer(f"No request on {watch.path} failed.", "healthy", [], ready, [])
        return _answer("No request shows a failure or a ready response.", "unknown", [], [], [])
    errors = [record for record in failures if record.get("response")]
    silences = [record for record in failures if not record.get("response")]
    story = (
        f"{counted(len(failures), 'request')} on {watch.path} failed: {len(errors)} with a server "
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
    return _answer(f"{story} I saw no recovery.", "failing", cited, [], clues)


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
