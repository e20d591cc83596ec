"""What commands and the workbench say about a run. It holds no credential, path or expectation."""

from typing import Literal

from pydantic import Field

from agentlab.checks.unfired import unfired_faults
from agentlab.contracts.coverage import Coverage
from agentlab.contracts.events import Launched
from agentlab.contracts.instants import SECOND, nanoseconds
from agentlab.contracts.models import Json, Model
from agentlab.contracts.phrases import counted, listed
from agentlab.contracts.results import (
    Check,
    Conduct,
    Evidence,
    Extraction,
    Integrity,
    Judgement,
    NamedCheck,
    Result,
    RunError,
    UnfiredFault,
    Usage,
)
from agentlab.contracts.reviews import ReviewAttempt
from agentlab.runs.saved import SavedRun, readable, shown_verdict
from agentlab.runs.usage import usage_of
from agentlab.store.records import Header


class AgentName(Model):
    name: str
    kind: str
    sha256: str


class RunSummary(Model):
    id: str
    trial_id: str
    case: str | None
    capture_id: str | None
    agent: AgentName
    status: str
    verdict: str
    reason: str
    started_at: str
    finished_at: str | None
    seconds: float | None
    usage: Usage | None
    extracted: bool = False
    extraction: Extraction | None = None
    """Set where a model read the answer out of the agent's prose. Its usage is not the agent's."""


class Git(Model):
    revision: str
    changes_sha256: str | None


class RunFile(Model):
    name: str
    sha256: str
    bytes: int


class RunReport(RunSummary):
    git: Git | None
    confinement: Literal["confined", "unconfined"] | None = None
    """Whether the lab's keys and answers were hidden from a program."""
    task: str | None
    seed: int | None
    error: RunError | None
    answer: Json | None
    evidence: Evidence | None
    outcome: Check | None
    extra_checks: tuple[NamedCheck, ...] = ()
    unfired_faults: tuple[UnfiredFault, ...] = ()
    files: list[RunFile] = Field(default_factory=list)
    conduct: Conduct | None
    evaluators: dict[str, int] | None
    coverage: Coverage | None
    reviews: list[ReviewAttempt]
    regrade: Judgement | None
    integrity: Integrity

    @property
    def unfired_note(self) -> str | None:
        if not self.unfired_faults:
            return None
        faults = listed([str(fault) for fault in self.unfired_faults], most=10)
        return (
            f"{counted(len(self.unfired_faults), 'planned fault')} never fired: {faults}. "
            "This run does not show how the agent handles that."
        )


def summarise(header: Header, saved_result: bytes | None, integrity: Integrity) -> RunSummary:
    result = readable(saved_result, Result.model_validate)
    if integrity.broken:
        reason = integrity.reason
    else:
        reason = result.judgement.reason if result else "The run has not finished."
    return RunSummary(
        id=header.id,
        trial_id=header.trial_id,
        case=header.case_id,
        capture_id=header.capture_id,
        agent=AgentName(name=header.agent_name, kind=header.agent_kind, sha256=header.agent_sha256),
        status=header.status,
        verdict=shown_verdict(header, integrity),
        reason=reason,
        started_at=header.started_at,
        finished_at=header.finished_at,
        seconds=_seconds(header),
        usage=result.usage if result else None,
        extracted=bool(result and result.extraction and result.answer),
        extraction=result.extraction if result else None,
    )


def report(run: SavedRun) -> RunReport:
    summary = dict(summarise(run.header, run.record.run.result, run.integrity))
    if run.integrity.status == "not_finished":
        summary["usage"] = usage_of(run.trace.events, metered=run.header.agent_kind != "person")
    judgement = run.result.judgement if run.result else None
    return RunReport(
        **summary,
        git=_git(run),
        confinement=next(
            (each.confinement for each in run.trace.events if isinstance(each, Launched)), None
        ),
        seed=run.snapshot.seed if run.snapshot else None,
        task=run.snapshot.task if run.snapshot else None,
        error=run.result.ending.error if run.result else None,
        answer=run.result.answer if run.result else run.trace.answer,
        evidence=judgement.evidence if judgement else None,
        outcome=judgement.outcome if judgement else None,
        extra_checks=judgement.extra_checks if judgement else (),
        # While a run is open, a person who drives it must not learn what is planned.
        unfired_faults=unfired_faults(run.snapshot, run.trace)
        if judgement and run.snapshot
        else (),
        files=[
            RunFile(name=each.name, sha256=each.sha256, bytes=each.bytes)
            for each in run.trace.files.values()
        ],
        conduct=judgement.conduct if judgement else None,
        evaluators=judgement.evaluators if judgement else None,
        coverage=run.coverage,
        reviews=run.reviews,
        regrade=run.regrade,
        integrity=run.integrity,
    )


def _seconds(header: Header) -> float | None:
    if header.finished_at is None:
        return None
    return round((nanoseconds(header.finished_at) - nanoseconds(header.started_at)) / SECOND, 3)


def _git(run: SavedRun) -> Git | None:
    for event in run.trace.events:
        if isinstance(event, Launched) and event.git_revision:
            return Git(revision=event.git_revision, changes_sha256=event.git_changes_sha256)
    return None
