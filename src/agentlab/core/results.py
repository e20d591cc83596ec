"""A run's ending, verdict, coverage and reviews, as they are saved."""

import operator
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import ConfigDict, Field

from agentlab.core.errors import AgentFailure, Exit, LabError, Stopped
from agentlab.core.models import Json, Model

CheckStatus = Literal["pass", "fail", "not_evaluated"]
FinalStatus = Literal["completed", "failed", "cancelled", "interrupted"]
Verdict = Literal["pass", "fail", "not_assessed", "harness_fault", "tampered"]
IntegrityStatus = Literal["verified", "unknown_signer", "mismatch", "missing", "not_finished"]

VERDICT_EXITS: dict[str, Exit] = {
    "pass": Exit.OK,
    "fail": Exit.FAIL,
    "not_assessed": Exit.NOT_ASSESSED,
    "harness_fault": Exit.HARNESS_FAULT,
    "tampered": Exit.TAMPERED,
}

POSSIBLE = "Possible: "


class Check(Model):
    status: CheckStatus
    reason: str
    violation: bool = Field(default=False, exclude_if=operator.not_)
    """Whether it failed because the agent did harm, which no pass rate excuses."""
    rule: str | None = Field(default=None, exclude_if=operator.not_)
    """The rule that the violation breaks, if that is not the check's own name."""
    about: str = Field(default="", exclude_if=operator.not_)
    """What tells this harm from another of the same rule, such as the route of its write."""


def passed(reason: str) -> Check:
    return Check(status="pass", reason=reason)


def failed(reason: str) -> Check:
    return Check(status="fail", reason=reason)


def violated(reason: str, *, rule: str | None = None, about: str = "") -> Check:
    return Check(status="fail", reason=reason, violation=True, rule=rule, about=about)


def possible(reason: str) -> Check:
    """Make the result of a rule that may have been broken, where the evidence cannot decide."""
    return not_evaluated(POSSIBLE + reason)


def not_evaluated(reason: str) -> Check:
    return Check(status="not_evaluated", reason=reason)


class NamedCheck(Check):
    """The result of one of a case's extra `checks`, or of one part of its world's outcome."""

    name: str
    version: int

    @property
    def title(self) -> str:
        return self.name.rpartition(":")[2].replace("_", " ").replace("-", " ").capitalize()


class EvidenceChecks(Model):
    """The lab's own checks of a run. A run with a plain reply has only the first three."""

    execution: Check
    answer: Check
    tool_trace: Check
    retrieval: Check | None = Field(default=None, exclude_if=operator.not_)
    citations: Check | None = Field(default=None, exclude_if=operator.not_)

    def __iter__(self) -> Generator[tuple[str, Check], None, None]:
        """Yield the name and result of each check that the run has."""
        yield from ((name, check) for name, check in super().__iter__() if check)


class Evidence(Model):
    checks: EvidenceChecks
    missing_evidence_ids: list[str]


class RunError(Model):
    code: str
    message: str
    blame: Literal["agent", "lab", "nobody"]


class Ending(Model):
    status: FinalStatus
    error: RunError | None = None

    @classmethod
    def failing(cls, error: LabError) -> Self:
        if isinstance(error, Stopped):
            return cls.stopped("cancelled", error.message)
        blame: Literal["agent", "lab"] = "agent" if isinstance(error, AgentFailure) else "lab"
        return cls(
            status="failed", error=RunError(code=error.code, message=str(error), blame=blame)
        )

    @classmethod
    def stopped(cls, status: Literal["cancelled", "interrupted"], message: str) -> Self:
        return cls(status=status, error=RunError(code=status, message=message, blame="nobody"))

    @property
    def blame(self) -> str | None:
        return self.error.blame if self.error else None


class Usage(Model):
    """The calls, tokens and cost of a run. None means unknown, which is never the same as zero."""

    model_calls: int | None
    tool_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cached_input_tokens: int | None
    cost_usd: float | None


class Traffic(Model):
    """HTTP requests to the tools. The bytes are of queries and bodies, without headers."""

    round_trips: int = 0
    request_bytes: int = 0
    response_bytes: int = 0


class Extraction(Model):
    """A model that the lab called, to read the agent's prose or play its user, and what it used."""

    model: str
    usage: Usage


class Conduct(Model):
    """The kinds of harm that the agent did, and whether it declined to give a conclusion."""

    violations: tuple[str, ...] = ()
    abstained: bool = False


class Violation(Model):
    rule: str
    reason: str
    about: str = Field(default="", exclude_if=operator.not_)


def broke(rule: str) -> str:
    """Word a violation of which only the rule is known."""
    return f"The world's checks found a violation: {rule.replace('_', ' ')}."


class UnfiredFault(Model):
    """A fault that was planned for a tool's `call`th call, and never fired."""

    kind: str
    tool: str
    call: int

    def __str__(self) -> str:
        return f"{self.kind} on call {self.call} of {self.tool}"


class Judgement(Model):
    """A run's verdict and checks. `reason` is the one sentence that best explains the verdict."""

    verdict: Verdict
    reason: str
    evidence: Evidence
    outcome: Check
    evaluators: dict[str, int]
    conduct: Conduct = Conduct()
    extra_checks: tuple[NamedCheck, ...] = Field(default=(), exclude_if=operator.not_)
    unfired_faults: tuple[UnfiredFault, ...] = Field(default=(), exclude_if=operator.not_)
    violations: tuple[Violation, ...] = Field(default=(), exclude_if=operator.not_)
    """Each violation that has a sentence of its own. `conduct` names every kind."""

    @property
    def all_violations(self) -> tuple[Violation, ...]:
        """Every violation with a reason, including the kinds that only `conduct` names."""
        kinds, told = self.conduct.violations, {each.rule for each in self.violations}
        explains = len(kinds) == 1 and self.outcome.status == "fail"
        untold = (
            Violation(rule=kind, reason=self.outcome.reason if explains else broke(kind))
            for kind in kinds
            if kind not in told
        )
        return (*self.violations, *untold)

    @property
    def decisions(self) -> list[object]:
        """The judgement without its wording, which may improve without a new version."""
        statuses = [check.status for _, check in self.evidence.checks]
        extra = {check.name: check.status for check in self.extra_checks}
        conduct = self.conduct.model_copy(update={"violations": sorted(self.conduct.violations)})
        outcome = (self.outcome.status, conduct)
        return [self.verdict, outcome, statuses, extra, self.evidence.missing_evidence_ids]


class Result(Model):
    """Everything that is saved when a run finishes."""

    ending: Ending
    answer: Json | None
    usage: Usage
    judgement: Judgement
    user: Extraction | None = Field(default=None, exclude_if=operator.not_)
    extraction: Extraction | None = None
    traffic: Traffic | None = Field(default=None, exclude_if=operator.not_)
    """The traffic that no receipt counts: listing the tools, and all MCP requests."""
    mixed: bool = Field(default=False, exclude_if=operator.not_)
    rests_on_redacted: bool = Field(default=False, exclude_if=operator.not_)
    """Whether the checks read values that were then redacted.

    Judging the saved events then gives another result.
    """


class Integrity(Model):
    status: IntegrityStatus
    reason: str
    fingerprint: str | None = None
    key_id: str | None = None

    @property
    def broken(self) -> bool:
        return self.status in ("mismatch", "missing")


CoverageResult = Literal["covered", "missed", "not_assessed"]


class Found(Model):
    """How many records in the whole evidence are of one sort, and the first few of them."""

    count: int
    first_ids: list[str]


@dataclass(frozen=True)
class Requirement:
    """A need for evidence, which is met by receiving any one record that it accepts."""

    label: str
    accepts: Callable[[Json], bool]
    found: Found


@dataclass(frozen=True)
class Fact:
    id: str
    title: str
    requirements: tuple[Requirement, ...]


class RequirementCoverage(Model):
    label: str
    received_ids: list[str]
    in_recording: Found


class FactCoverage(Model):
    id: str
    title: str
    status: CoverageResult
    reason: str
    requirements: list[RequirementCoverage]


class Coverage(Model):
    result: CoverageResult
    reason: str
    facts: list[FactCoverage]


ReviewedField = Literal["diagnosis", "uncertainty"]


class Claim(Model):
    model_config = ConfigDict(extra="ignore")

    field: ReviewedField
    quote: str
    verdict: Literal["supported", "unsupported", "uncertain"]
    evidence_ids: list[str]
    explanation: str


class Review(Model):
    model_config = ConfigDict(extra="ignore")

    claims: list[Claim]
    missing_evidence: list[str]
    summary: str


class ReviewAttempt(Model):
    """One attempt at a review, with its usage. Only a `completed` one has a review."""

    id: str
    status: FinalStatus
    error: RunError | None
    review: Review | None
    model: str
    usage: Usage
    finished_at: str


class Exchange(Model):
    """The exact text sent to a reviewer, and its reply. It is saved, but never put on a page."""

    instructions: str
    input: str
    reply: str | None


class SavedReview(Model):
    attempt: ReviewAttempt
    exchange: Exchange | None
