"""Runs of refused requests, which keep a recording from counting as healthy or recovered.

One 401 is a client's mistake. A long run of them may be an outage that has no 5xx status.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from agentlab.contracts.captures import HttpObservation, RequestResult, Watch
from agentlab.contracts.instants import Instant, nanoseconds, stamp
from agentlab.contracts.models import Model

_DENIED = (401, 403, 407, 429)
_REDIRECTED = (302, 303, 307)
_NOT_MODIFIED = 304

_OF_PROBES = 2
_AT_THE_END = 3
_WITH_A_LARGE_SHARE = 5
_LARGE_SHARE = 0.1
_ANYWHERE = 10


class Lockout(Model):
    """`lasting` says that no ready response ended it."""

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


def lockout_among(records: Iterable[HttpObservation], watch: Watch) -> Lockout | None:
    """`find_lockout`, for whole records."""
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
    return find_lockout(outcomes, watch, probes=any(seen.deadline_ms for seen in covered))


def find_lockout(outcomes: Sequence[Outcome], watch: Watch, *, probes: bool) -> Lockout | None:
    """The last lockout, preferring one that lasts. `probes` are known to be valid requests."""
    found = []
    for refusals, of_one_path, lasting in _runs(sorted(outcomes, key=lambda o: o.at), watch):
        count, regressions = len(refusals), sum(each.was_ready for each in refusals)
        large = count >= max(_WITH_A_LARGE_SHARE, _LARGE_SHARE * len(outcomes))
        decisive = regressions >= (_OF_PROBES if probes else _ANYWHERE) or (
            lasting and count >= _AT_THE_END
        )
        if large or (decisive and not of_one_path):
            found.append((lasting, refusals[-1].at, count, refusals[0].at))
    if not found:
        return None
    lasting, until, count, since = max(found)
    return Lockout(count=count, since=stamp(since), until=stamp(until), lasting=lasting)


def _runs(outcomes: list[Outcome], watch: Watch) -> Iterator[tuple[list[_Refusal], bool, bool]]:
    """Refusals with no ready response between, whether they are one path's, and if they last."""
    served: set[str] = set()
    overall: list[_Refusal] = []
    by_path: dict[str, list[_Refusal]] = defaultdict(list)
    for at, path, status, result in outcomes:
        if result == "ready" or status == _NOT_MODIFIED:
            served.add(path)
            if overall:
                yield overall, False, False
                overall = []
            if path in by_path:
                yield by_path.pop(path), True, False
        elif result == "inconclusive" and status:
            wrong = status >= 400 or (status in watch.ready.statuses and watch.ready.of_body)
            # A 404 on a path that never worked is a scanner's, or a mistyped address.
            if status in _DENIED or (wrong and path in served):
                overall.append(refusal := _Refusal(at, path in served))
                by_path[path].append(refusal)
            elif status in _REDIRECTED and path in served:  # As to a login page.
                overall.append(_Refusal(at, True))
    if overall:
        yield overall, False, True
    yield from ((refusals, True, True) for refusals in by_path.values())
