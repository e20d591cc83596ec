"""The lab's own checks of a run, for each form of answer that a world can ask for."""

from dataclasses import dataclass

from pydantic import ValidationError

from agentlab.core.answers import Answer
from agentlab.core.cases import PinnedCapture
from agentlab.core.events import Answered, Observed, Receipt
from agentlab.core.models import explain
from agentlab.core.phrases import counted, listed
from agentlab.core.results import (
    Check,
    Ending,
    Evidence,
    EvidenceChecks,
    failed,
    not_evaluated,
    passed,
)
from agentlab.core.trace import Trace

VERSION = 1

_NOT_ASKED = "The case does not ask for evidence."


@dataclass(frozen=True)
class TextReply:
    """An answer in plain text. The lab checks only that the agent finished and replied."""

    def check(self, trace: Trace, ending: Ending, capture: PinnedCapture | None) -> Evidence:
        checks = EvidenceChecks(
            execution=_execution(ending),
            answer=_unanswered(trace, ending, "gave no reply") or passed("The agent replied."),
            tool_trace=check_trace(trace, capture),
        )
        return Evidence(checks=checks, missing_evidence_ids=[])


@dataclass(frozen=True)
class Diagnosis:
    """A submitted answer of a given shape, which may cite only what the lab delivered."""

    shape: type[Answer] = Answer
    must_read: bool = False
    must_cite: bool = False

    def check(self, trace: Trace, ending: Ending, capture: PinnedCapture | None) -> Evidence:
        missing = [cited for cited in trace.cited if trace.record(cited) is None]
        checks = EvidenceChecks(
            execution=_execution(ending),
            answer=_unanswered(trace, ending, "submitted no answer") or _shape(trace, self.shape),
            tool_trace=check_trace(trace, capture),
            retrieval=_retrieval(trace, ending) if self.must_read else not_evaluated(_NOT_ASKED),
            citations=_citations(trace, missing, self.must_cite),
        )
        return Evidence(checks=checks, missing_evidence_ids=missing)


AnswerForm = TextReply | Diagnosis


def check_trace(trace: Trace, capture: PinnedCapture | None) -> Check:
    """Check that the trace is consistent. The lab writes it, so a failure is never the agent's."""
    if sum(isinstance(event, Answered) for event in trace.events) > 1:
        return failed("The trace holds more than one answer.")
    if sum(isinstance(event, Observed) for event in trace.events) > 1:
        return failed("The trace holds more than one observation of the world.")
    if sum(isinstance(event, Receipt) for event in trace.events) > len(trace.receipts):
        return failed("The trace holds a tool call made after the answer.")
    if capture and any(_from_elsewhere(read, capture) for read in trace.reads):
        return failed("A page came from other evidence than the run's pinned capture.")
    if conflicting := [name for name, versions in trace.received.items() if len(versions) > 1]:
        return failed(f"The tools delivered {listed(conflicting)} with two different contents.")
    if not trace.receipts:
        return passed("There were no tool calls to account for.")
    return passed(f"The lab holds a consistent receipt for {counted(len(trace.receipts), 'call')}.")


def _from_elsewhere(read: Receipt, capture: PinnedCapture) -> bool:
    source = (read.body.get("captureId"), read.body.get("evidenceSha256"))
    return source != (capture.id, capture.pins.evidence)


def _execution(ending: Ending) -> Check:
    if ending.error is None:
        return passed("The agent finished within its limits.")
    return (failed if ending.blame == "agent" else not_evaluated)(ending.error.message)


def _unanswered(trace: Trace, ending: Ending, lapse: str) -> Check | None:
    """Judge a run that has no answer. Return None if it has one."""
    if trace.verified:
        return not_evaluated("A person verified the state, so no answer was needed.")
    if trace.answer is not None:
        return None
    if ending.blame in ("lab", "nobody"):
        return not_evaluated("The run was cut short before an answer.")
    return failed(f"The agent {lapse}.")


def _shape(trace: Trace, shape: type[Answer]) -> Check:
    try:
        shape.model_validate(trace.answer)
    except ValidationError as error:
        return failed(f"The answer has the wrong shape: {explain(error)}.")
    return passed("The answer has every required field.")


def _retrieval(trace: Trace, ending: Ending) -> Check:
    refused = sum(call.effect == "read" and not call.ok for call in trace.receipts.values())
    if trace.reads:
        records = counted(len({r["id"] for read in trace.reads for r in read.records}), "record")
        aside = f" {counted(refused, 'failed read')} counted for nothing." if refused else ""
        return passed(f"{counted(len(trace.reads), 'successful read')} returned {records}.{aside}")
    # A user's own server need not say which of its tools only read.
    if trace.received:
        return passed(f"The agent's calls returned {counted(len(trace.received), 'record')}.")
    if trace.verified:
        return not_evaluated("There is no answer for evidence to support.")
    if ending.blame in ("lab", "nobody"):
        return not_evaluated("The run was cut short before any read succeeded.")
    if refused:
        return failed(f"The agent tried {counted(refused, 'read')}, and none succeeded.")
    return failed("The agent never read any evidence.")


def _citations(trace: Trace, missing: list[str], must_cite: bool) -> Check:
    if must_cite and trace.answer is not None and not trace.cited:
        return failed("The case asks for citations, and the answer has none.")
    if not trace.cited:
        return not_evaluated("There are no citations to check.")
    if not missing:
        return passed(
            f"Every cited record ({len(trace.cited)}) reached the agent before it answered."
        )
    by_fault: dict[str, list[str]] = {}
    for cited in missing:
        by_fault.setdefault(_fault(trace, cited), []).append(cited)
    faults = [f"{listed(ids)}, {fault}" for fault, ids in by_fault.items()]
    return failed(f"The answer cites {'; and '.join(faults)}.")


def _fault(trace: Trace, cited: str) -> str:
    if cited in trace.received:
        return "which arrived with two different contents"
    if cited in trace.oversized:
        return "which the agent saw listed as oversized but never received"
    return "which the agent never received"
