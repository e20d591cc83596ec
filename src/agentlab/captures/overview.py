"""A capture at a glance, from which an agent chooses what to read."""

import functools
from collections import Counter

from agentlab.captures.filters import NONE, path_in
from agentlab.captures.folder import Capture
from agentlab.captures.index import UNTIMED
from agentlab.contracts.instants import stamp
from agentlab.contracts.models import Model

MOST_LISTED = 50
_LONGEST_NAME = 200


class ServiceCount(Model):
    service: str
    logs: int
    by_level: dict[str, int]


class PathCount(Model):
    path: str
    observations: int


class Overview(Model):
    """Services and paths come most frequent first, and the rest of each are only counted."""

    started_at: str | None
    ended_at: str | None
    log_count: int
    untimed_log_count: int
    by_level: dict[str, int]
    services: list[ServiceCount]
    unlisted_services: int
    observation_count: int
    by_status: dict[str, int]
    paths: list[PathCount]
    unlisted_paths: int


@functools.lru_cache(maxsize=4)
def overview_of(capture: Capture) -> Overview:
    levels: Counter[str] = Counter()
    services: dict[str, Counter[str]] = {}
    for group, size in capture.logs.sizes().items():
        levels[group.level or NONE] += size
        services.setdefault(group.service, Counter())[group.level or NONE] += size
    statuses: Counter[str] = Counter()
    for requests, size in capture.observations.sizes().items():
        statuses[str(requests.status or NONE)] += size
    paths = Counter(map(path_in, capture.observations.texts()))
    busiest = _listed(Counter({name: counts.total() for name, counts in services.items()}))
    commonest = _listed(paths)
    span = capture.span
    return Overview(
        started_at=stamp(span[0]) if span else None,
        ended_at=stamp(span[1]) if span else None,
        log_count=len(capture.logs),
        untimed_log_count=capture.logs.times.count(UNTIMED),
        by_level=levels,
        services=[ServiceCount(service=s, logs=n, by_level=services[s]) for s, n in busiest],
        unlisted_services=len(services) - len(busiest),
        observation_count=len(capture.observations),
        by_status=dict(sorted(statuses.items())),
        paths=[PathCount(path=path, observations=count) for path, count in commonest],
        unlisted_paths=len(paths) - len(commonest),
    )


def _listed(counts: Counter[str]) -> list[tuple[str, int]]:
    return [each for each in counts.most_common(MOST_LISTED) if len(each[0]) <= _LONGEST_NAME]
