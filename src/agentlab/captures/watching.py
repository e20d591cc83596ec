"""How each of a capture's requests went, by any watch. Few are read where the index can tell."""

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
class Watched:
    """`positions` are in the index of observations, and `failed_until` is in nanoseconds."""

    watch: Watch
    positions: dict[RequestResult, "array[int]"]
    failed_until: int | None


def watched(capture: Capture, watch: Watch | None = None) -> Watched:
    """By default, the watch in the capture's manifest."""
    return _watched(capture, (watch or capture.manifest.settings.watch).model_dump_json())


def observations_at(capture: Capture, positions: Iterable[int]) -> Iterator[HttpObservation]:
    entries = (capture.observations[position] for position in positions)
    return map(HttpObservation.model_validate, capture.read(entries))


def lockout_in(capture: Capture, seen: Watched) -> Lockout | None:
    """The run of refused requests among the watched ones, if there is one."""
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
    for at, group, text in index.filed():
        paths[at], statuses[at] = sys.intern(path_in(text)), group.status or 0
    order = [at for at, result in enumerate(results) if result != "other"]
    order.sort(key=index.times.__getitem__)
    outcomes = (Outcome(index.times[at], paths[at], statuses[at], results[at]) for at in order)
    probes = bool(next(observations_at(capture, unready[:1])).deadline_ms)
    return find_lockout(outcomes, len(order), seen.watch, probes=probes)


@functools.lru_cache(maxsize=8)
def _watched(capture: Capture, spelt: str) -> Watched:
    watch, index = Watch.model_validate_json(spelt), capture.observations
    own = capture.manifest.settings.watch
    if watch == own:
        filed = {result: array("I", index.select(_filed_as(result))) for result in _RESULTS}
        return Watched(watch, filed, capture.failed_until)
    positions = {result: array("I") for result in _RESULTS}
    on_path = Filter[RequestGroup](fits=path_among(watch.paths))
    if own == Watch(path=EVERY_PATH) and watch.authenticated is None and not watch.ready.of_body:
        for result in _RESULTS:
            positions[result].extend(index.select(replace(on_path, groups=_ending(watch, result))))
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
    return Watched(watch, positions, max((nanoseconds(f.over_at) for f in failures), default=None))


def _filed_as(result: RequestResult) -> Filter[RequestGroup]:
    return Filter(lambda group: group.result == result)


def _ending(watch: Watch, result: RequestResult) -> Callable[[RequestGroup], bool]:
    """For an index filed by every path and any 2xx, where an inconclusive 2xx was cut short."""

    def ends_so(group: RequestGroup) -> bool:
        if group.result in ("server-error", "no-response"):
            return result == group.result
        cut = group.result == "inconclusive" and group.status in range(200, 300)
        ready = group.status in watch.ready.statuses and not cut
        return result == ("ready" if ready else "inconclusive")

    return ends_so
