"""Check whether an agent retrieved the evidence for each fact. The answer is never read."""

from collections.abc import Collection, Sequence

from agentlab.core.models import Json
from agentlab.core.phrases import listed
from agentlab.core.results import Coverage, CoverageResult, Fact, FactCoverage, RequirementCoverage

VERSION = 1


def check_coverage(
    facts: Sequence[Fact], received: Sequence[Json], oversized: Collection[str] = ()
) -> Coverage:
    judged = [_judge(fact, received, oversized) for fact in facts]
    result: CoverageResult
    if missed := [fact.title.lower() for fact in judged if fact.status == "missed"]:
        result, reason = "missed", f"The agent never retrieved what shows that {listed(missed)}."
    elif any(fact.status == "covered" for fact in judged):
        result, reason = "covered", "The agent retrieved evidence for every fact in the recording."
    else:
        result, reason = "not_assessed", "The recording can show none of these facts."
    return Coverage(result=result, reason=reason, facts=judged)


def unassessed(reason: str, facts: Sequence[Fact] = ()) -> Coverage:
    judged = [
        FactCoverage(
            id=fact.id, title=fact.title, status="not_assessed", reason=reason, requirements=[]
        )
        for fact in facts
    ]
    return Coverage(result="not_assessed", reason=reason, facts=judged)


def _judge(fact: Fact, received: Sequence[Json], oversized: Collection[str]) -> FactCoverage:
    needs = [
        RequirementCoverage(
            label=requirement.label,
            received_ids=[record["id"] for record in received if requirement.accepts(record)],
            in_recording=requirement.found,
        )
        for requirement in fact.requirements
    ]
    status: CoverageResult
    if absent := next((need for need in needs if not need.in_recording.count), None):
        status, reason = "not_assessed", f"The recording holds no {absent.label}."
    elif beyond := next((need for need in needs if _all_too_large(need, oversized)), None):
        status, reason = "not_assessed", f"Every {beyond.label} is too large for the tools to send."
    elif unmet := next((need for need in needs if not need.received_ids), None):
        example = unmet.in_recording.first_ids[0]
        status, reason = "missed", f"The agent retrieved no {unmet.label}, such as {example}."
    else:
        shown_by = [need.received_ids[0] for need in needs]
        status, reason = "covered", f"Shown by {listed(shown_by)}."
    return FactCoverage(
        id=fact.id, title=fact.title, status=status, reason=reason, requirements=needs
    )


def _all_too_large(need: RequirementCoverage, oversized: Collection[str]) -> bool:
    found = need.in_recording
    return sum(each in oversized for each in found.first_ids) == found.count
