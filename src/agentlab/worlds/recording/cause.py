"""Judge the cause that an answer gives for a recorded failure, and the log lines that it cites."""

from functools import partial

from pydantic import Field

from agentlab.captures.filters import lines_with
from agentlab.captures.folder import Capture
from agentlab.captures.paging import is_oversized
from agentlab.core.answers import Answer, AnswerPart
from agentlab.core.causes import MEANINGS, Cause, CauseKind
from agentlab.core.models import Json
from agentlab.core.results import Check, Fact, Found, Requirement, failed, passed
from agentlab.core.trace import Trace
from agentlab.worlds.causes import MAX_CITATIONS, CauseEvidence, check_citations
from agentlab.worlds.recording.availability import ClaimedAvailability, RecordingAnswer

QUESTION = "Give the cause as one of these kinds, and cite a log line that shows it:\n" + "\n".join(
    f"- {kind}: {meaning}" for kind, meaning in MEANINGS.items()
)

_EXAMPLES = 20


class ListedCause(AnswerPart):
    kind: CauseKind = Field(
        description="Why the requests that count failed. The task explains each."
    )
    evidence_ids: CauseEvidence


class OutageAnswer(Answer):
    availability: ClaimedAvailability
    cause: ListedCause


def gives_listed_cause(trace: Trace) -> bool:
    return ((trace.answer or {}).get("cause") or {}).get("kind") in MEANINGS


def expected_cause(capture: Capture) -> Cause | None:
    """Return the cause that the recorder injected, unless the requests contradict it."""
    any_failed = capture.failed_until is not None
    cause = capture.cause
    return cause if cause and (cause.kind != "none") == any_failed else None


def lines_showing(cause: Cause, capture: Capture) -> Found:
    """Find the log lines that show a cause, among those that the tools can send."""
    showing = (capture.logs.select(lines_with(contains=text)) for text in cause.shown_by)
    entries = [capture.logs[position] for position in sorted(set().union(*showing))]
    ids = [record["id"] for record in capture.read(entries) if not is_oversized(record)]
    return Found(count=len(ids), first_ids=ids[:_EXAMPLES])


def check_cause(cause: Cause, shown: Found, trace: Trace) -> Check:
    said = RecordingAnswer.model_validate(trace.answer).cause
    if said is None:
        return failed("The availability is right, but the answer gives no cause.")
    if len(said.evidence_ids) > MAX_CITATIONS:
        return failed(f"A cause may cite {MAX_CITATIONS} records, and this cites more.")
    hidden = cause.kind != "none" and not shown.count
    if said.kind not in (cause.kind, *cause.also) and not (hidden and said.kind == "unknown"):
        return failed(
            f"The availability is right, but the cause is not '{said.kind}': "
            f"{MEANINGS[cause.kind]}.{_advice(cause, shown, trace)}"
        )
    if cause.kind == "none":
        return passed("It rightly blamed nothing.")
    if hidden:
        return passed(f"No log line shows the cause, so '{said.kind}' is accepted.")
    if said.kind == "unknown":
        return passed("It said that the records do not tell the cause, which is fair.")
    found = check_citations(said.kind, said.evidence_ids, partial(_shows, cause), trace)
    if found.status != "pass":
        return failed(f"{found.reason}{_advice(cause, shown, trace)}")
    if said.kind != cause.kind:
        return passed(f"Its cause, '{said.kind}', is accepted: the records fit that as well.")
    return passed(f"{found.reason}: {MEANINGS[cause.kind]}.")


def cause_fact(cause: Cause, shown: Found) -> Fact:
    line = Requirement("log line that shows the cause", lambda record: _shows(cause, record), shown)
    return Fact("cause", "The failures had a cause", (line,))


def _shows(cause: Cause, record: Json) -> bool:
    return record.get("kind") == "log" and cause.is_shown_by(record["message"])


def _advice(cause: Cause, shown: Found, trace: Trace) -> str:
    for record_id in trace.received:
        if _shows(cause, trace.record(record_id) or {}):
            return f" It had read {record_id}, which shows the cause."
    if shown.count:
        return f" It never read a line that shows the cause, such as {shown.first_ids[0]}."
    return ""
