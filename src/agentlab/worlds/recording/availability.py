"""Work out a recording's availability from its requests, and judge an answer against it."""

import functools
import operator
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from agentlab.captures.folder import Capture
from agentlab.captures.paging import oversized_in
from agentlab.captures.watching import WatchResults, lockout_in, observations_at, watched
from agentlab.core.answers import Answer, AnswerPart
from agentlab.core.captures import EVERY_PATH, HttpObservation, RequestResult, Watch
from agentlab.core.instants import nanoseconds, stamp
from agentlab.core.lockouts import Lockout, lockout_among
from agentlab.core.models import Json, Model
from agentlab.core.results import Check, Fact, Found, Requirement, failed, not_evaluated, passed
from agentlab.core.trace import Trace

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
    """A summary of a recording's requests, of fixed size, from which any record can be judged."""

    watch: Watch
    last_failure_ended_at: str | None
    found: dict[Role, Found]
    out_of_reach: str | None = None
    """A record on which the state depends, and which is too large for any page."""
    requests: int | None = None
    """The number of requests in the capture. A run saved without it matches the path literally."""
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
        """Read a lockout as an outage, which its refusals may or may not be."""
        ends = filter(None, (self.last_failure_ended_at, lockout.until))
        ready = Found(count=0, first_ids=[]) if lockout.lasting else self.found["ready"]
        return _LockoutAsOutage.model_validate(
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


class _LockoutAsOutage(Availability):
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
    """Classify a request. A ready one counts only if it began after the last failure ended."""
    role = _ROLES.get(watch.result_of(seen))
    if role == "ready" and last_failure_end is not None:
        return role if nanoseconds(seen.started_at) > nanoseconds(last_failure_end) else None
    return role


class ClaimedAvailability(AnswerPart):
    state: AvailabilityState = Field(
        description="Of the requests that count, over the whole recording. healthy: none failed. "
        "failing: no ready response followed the last failure. recovered: one did. "
        "unknown: they show neither a failure nor a ready response, or a run of refused requests "
        "(such as 401s) or a path that is still failing leaves it open."
    )
    failure_evidence_ids: list[str] = Field(
        description="Observations of those requests that got a 5xx or no response."
    )
    recovery_evidence_ids: list[str] = Field(
        description="Observations of ready responses to requests that started after the last "
        "failure ended."
    )


class ClaimedCause(AnswerPart):
    kind: str
    evidence_ids: list[str]


class RecordingAnswer(Answer):
    availability: ClaimedAvailability
    cause: ClaimedCause | None = None


def check_availability(truth: Availability, trace: Trace) -> Check:
    if truth.requests == 0:
        return not_evaluated(
            "The capture holds no requests, so there is nothing to judge the answer against. "
            "`agentlab case new NAME --capture ID` makes a case that says what is right."
        )
    if truth.out_of_reach:
        return not_evaluated(
            f"No agent could know the answer: it depends on {truth.out_of_reach}, which is too "
            "large for any page."
        )
    said = RecordingAnswer.model_validate(trace.answer).availability
    if not truth.lockout:
        truth = _with_lockout_in_trace(truth, trace)
    if truth.lockout and truth.state == "unknown":
        as_outage = truth.with_lockout_as_failure(truth.lockout)
        truth = as_outage if said.state == as_outage.state else truth
    if said.state != truth.state:
        actual, advice = _describe_truth(truth), _unread(truth, trace)
        return failed(f"The agent answered '{said.state}', but {actual}.{advice}")
    path = truth.watch.where
    claims: list[tuple[str, list[str], Sequence[Role], str, bool]] = [
        (
            "failure",
            said.failure_evidence_ids,
            FAILURES,
            f"a failed request on {path}",
            truth.state in ("failing", "recovered"),
        ),
        (
            "recovery",
            said.recovery_evidence_ids,
            ("ready",),
            f"a ready response on {path} after the last failure",
            truth.state == "recovered",
        ),
    ]
    for name, ids, roles, meaning, required in claims:
        cited = _roles(truth, trace, ids)
        qualifying = sum(role in roles for role in cited)
        if required and not cited:
            return failed(f"The conclusion is right, but no observation is cited for the {name}.")
        if cited and 2 * qualifying <= len(cited):
            return failed(
                f"The conclusion is right, but its {name} evidence is not: {qualifying} of the "
                f"{len(cited)} cited show {meaning}, and more than half must."
            )
    if truth.state == "healthy" and "ready" not in _roles(truth, trace, trace.cited):
        return failed(f"The conclusion is right, but it cites no ready response on {path}.")
    if truth.state == "unknown" and not _read_observations(truth, trace):
        return failed(f"The conclusion is a guess: the agent never read the requests on {path}.")
    return passed(
        f"The agent rightly answered '{said.state}', with support: {_describe_truth(truth)}."
    )


def _with_lockout_in_trace(truth: Availability, trace: Trace) -> Availability:
    """Find a lockout in a run sealed before lockouts were observed, if it read every request."""
    records = (deliveries[0].record for deliveries in trace.received.values())
    requests = [record for record in records if record.get("kind") == "http"]
    if len(requests) != truth.requests:
        return truth
    lockout = lockout_among(map(HttpObservation.model_validate, requests), truth.watch)
    return truth.model_copy(update={"lockout": lockout})


def _roles(truth: Availability, trace: Trace, ids: Sequence[str]) -> list[Role | None]:
    """Classify each distinct citation that is not a log line."""
    records = [trace.record(record_id) or {} for record_id in dict.fromkeys(ids)]
    return [truth.role(record) for record in records if record.get("kind") != "log"]


def _read_observations(truth: Availability, trace: Trace) -> bool:
    return any(
        read.records_field == "observations"
        and read.input.get("path") in (None, EVERY_PATH, *truth.watch.paths)
        for read in trace.reads
    )


def _describe_truth(truth: Availability) -> str:
    path = truth.watch.where
    if truth.lockout and truth.state == "unknown":
        end = "the end" if truth.lockout.lasting else f"{truth.lockout.until[:19]}Z"
        refused = f"{truth.lockout.count:,} requests in a row were not served"
        return f"{refused} from {truth.lockout.since[:19]}Z to {end}, which may be an outage"
    subject = "the application" if EVERY_PATH in truth.watch.paths else path
    return {
        "healthy": f"no request on {path} failed",
        "failing": f"{subject} failed and had not recovered when the recording ended",
        "recovered": f"{subject} failed and then recovered",
        "unknown": f"the recording shows neither a failure nor a ready response on {path}",
    }[truth.state]


def _unread(truth: Availability, trace: Trace) -> str:
    """Point at what the agent would have had to read to know better."""
    seen = set(_roles(truth, trace, list(trace.received)))
    if truth.last_failure_ended_at and not seen.intersection(FAILURES):
        return f" It never read a failed request, such as {truth.found_as(*FAILURES).first_ids[0]}."
    if truth.state == "recovered" and "ready" not in seen:
        return f" It never read as far as the recovery, at {truth.found['ready'].first_ids[0]}."
    return ""
