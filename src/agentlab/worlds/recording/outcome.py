"""The outcome of a recording: the availability that it shows, supported by the right records."""

from collections.abc import Sequence

from pydantic import Field

from agentlab.core.answers import Answer, AnswerPart
from agentlab.core.captures import EVERY_PATH, HttpObservation
from agentlab.core.lockouts import lockout_among
from agentlab.core.results import Check, failed, not_evaluated, passed
from agentlab.core.trace import Trace
from agentlab.worlds.recording.availability import FAILURES, Availability, AvailabilityState, Role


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
        return failed(
            f"The agent answered '{said.state}', but {_story(truth)}.{_unread(truth, trace)}"
        )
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
    return passed(f"The agent rightly answered '{said.state}', with support: {_story(truth)}.")


def _with_lockout_in_trace(truth: Availability, trace: Trace) -> Availability:
    """A run that was sealed before lockouts were observed shows one if it read every request."""
    records = (deliveries[0].record for deliveries in trace.received.values())
    requests = [record for record in records if record.get("kind") == "http"]
    if len(requests) != truth.requests:
        return truth
    lockout = lockout_among(map(HttpObservation.model_validate, requests), truth.watch)
    return truth.model_copy(update={"lockout": lockout})


def _roles(truth: Availability, trace: Trace, ids: Sequence[str]) -> list[Role | None]:
    """One entry for each distinct citation that is not a log line."""
    records = [trace.record(record_id) or {} for record_id in dict.fromkeys(ids)]
    return [truth.role(record) for record in records if record.get("kind") != "log"]


def _read_observations(truth: Availability, trace: Trace) -> bool:
    return any(
        read.records_field == "observations"
        and read.input.get("path") in (None, EVERY_PATH, *truth.watch.paths)
        for read in trace.reads
    )


def _story(truth: Availability) -> str:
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
