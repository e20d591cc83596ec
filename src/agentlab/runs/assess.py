"""Saving a later reading of a sealed run, signed and bound to that run's fingerprint."""

from typing import NamedTuple

from sqlalchemy import Connection

from agentlab.contracts.canonical import canonical
from agentlab.contracts.models import Model
from agentlab.runs.jobs import Job
from agentlab.runs.lab import Lab
from agentlab.store.records import AssessmentHeader, StoredAssessment, assessment_document, row_time
from agentlab.store.runs import save_assessment


class Occasion(NamedTuple):
    """Stands in for the job of an assessment that is made on the spot."""

    id: str
    run_id: str
    kind: str


def assess(
    connection: Connection,
    lab: Lab,
    job: Job | Occasion,
    fingerprint: str,
    evaluator: str,
    body: Model,
) -> None:
    """A job makes at most one assessment, which takes its ID and kind."""
    header = AssessmentHeader(
        id=job.id,
        run_id=job.run_id,
        run_fingerprint=fingerprint,
        kind=job.kind,
        evaluator=evaluator,
        created_at=row_time(),
    )
    content = canonical(body)
    seal = lab.keyring.seal(assessment_document(header, content))
    save_assessment(connection, StoredAssessment(header, content, seal))
