"""Find runs of refused requests, which keep a recording from counting as healthy or recovered.

One 401 is a client's mistake. A long run of them may be an outage that has no 5xx status.
A path that is still failing at the end counts too, however well the other paths answer.

A refusal is a status in `_DENIED` or, on a path that was ready before, any 4xx, a wrong body or a
temporary redirect. The constants below say how long a run must be, by where it lies.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from agentlab.core.captures import HttpObservation, RequestResult, Watch
from agentlab.core.instants import Instant, nanoseconds, stamp
from agentlab.core.models import Model

_DENIED = (401, 403, 407, 429)
_REDIRECTED = (302, 303, 307)
_NOT_MODIFIED = 304
_ID_SEGMENT = re.compile(r"(?<=/)(?!v\d+(?:/|$))[^/]*\d[^/]*")

_OF_PROBES = 2
_AT_THE_END = 3
_WITH_A_LARGE_SHARE = 5
_LARGE_SHARE = 0.1
_ANYWHERE = 10
_NEAR_THE_END = 10


class Lockout(Model):
    """A run of refused requests. `lasting` says that no ready response ended it."""

    count: int
    since: Instant
    until: Instant
    lasting: bool

    def spans(self, seen: HttpObservation) -> bool:
        return nanoseconds(self.since) <= nanoseconds(seen.started_at) <= nanoseconds(self.until)


class Outcome(NamedTuple):
    """One watched request. `at` is in nanoseconds, and `path` has no query."""

    at: int
    path: str
    status: int | None
    result: RequestResult


class _Refusal(NamedTuple):
    at: int
    was_ready: bool


class _Run(NamedTuple):
    """Requests with no ready response between. `kind` says which requests were looked at."""

    requests: list[_Refusal]
    kind: Literal["all", "one path", "one path's failures"]
    lasting: bool


def lockout_among(records: Iterable[HttpObservation], watch: Watch) -> Lockout | None:
    """Return the lockout among whole records, as `find_lockout` finds it."""
    covered = list(filter(watch.covers, records))
    outcomes = [
        Outcome(
            nanoseconds(seen.started_at),
            seen.path.partition("?")[0],
            seen.response.status if seen.response else None,
            watch.result_of(seen),
        )
        for seen in covered
    ]
    outcomes.sort(key=lambda outcome: outcome.at)
    probes = any(seen.deadline_ms for seen in covered)
    return find_lockout(outcomes, len(outcomes), watch, probes=probes)


def find_lockout(
    outcomes: Iterable[Outcome], total: int, watch: Watch, *, probes: bool
) -> Lockout | None:
    """Return the last lockout, preferring one that lasts, among `total` outcomes in time order.

    `probes` says that they are the recorder's own requests, and so are known to be valid.
    """
    found = []
    for refusals, kind, lasting in _runs(outcomes, total, watch):
        count, regressions = len(refusals), sum(each.was_ready for each in refusals)
        large = count >= max(_WITH_A_LARGE_SHARE, _LARGE_SHARE * total)
        decisive = regressions >= (_OF_PROBES if probes else _ANYWHERE) or (
            lasting and count >= _AT_THE_END
        )
        if large or (decisive and kind != "one path"):
            found.append((lasting, refusals[-1].at, count, refusals[0].at))
    if not found:
        return None
    lasting, until, count, since = max(found)
    return Lockout(count=count, since=stamp(since), until=stamp(until), lasting=lasting)


def _runs(outcomes: Iterable[Outcome], total: int, watch: Watch) -> Iterator[_Run]:
    served: set[str] = set()
    overall: list[_Refusal] = []
    by_path: dict[str, list[_Refusal]] = defaultdict(list)
    failures: dict[str, list[_Refusal]] = defaultdict(list)
    failed_lately: set[str] = set()
    for number, (at, path, status, result) in enumerate(outcomes, start=1):
        route = _ID_SEGMENT.sub("*", path)  # /orders/7 and /orders/8 fail and recover together.
        if result == "ready" or status == _NOT_MODIFIED:
            served.add(path)
            failures.pop(route, None)
            if overall:
                yield _Run(overall, "all", False)
                overall = []
            if route in by_path:
                yield _Run(by_path.pop(route), "one path", False)
        elif result in ("server-error", "no-response"):
            failures[route].append(_Refusal(at, False))
            if total - number <= _NEAR_THE_END:
                failed_lately.add(route)
        elif result == "inconclusive" and status:
            wrong = status >= 400 or (status in watch.ready.statuses and watch.ready.of_body)
            # A 404 on a path that never worked is a scanner's, or a mistyped address.
            if status in _DENIED or (wrong and path in served):
                overall.append(refusal := _Refusal(at, path in served))
                by_path[route].append(refusal)
            elif status in _REDIRECTED and path in served:  # As to a login page.
                overall.append(_Refusal(at, True))
    if overall:
        yield _Run(overall, "all", True)
    yield from (_Run(refusals, "one path", True) for refusals in by_path.values())
    yield from (_Run(failures[path], "one path's failures", True) for path in failed_lately)
