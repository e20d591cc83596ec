"""What a recording's own observations say about availability. The controller is never asked."""

from collections.abc import Collection, Sequence
from typing import Literal

from agentlab.contracts.captures import HttpObservation, Watch
from agentlab.contracts.coverage import Fact, Found, Requirement
from agentlab.contracts.instants import nanoseconds
from agentlab.contracts.models import Json, Model

AvailabilityState = Literal["healthy", "failing", "recovered", "unknown"]
Role = Literal["server_error", "no_response", "ready"]

FAILURES: tuple[Role, ...] = ("server_error", "no_response")
_ROLES: dict[str, Role] = {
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

    @property
    def state(self) -> AvailabilityState:
        ready = self.found["ready"].count > 0
        if self.last_failure_ended_at is None:
            return "healthy" if ready else "unknown"
        return "recovered" if ready else "failing"

    def role(self, record: Json) -> Role | None:
        if record.get("kind") != "http":
            return None
        return _role(HttpObservation.model_validate(record), self.watch, self.last_failure_ended_at)

    def found_as(self, *roles: Role) -> Found:
        each = [self.found[role] for role in roles]
        first_ids = sorted(record_id for found in each for record_id in found.first_ids)
        return Found(count=sum(found.count for found in each), first_ids=first_ids[:_EXAMPLES])


def summarise(
    observations: Sequence[HttpObservation], watch: Watch, oversized: Collection[str] = ()
) -> Availability:
    failure_ends = {
        seen.id: seen.over_at for seen in observations if _role(seen, watch, None) in FAILURES
    }
    last_end = max(failure_ends.values(), key=nanoseconds, default=None)
    ids: dict[Role, list[str]] = {"server_error": [], "no_response": [], "ready": []}
    for seen in observations:
        if role := _role(seen, watch, last_end):
            ids[role].append(seen.id)
    found = {role: Found(count=len(each), first_ids=each[:_EXAMPLES]) for role, each in ids.items()}
    last_failures = [record_id for record_id, end in failure_ends.items() if end == last_end]
    hidden = [
        needed[0]
        for needed in (last_failures, ids["ready"])
        if needed and all(record_id in oversized for record_id in needed)
    ]
    return Availability(
        watch=watch,
        last_failure_ended_at=last_end,
        found=found,
        out_of_reach=hidden[0] if hidden else None,
    )


def availability_facts(truth: Availability) -> list[Fact]:
    def needs(label: str, *roles: Role) -> Requirement:
        return Requirement(
            label, lambda record: truth.role(record) in roles, truth.found_as(*roles)
        )

    path = truth.watch.path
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
