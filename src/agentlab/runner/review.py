"""The job that has a model review a run's answer against the records that it received.

A review that is cancelled while it waits leaves no attempt. The rules on its reply check
references, not reasoning.
"""

import asyncio
import json
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from sqlalchemy import Connection

from agentlab.catalogue.agents import find_agent
from agentlab.checks.review import VERSION, read_review
from agentlab.core.agents import Agent, AgentDefinition
from agentlab.core.errors import BadInput, HarnessFault
from agentlab.core.files import read_text
from agentlab.core.instants import nanoseconds, now
from agentlab.core.models import Json, Model
from agentlab.core.public_errors import safe_error
from agentlab.core.results import Ending, Exchange, Review, ReviewAttempt, SavedReview, Usage
from agentlab.core.settings import Settings, environment
from agentlab.core.usage import usage_of
from agentlab.llm.model_call import ModelCall
from agentlab.llm.providers import resolve
from agentlab.runner.assessments import assess
from agentlab.runner.job_context import JobContext
from agentlab.runner.jobs import Job, Request, enqueue, settle_job
from agentlab.store.lab import Lab
from agentlab.store.saved_run import SavedRun, load_run

MAX_OUTPUT_TOKENS = 4_096
SECONDS = 60

# These shape an agent's turns. A stop sequence would cut a review short wherever it quotes one.
_NOT_FOR_A_REVIEW = ("stop_sequences", "parallel_tool_calls", "tool_choice")

_INSTRUCTIONS = Path(__file__).with_suffix(".md")


class ReviewSpec(Model):
    reviewer: AgentDefinition
    fingerprint: str
    max_bytes: int


@dataclass(frozen=True)
class Packet:
    text: str
    answer: Json
    record_ids: frozenset[str]

    @property
    def size(self) -> int:
        return len(self.text.encode())


@dataclass
class _ReviewCall(ModelCall):
    """A reviewer's model call, with what it has produced so far."""

    role: str = "reviewer"
    exchange: Exchange | None = None
    review: Review | None = None


def reviewer_from(agent: Agent) -> AgentDefinition:
    """Take an agent's model, address, key, price and settings, to define a reviewer."""
    source = agent.definition
    if source.model is None:
        raise BadInput(
            "invalid_reviewer", f"{source.name} is rule-based, and a review needs a model."
        )
    kept = {name: part for name, part in source.settings.items() if name not in _NOT_FOR_A_REVIEW}
    return AgentDefinition(
        name=source.name,
        model=source.model,
        base_url=source.base_url,
        api_key_env=source.api_key_env,
        price=source.price,
        settings={**kept, "max_tokens": MAX_OUTPUT_TOKENS, "timeout": SECONDS},
    )


def usual_reviewer(settings: Settings) -> Agent | None:
    if settings.review_model is None:
        return None
    try:
        return find_agent(None, model=settings.review_model, base_url=settings.review_base_url)
    except BadInput:
        raise BadInput(
            "invalid_setting",
            "AGENTLAB_REVIEW_BASE_URL is not a plain address such as http://127.0.0.1:8080/v1.",
            "Correct or unset it. It may hold no credential or query.",
        ) from None


def enqueue_review(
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
    spec = ReviewSpec(
        reviewer=reviewer, fingerprint=run.integrity.fingerprint or "", max_bytes=max_bytes
    )
    with lab.database.transaction() as connection:
        return enqueue(connection, "review", run.header.id, spec, worker=worker, request=request)


async def review(context: JobContext) -> None:
    lab, job, call = context.lab, context.job, _ReviewCall()
    spec = ReviewSpec.model_validate(job.spec)

    async def work() -> None:
        run = await asyncio.to_thread(load_run, lab, job.run_id)
        await _ask(spec.reviewer, packet_for(run, spec.max_bytes), call)

    ending = await context.attempt(work())
    usage = call.usage
    await context.commit(lambda connection: _save(connection, lab, job, ending, usage, call))


def abandon_review(connection: Connection, lab: Lab, job: Job, ending: Ending) -> None:
    """End a review whose worker is gone. Its request may have been sent, so usage is unknown."""
    _save(connection, lab, job, ending, usage_of([], metered=False), _ReviewCall())


async def _ask(reviewer: AgentDefinition, packet: Packet, call: _ReviewCall) -> None:
    sent = Exchange(instructions=read_text(_INSTRUCTIONS), input=packet.text, reply=None)
    call.exchange = sent
    reply = await call.ask(reviewer, sent.instructions, sent.input, seconds=SECONDS)
    call.exchange = sent.model_copy(update={"reply": reply.text})
    try:
        call.review = read_review(reply.text, packet.answer, packet.record_ids)
    except HarnessFault as error:
        if reply.finish_reason != "length":
            raise
        cut = f"The reviewer's reply was cut off at its limit of {MAX_OUTPUT_TOKENS:,} tokens."
        raise HarnessFault(error.code, cut, "Choose a model that reasons less.") from None


def _save(
    connection: Connection, lab: Lab, job: Job, ending: Ending, usage: Usage, call: _ReviewCall
) -> None:
    spec = ReviewSpec.model_validate(job.spec)
    attempt = ReviewAttempt(
        id=job.id,
        status=ending.status,
        error=safe_error(ending.error),
        review=call.review if ending.status == "completed" else None,
        model=spec.reviewer.model or "",
        usage=usage,
        finished_at=now(),
    )
    saved = SavedReview(attempt=attempt, exchange=call.exchange)
    assess(connection, lab, job, spec.fingerprint, f"review-v{VERSION}", saved)
    settle_job(connection, job, ending)


def packet_for(run: SavedRun, max_bytes: int, *, measured: bool = True) -> Packet:
    """Build what a reviewer is sent, or raise the reason why the run cannot be reviewed.

    Unless `measured`, that reason need not say how far over the limit a packet is.
    """
    snapshot, result = run.require_sealed("reviewed")
    if result.answer is None or result.ending.status != "completed":
        raise BadInput("conflict", "Only a run that completed with an answer can be reviewed.")
    if snapshot.text_reply:
        raise BadInput("conflict", "A review weighs a diagnosis, and this run has a plain reply.")
    if result.judgement.evidence.checks.tool_trace.status != "pass":
        raise BadInput("conflict", "The run's trace cannot be relied on, so it is not reviewed.")
    records = [versions[0].record for versions in run.trace.received.values()]
    if not measured and _exceeds(records, max_bytes):
        raise _too_large("what the agent received", max_bytes)
    timed = [record for record in records if _time(record) is not None]
    data = {
        "task": snapshot.task,
        "answer": result.answer,
        "records": sorted(timed, key=lambda record: _time(record) or 0),
        "untimedRecords": [record for record in records if _time(record) is None],
    }
    text = _as_json({"untrustedData": data})
    # A lone surrogate cannot be sent, but its JSON escape can, and means the same.
    text = text.encode(errors="backslashreplace").decode()
    packet = Packet(text, result.answer, frozenset(run.trace.received))
    if packet.size > max_bytes:
        raise _too_large(f"{packet.size:,} bytes", max_bytes)
    return packet


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _exceeds(records: list[Json], max_bytes: int) -> bool:
    sizes = (len(_as_json(records[at : at + 100])) for at in range(0, len(records), 100))
    return any(size > max_bytes for size in accumulate(sizes))


def _too_large(what: str, max_bytes: int) -> BadInput:
    return BadInput(
        "too_large",
        f"A review would be sent {what}, over the limit of {max_bytes:,} bytes, and evidence is "
        "never shortened. AGENTLAB_REVIEW_MAX_BYTES raises the limit.",
    )


def _time(record: Json) -> int | None:
    """Read a record's time, if it has one in the lab's format."""
    try:
        return nanoseconds(record.get("startedAt") or record["timestamp"])
    except (KeyError, TypeError, ValueError):
        return None
