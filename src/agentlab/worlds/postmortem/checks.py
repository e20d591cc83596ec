"""Judge a postmortem: the kind of each fault, its service, its revision, and the lines cited."""

from pydantic import Field

from agentlab.core.answers import Answer, AnswerPart
from agentlab.core.models import Json
from agentlab.core.phrases import listed
from agentlab.core.results import Check, failed, passed
from agentlab.core.trace import Trace
from agentlab.worlds.causes import CauseEvidence, check_citations, paired
from agentlab.worlds.postmortem.logs import matcher
from agentlab.worlds.postmortem.setup import MAX_CAUSES, MEANINGS, Expectation, Kind, Trouble
from agentlab.worlds.postmortem.tools import service_of


class NamedCause(AnswerPart):
    kind: Kind = Field(description="; ".join(f"{kind}: {what}" for kind, what in MEANINGS.items()))
    service: str = Field(
        description="The service or replica where the fault lay, not just where it showed."
    )
    revision: str = Field(
        description="The `rev` that brought the fault in. `none` if no revision did, and "
        "`unknown` if the logs fit more than one."
    )
    evidence_ids: CauseEvidence


class PostmortemAnswer(Answer):
    cause: NamedCause
    other_causes: list[NamedCause] = Field(
        default_factory=list, max_length=MAX_CAUSES - 1, description="In any order."
    )


def check_postmortem(expect: Expectation, trace: Trace) -> Check:
    said = PostmortemAnswer.model_validate(trace.answer)
    named = [said.cause, *said.other_causes]
    if pairs := paired(expect.causes, named, _fits):
        shown = (_shown(expect, trace, *pair) for pair in pairs)
        every = listed([cause.kinds[0] for cause in expect.causes], most=MAX_CAUSES)
        fine = passed(f"The agent showed every fault: {every}.")
        return next((each for each in shown if each.status != "pass"), fine)
    missed = [
        f"It missed {_phrase(cause.kinds[0], cause.services[0], cause.revision)}."
        for cause in expect.causes
        if not any(_fits(cause, each) for each in named)
    ]
    wrong = [
        f"It wrongly blamed {_phrase(each.kind, each.service, each.revision)}."
        for each in named
        if not any(_fits(cause, each) for cause in expect.causes)
    ]
    right = f"The agent found {len(expect.causes) - len(missed)} of {len(expect.causes)} faults."
    return failed(" ".join([right, *(missed + wrong or ["It named one twice."])]))


def _fits(cause: Trouble, said: NamedCause) -> bool:
    return (
        said.kind in cause.kinds
        and said.service.strip().lower() in cause.services
        and said.revision.strip().lower().removeprefix("rev=") == cause.revision
    )


def _shown(expect: Expectation, trace: Trace, cause: Trouble, said: NamedCause) -> Check:
    def shows(line: Json) -> bool:
        text = f"{line['message']} by={line['service']}"
        return any(matcher(search)(text) for search in cause.shown_by)

    def is_context(line: Json) -> bool:
        return " rev=" in line["message"] or service_of(line["service"]) in cause.services

    lines = list(filter(None, map(trace.record, said.evidence_ids)))
    span = expect.spans.get(cause.revision)
    if span and not any(shows(line) and span[0] <= line["time"] <= span[1] for line in lines):
        return failed(
            f"Revision {cause.revision} is a guess: no line cited for '{said.kind}' shows the "
            "fault at work while it ran."
        )
    # A rollout, or the guilty service's line from when all was well, is no proof and no padding.
    cited = [line["id"] for line in lines if shows(line) or not is_context(line)]
    return check_citations(said.kind, cited, shows, trace)


def _phrase(kind: str, service: str, revision: str) -> str:
    return f"{kind} in {service[:80]} (revision: {revision[:80]})"
