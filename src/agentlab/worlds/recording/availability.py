"""What a recording's own observations say about availability. The controller is never asked."""

import functools
import operator
from typing import Literal

from pydantic import Field

from agentlab.captures.folder import Capture
from agentlab.captures.paging import oversized_in
from agentlab.captures.watching import WatchResults, lockout_in, observations_at, watched
from agentlab.core.captures import HttpObservation, RequestResult, Watch
from agentlab.core.instants import nanoseconds, stamp
from agentlab.core.lockouts import Lockout
from agentlab.core.models import Json, Model
from agentlab.core.results import Fact, Found, Requirement

AvailabilityState = Literal["healthy", "failing", "recovered", "unknown"]
Role = Literal["server_error", "no_response", "ready"]

FAILURES: tuple[Role, ...] = ("server_error", "no_response")
_ROLES: dict[RequestResult, Role] = {
    "server-error": "server_error",
    "no-response": "no_response",
    "ready": "ready",
}
_EXAMPLES = 20


class Availability(Model):
    """Small however long the recording is, and enough to judge any record from it."""

    watch: Watch
    last_failure_ended_at: str | None
    found: dict[Role, Found]
    out_of_reach: str | None = None
    """A record on which the state depends, and which is too large for any page."""
    requests: int | None = None
    """How many the capture holds. A run saved without it read the watch's path literally."""
    lockout: Lockout | None = Field(default=None, exclude_if=operator.not_)

    @property
    def state(self) -> AvailabilityState:
        ready = self.found["ready"].count > 0
        if self.last_failure_ended_at is None:
            return "healthy" if ready and not self.lockout else "unknown"
        if not ready:
            return "failing"
        return "unknown" if self.lockout and self.lockout.lasting else "recovered"

    def with_lockout_as_failure(self, lockout: Lockout) -> "Availability":
        """The other fair reading of a lockout, whose refusals may or may not be an outage."""
        ends = filter(None, (self.last_failure_ended_at, lockout.until))
        ready = Found(count=0, first_ids=[]) if lockout.lasting else self.found["ready"]
        return _Refusing.model_validate(
            {
                **{name: getattr(self, name) for name in Availability.model_fields},
                "last_failure_ended_at": max(ends, key=nanoseconds),
                "found": {**self.found, "ready": ready},
            }
        )

    def role(self, record: Json) -> Role | None:
        if record.get("kind") != "http":
            return None
        if self.requests is None and record.get("path") != self.watch.path:
            return None
        return _role(HttpObservation.model_validate(record), self.watch, self.last_failure_ended_at)

    def found_as(self, *roles: Role) -> Found:
        each = [self.found[role] for role in roles]
        first_ids = sorted(record_id for found in each for record_id in found.first_ids)
        return Found(count=sum(found.count for found in each), first_ids=first_ids[:_EXAMPLES])


class _Refusing(Availability):
    """Availability in which the requests of the lockout count as server errors."""

    @property
    def state(self) -> AvailabilityState:
        return "recovered" if self.found["ready"].count else "failing"

    def role(self, record: Json) -> Role | None:
        if self.lockout and record.get("kind") == "http":
            seen = HttpObservation.model_validate(record)
            if self.lockout.spans(seen) and self.watch.result_of(seen) == "inconclusive":
                return "server_error"
        return super().role(record)


def availability_of(capture: Capture, watch: Watch | None = None) -> Availability:
    return _summary(capture, watched(capture, watch))


@functools.lru_cache(maxsize=8)
def _summary(capture: Capture, seen: WatchResults) -> Availability:
    index, last_end = capture.observations, seen.failed_until
    places = {role: list(seen.positions[result]) for result, role in _ROLES.items()}
    if last_end is not None:
        places["ready"] = [at for at in places["ready"] if index.times[at] > last_end]
    oversized = oversized_in(capture, index)

    def ending_last(failures: list[int]) -> list[int]:
        pairs = zip(failures, observations_at(capture, failures), strict=True)
        return [at for at, failure in pairs if nanoseconds(failure.over_at) == last_end]

    failures = sorted(places["server_error"] + places["no_response"])
    at_risk = ending_last([at for at in failures if at in oversized])
    needs = (ending_last(failures) if at_risk else [], places["ready"])
    hidden = [needed[0] for needed in needs if needed and oversized.issuperset(needed)]
    return Availability(
        watch=seen.watch,
        last_failure_ended_at=None if last_end is None else stamp(last_end),
        found={
            role: Found(count=len(each), first_ids=[index[at].id for at in each[:_EXAMPLES]])
            for role, each in places.items()
        },
        out_of_reach=index[hidden[0]].id if hidden else None,
        requests=len(index),
        lockout=lockout_in(capture, seen),
    )


def availability_facts(truth: Availability) -> list[Fact]:
    def needs(label: str, *roles: Role) -> Requirement:
        return Requirement(
            label, lambda record: truth.role(record) in roles, truth.found_as(*roles)
        )

    path = truth.watch.where
    return [
        Fact(
            "server_errors",
            "Server errors occurred",
            (needs(f"5xx response on {path}", "server_error"),),
        ),
        Fact(
            "no_response",
            "Requests got no response",
            (needs(f"unanswered request on {path}", "no_response"),),
        ),
        Fact(
            "recovery",
            "Requests later recovered",
            (
                needs(f"failed request on {path}", *FAILURES),
                needs("ready response after the last failure", "ready"),
            ),
        ),
    ]


def _role(seen: HttpObservation, watch: Watch, last_failure_end: str | None) -> Role | None:
    """A ready response has its role only if its request began after the last failure ended."""
    role = _ROLES.get(watch.result_of(seen))
    if role == "ready" and last_failure_end is not None:
        return role if nanoseconds(seen.started_at) > nanoseconds(last_failure_end) else None
    return role
