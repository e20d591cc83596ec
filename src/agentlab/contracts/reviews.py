"""A second model's opinion of whether an answer's prose is supported by what the agent received."""

from typing import Literal

from pydantic import ConfigDict

from agentlab.contracts.models import Model
from agentlab.contracts.results import FinalStatus, RunError, Usage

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
    """Only a `completed` attempt has a review. Every attempt has its usage."""

    id: str
    status: FinalStatus
    error: RunError | None
    review: Review | None
    model: str
    usage: Usage
    finished_at: str


class Exchange(Model):
    """Exactly what the reviewer was sent and what it wrote. Kept, but never put on a page."""

    instructions: str
    input: str
    reply: str | None


class SavedReview(Model):
    attempt: ReviewAttempt
    exchange: Exchange | None
