"""`agentlab review`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, BaseUrl, ModelOption, RunName, the_lab
from agentlab.cli.terminal import Line, present, say
from agentlab.contracts.errors import BadInput, Exit

if TYPE_CHECKING:
    from agentlab.contracts.reviews import ReviewAttempt
    from agentlab.runs.saved import SavedRun

_COLOURS = {"supported": "green", "unsupported": "red", "uncertain": "yellow"}


def review(
    name: RunName,
    model: ModelOption = None,
    base_url: BaseUrl = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME|PATH", help="Use this agent's model and price.")
    ] = None,
    show: Annotated[
        bool, typer.Option("--show", help="Reopen saved attempts; ask nothing.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Ask a model, in one request, whether the answer's prose is supported.

    Example: agentlab review latest --model ollama:qwen3
    """
    from agentlab.agents.catalogue import find_agent
    from agentlab.cli.following import perform
    from agentlab.cli.signals import stoppable
    from agentlab.runs.jobs import Job
    from agentlab.runs.review.job import admit_review
    from agentlab.runs.saved import load_run

    if show == bool(model or agent) or (show and base_url):
        raise BadInput("usage", "Give either --model to ask for a review, or --show to reopen one.")
    reviewer = None if show else find_agent(agent, model=model, base_url=base_url)
    lab = the_lab()
    before = load_run(lab, name)
    if reviewer is None:
        _present(before, before.reviews, as_json)
        return Exit.OK if before.integrity.status == "verified" else before.exit_code

    def admit(worker: int) -> Job:
        job = admit_review(lab, before, reviewer, worker=worker)
        say(f"Asking {reviewer.definition.model} to review run {before.header.id[:8]}")
        return job

    after, signalled = stoppable(lambda stop: perform(lab, admit, stop))
    made = after.reviews[len(before.reviews) :]
    if signalled and not made:
        return signalled
    _present(after, made, as_json)
    return Exit.OK if made[-1].status == "completed" else signalled or Exit.HARNESS_FAULT


def _present(run: "SavedRun", attempts: "list[ReviewAttempt]", as_json: bool) -> None:
    if not attempts:
        raise BadInput(
            "not_found",
            "This run has not been reviewed.",
            "Ask with `agentlab review RUN --model provider:model`.",
        )
    lines = [line for attempt in attempts for line in _lines(attempt)]
    if run.integrity.broken:
        lines.append([("This describes the record as it was. ", "red"), run.integrity.reason])
    else:
        lines.append("A review is one model's opinion. It changes no check and no verdict.")
    document = {
        **attempts[-1].model_dump(),
        "runId": run.header.id,
        "integrity": run.integrity,
        "attempts": run.reviews,
    }
    present(as_json, document, lines)


def _lines(attempt: "ReviewAttempt") -> Iterator[Line]:
    from agentlab.runs.narration import dollars

    how = f" by {attempt.model}: {attempt.status}, cost {dollars(attempt.usage.cost_usd)}"
    yield [(f"Review {attempt.id[:8]}", "bold"), how]
    if attempt.error:
        yield f"  {attempt.error.message}"
    if attempt.review:
        for claim in attempt.review.claims:
            yield ["  ", (f"{claim.verdict:<13}", _COLOURS[claim.verdict]), f'"{claim.quote}"']
            cited = f" ({', '.join(claim.evidence_ids)})" if claim.evidence_ids else ""
            yield f"{'':15}{claim.explanation}{cited}"
        yield from (f"  Missing: {each}" for each in attempt.review.missing_evidence)
        yield f"  {attempt.review.summary}"
    yield ""
