"""The job that asks for a review, and saves the attempt however it ends."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from agentlab.agents.model.providers import resolve
from agentlab.checks.review import VERSION, read_review
from agentlab.contracts.agents import Agent, AgentDefinition
from agentlab.contracts.errors import HarnessFault
from agentlab.contracts.files import read_text
from agentlab.contracts.instants import now
from agentlab.contracts.models import Model
from agentlab.contracts.results import Ending, Usage
from agentlab.contracts.reviews import Exchange, Review, ReviewAttempt, SavedReview
from agentlab.contracts.settings import environment
from agentlab.runs.assess import assess
from agentlab.runs.disclosure import disclosed_error
from agentlab.runs.duty import Duty
from agentlab.runs.jobs import Job, Request, enqueue, settle_job
from agentlab.runs.lab import Lab
from agentlab.runs.review.packet import Packet, packet_for
from agentlab.runs.review.reviewers import MAX_OUTPUT_TOKENS, SECONDS, reviewer_from
from agentlab.runs.saved import SavedRun, load_run
from agentlab.runs.sitting import Sitting
from agentlab.runs.usage import usage_of

_INSTRUCTIONS = Path(__file__).with_name("instructions.md")


class Reviewing(Model):
    reviewer: AgentDefinition
    fingerprint: str
    max_bytes: int


@dataclass
class _Sitting(Sitting):
    """What has come of one review so far."""

    role: str = "reviewer"
    exchange: Exchange | None = None
    review: Review | None = None


def admit_review(
    lab: Lab,
    run: SavedRun,
    agent: Agent,
    *,
    worker: int | None = None,
    request: Request | None = None,
) -> Job:
    reviewer, max_bytes = reviewer_from(agent), lab.settings.review_max_bytes
    packet_for(run, max_bytes)
    resolve(reviewer, environment())
    spec = Reviewing(
        reviewer=reviewer, fingerprint=run.integrity.fingerprint or "", max_bytes=max_bytes
    )
    with lab.database.transaction() as connection:
        return enqueue(connection, "review", run.header.id, spec, worker=worker, request=request)


async def review(duty: Duty) -> None:
    lab, job, sitting = duty.lab, duty.job, _Sitting()
    spec = Reviewing.model_validate(job.spec)

    async def work() -> None:
        run = await asyncio.to_thread(load_run, lab, job.run_id)
        await _ask(spec.reviewer, packet_for(run, spec.max_bytes), sitting)

    ending = await duty.attempt(work())
    usage = sitting.usage
    await duty.commit(lambda connection: _save(connection, lab, job, ending, usage, sitting))


def give_up(connection: Connection, lab: Lab, job: Job, ending: Ending) -> None:
    """For a review whose worker is gone. Its request may have been sent, so usage is unknown."""
    _save(connection, lab, job, ending, usage_of([], metered=False), _Sitting())


async def _ask(reviewer: AgentDefinition, packet: Packet, sitting: _Sitting) -> None:
    sent = Exchange(instructions=read_text(_INSTRUCTIONS), input=packet.text, reply=None)
    sitting.exchange = sent
    reply = await sitting.ask(reviewer, sent.instructions, sent.input, seconds=SECONDS)
    sitting.exchange = sent.model_copy(update={"reply": reply.text})
    try:
        sitting.review = read_review(reply.text, packet.answer, packet.record_ids)
    except HarnessFault as error:
        if reply.finish_reason != "length":
            raise
        cut = f"The reviewer's reply was cut off at its limit of {MAX_OUTPUT_TOKENS:,} tokens."
        raise HarnessFault(error.code, cut, "Choose a model that reasons less.") from None


def _save(
    connection: Connection, lab: Lab, job: Job, ending: Ending, usage: Usage, sitting: _Sitting
) -> None:
    spec = Reviewing.model_validate(job.spec)
    attempt = ReviewAttempt(
        id=job.id,
        status=ending.status,
        error=disclosed_error(ending.error),
        review=sitting.review if ending.status == "completed" else None,
        model=spec.reviewer.model or "",
        usage=usage,
        finished_at=now(),
    )
    saved = SavedReview(attempt=attempt, exchange=sitting.exchange)
    assess(connection, lab, job, spec.fingerprint, f"review-v{VERSION}", saved)
    settle_job(connection, job, ending)
