"""Classify a capture's requests under any watch, reading few where the index can tell."""

import functools
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import get_args

from agentlab.captures.filters import RequestGroup, path_among, path_in
from agentlab.captures.folder import Capture
from agentlab.captures.index import Filter
from agentlab.core.captures import EVERY_PATH, HttpObservation, RequestResult, Watch
from agentlab.core.instants import nanoseconds
from agentlab.core.lockouts import Lockout, Outcome, find_lockout

_RESULTS: tuple[RequestResult, ...] = get_args(RequestResult)


@dataclass(frozen=True, eq=False)
class WatchResults:
    """The positions of a capture's requests by result. `failed_until` is in nanoseconds."""

    watch: Watch
    positions: dict[RequestResult, "array[int]"]
    failed_until: int | None


def watched(capture: Capture, watch: Watch | None = None) -> WatchResults:
    """Classify a capture's requests under a watch, by default the one in its manifest."""
    return _watched(capture, (watch or capture.manifest.settings.watch).model_dump_json())


def observations_at(capture: Capture, positions: Iterable[int]) -> Iterator[HttpObservation]:
    entries = (capture.observations[position] for position in positions)
    return map(HttpObservation.model_validate, capture.read(entries))


def lockout_in(capture: Capture, seen: WatchResults) -> Lockout | None:
    """Return the run of refused requests among the watched ones, if there is one."""
    others = (result for result in _RESULTS if result not in ("ready", "other"))
    unready = [at for result in others for at in seen.positions[result][:1]]
    if not unready:
        return None
    index = capture.observations
    # Columns, since a tuple for each of a million requests would take hundreds of megabytes.
    results: list[RequestResult] = ["other"] * len(index)
    paths, statuses = [""] * len(index), array("H", [0]) * len(index)
    for result in _RESULTS:
        for at in seen.positions[result]:
            results[at] = result
    for at, group, text in index.grouped_texts():
        paths[at], statuses[at] = sys.intern(path_in(text)), group.status or 0
    order = [at for at, result in enumerate(results) if result != "other"]
    order.sort(key=index.times.__getitem__)
    outcomes = (Outcome(index.times[at], paths[at], statuses[at], results[at]) for at in order)
    probes = bool(next(observations_at(capture, unready[:1])).deadline_ms)
    return find_lockout(outcomes, len(order), seen.watch, probes=probes)


@functools.lru_cache(maxsize=8)
def _watched(capture: Capture, watch_json: str) -> WatchResults:
    watch, index = Watch.model_validate_json(watch_json), capture.observations
    own = capture.manifest.settings.watch
    if watch == own:
        by_result = {result: array("I", index.select(_with_result(result))) for result in _RESULTS}
        return WatchResults(watch, by_result, capture.failed_until)
    positions = {result: array("I") for result in _RESULTS}
    on_path = Filter[RequestGroup](fits=path_among(watch.paths))
    if own == Watch(path=EVERY_PATH) and watch.authenticated is None and not watch.ready.of_body:
        for result in _RESULTS:
            positions[result].extend(
                index.select(replace(on_path, groups=_groups_with_result(watch, result)))
            )
    else:
        chosen = array("I", index.select(on_path))
        for position, seen in zip(chosen, observations_at(capture, chosen), strict=True):
            positions[watch.result_of(seen)].append(position)
    covered = bytearray(len(index))
    for result in _RESULTS:
        for position in positions[result] if result != "other" else ():
            covered[position] = 1
    positions["other"] = array("I", (at for at, taken in enumerate(covered) if not taken))
    failures = observations_at(capture, positions["server-error"] + positions["no-response"])
    return WatchResults(
        watch, positions, max((nanoseconds(f.over_at) for f in failures), default=None)
    )


def _with_result(result: RequestResult) -> Filter[RequestGroup]:
    return Filter(lambda group: group.result == result)


def _groups_with_result(watch: Watch, result: RequestResult) -> Callable[[RequestGroup], bool]:
    """Return a test for the groups that have `result` under `watch`.

    The index must have been built for every path and any 2xx, so that an inconclusive 2xx is one
    whose body was cut short.
    """

    def has_result(group: RequestGroup) -> bool:
        if group.result in ("server-error", "no-response"):
            return result == group.result
        cut = group.result == "inconclusive" and group.status in range(200, 300)
        ready = group.status in watch.ready.statuses and not cut
        return result == ("ready" if ready else "inconclusive")

    return has_result
