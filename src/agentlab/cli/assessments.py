"""`agentlab evaluate` and `agentlab review`: later readings of a sealed run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.explore import is_an_exploration, present_exploration
from agentlab.cli.options import (
    AsJson,
    BaseUrl,
    ModelOption,
    RunName,
    experiment_named,
    the_lab,
)
from agentlab.core.errors import BadInput, Exit
from agentlab.core.phrases import counted
from agentlab.terminal.output import Line, Styled, columns, present, say, status

if TYPE_CHECKING:
    from agentlab.core.results import Integrity, ReviewAttempt
    from agentlab.runner.assessments import Change
    from agentlab.store.lab import Lab
    from agentlab.store.saved_run import SavedRun


def evaluate(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN|EXPERIMENT]",
            help="An ID, a prefix, or the `latest` run. With --current, every run by default.",
        ),
    ] = None,
    current: Annotated[
        bool, typer.Option("--current", help="Grade again with today's checks. No model is called.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Report the saved checks of a run or an experiment, and exit with the verdict.

    Example: agentlab evaluate latest --current
    """
    if name is None and not current:
        raise BadInput(
            "invalid_input", "Name a run or an experiment.", "Try `agentlab evaluate latest`."
        )
    lab = the_lab()
    if name is None:
        return _every_run(lab, as_json)
    if experiment_id := experiment_named(lab, name):
        return _experiment(lab, experiment_id, current, as_json)
    return _run(lab, name, current, as_json)


def _run(lab: "Lab", name: str, current: bool, as_json: bool) -> int:
    from agentlab.cli.run_output import report_lines, title_line
    from agentlab.core.results import VERDICT_EXITS
    from agentlab.reports.run import report
    from agentlab.runner.assessments import differences, regrade
    from agentlab.store.saved_run import load_run

    saved = load_run(lab, name)
    shown = report(saved)
    if not (current and _may_regrade(saved.integrity)) or saved.result is None:
        present(as_json, shown, [title_line(shown), *report_lines(shown)])
        return saved.exit_code
    today = regrade(lab, saved)
    changed = differences(saved.result.judgement, today)
    shown = shown.model_copy(update={"regrade": today})
    summary = f"What changed: {'; '.join(changed)}." if changed else "Nothing changed."
    document = {**shown.model_dump(), "changed": changed}
    present(as_json, document, [title_line(shown), *report_lines(shown), summary])
    return VERDICT_EXITS[today.verdict]


def _experiment(lab: "Lab", experiment_id: str, current: bool, as_json: bool) -> int:
    from agentlab.cli.experiment_output import (
        ReportOptions,
        experiment_lines,
        own_verdict,
        present_experiment,
    )
    from agentlab.experiments.report import load_experiment, regrade_experiment

    if not current and is_an_exploration(lab, experiment_id):
        return present_exploration(lab, experiment_id, ReportOptions(as_json))
    sealed = load_experiment(lab, experiment_id)
    if not (current and _may_regrade(sealed.integrity)):
        return own_verdict(sealed, present_experiment(lab, sealed, ReportOptions(as_json)))
    today, changes = regrade_experiment(lab, experiment_id)
    summary = f"Today's checks decide {len(changes):,} of its runs differently."
    lines: list[Line] = [
        *experiment_lines(today),
        "",
        *_change_lines(changes),
        f"{summary} The figures above are by today's checks; the sealed verdicts stand.",
    ]
    present(as_json, {**sealed.model_dump(), "regrade": today, "changed": changes}, lines)
    return own_verdict(today, today.trouble or Exit.OK)


def _every_run(lab: "Lab", as_json: bool) -> int:
    from agentlab.runner.assessments import regrade_all

    say("Grading every run again.")
    found = regrade_all(lab)
    lines: list[Line] = [
        *_change_lines(found.changed),
        *(f"{run_id[:8]} was not graded again. {why}" for run_id, why in found.skipped.items()),
        f"Today's checks decide {len(found.changed):,} of {counted(found.runs, 'run')} "
        "differently. The sealed verdicts stand.",
    ]
    present(as_json, found, lines)
    return Exit.NOT_ASSESSED if found.skipped else Exit.OK


def _change_lines(changes: list["Change"]) -> list[Line]:
    rows: list[list[str | Styled]] = [
        [
            each.run_id[:8],
            each.case or "",
            each.agent,
            status(each.current_verdict, "; ".join(each.differences)),
        ]
        for each in changes
    ]
    return list(columns(rows))


def _may_regrade(integrity: "Integrity") -> bool:
    if integrity.status != "verified":
        say(f"Nothing is graded again. {integrity.reason}")
    return integrity.status == "verified"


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
    from agentlab.catalogue.agents import find_agent
    from agentlab.cli.signals import stoppable
    from agentlab.runner.foreground import run_job
    from agentlab.runner.jobs import Job
    from agentlab.runner.review import enqueue_review
    from agentlab.store.saved_run import load_run

    if show == bool(model or agent) or (show and base_url):
        raise BadInput("usage", "Give either --model to ask for a review, or --show to reopen one.")
    reviewer = None if show else find_agent(agent, model=model, base_url=base_url)
    lab = the_lab()
    before = load_run(lab, name)
    if reviewer is None:
        _present(before, before.reviews, as_json)
        return Exit.OK if before.integrity.status == "verified" else before.exit_code

    def enqueue(worker: int) -> Job:
        job = enqueue_review(lab, before, reviewer, worker=worker)
        say(f"Asking {reviewer.definition.model} to review run {before.header.id[:8]}")
        return job

    after, signalled = stoppable(lambda stop: run_job(lab, enqueue, stop))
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
    from agentlab.reports.narration import dollars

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
