"""Commands that make a run and read it back."""

from typing import Annotated

import typer

from agentlab.cli.options import (
    AsJson,
    BaseUrl,
    CaptureOption,
    CaseName,
    MaxCost,
    ModelOption,
    RunName,
    Seed,
    chosen_case,
    not_blank,
    the_lab,
)
from agentlab.cli.terminal import Line, Styled, columns, command, heading, present, say, status
from agentlab.contracts.errors import Exit

_COVERAGE_EXITS = {"covered": Exit.OK, "missed": Exit.FAIL, "not_assessed": Exit.NOT_ASSESSED}


def run(
    case: CaseName = None,
    capture: CaptureOption = None,
    agent: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|PATH",
            callback=not_blank,
            help="Default: reference, or with --model, investigator.",
        ),
    ] = None,
    model: ModelOption = None,
    base_url: BaseUrl = None,
    seed: Seed = 0,
    max_cost: MaxCost = None,
    as_json: AsJson = False,
) -> int:
    """Let an agent attempt a case or a recording, then check and seal the run.

    Example: agentlab run missing-config --model ollama:qwen3
    """
    from agentlab.agents.catalogue import find_agent
    from agentlab.cli.following import perform
    from agentlab.cli.reports import report_lines, title_line
    from agentlab.cli.signals import stoppable
    from agentlab.runs.investigate import admit_investigation, check_runnable
    from agentlab.runs.jobs import Job
    from agentlab.runs.report import report

    chosen, found = chosen_case(case, capture), find_agent(agent, model=model, base_url=base_url)
    check_runnable(found, max_cost)
    lab = the_lab()

    def admit(worker: int) -> Job:
        job = admit_investigation(
            lab, chosen, found, seed=seed, max_cost_usd=max_cost, worker=worker
        )
        say(f"Starting run {job.run_id[:8]}: {found.definition.name} on {case or capture}")
        return job

    saved, signalled = stoppable(lambda stop: perform(lab, admit, stop))
    shown = report(saved)
    next_step = f"Next: {command(f'show {shown.id[:8]}')}"
    present(as_json, shown, ["", title_line(shown), *report_lines(shown), next_step])
    return signalled if signalled and shown.status == "cancelled" else saved.exit_code


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many.")] = 50,
    after: Annotated[str | None, typer.Option(metavar="RUN", help="Only older ones.")] = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first.

    Example: agentlab runs --limit 5
    """
    from agentlab.cli.reports import agent_label
    from agentlab.runs.listing import list_runs
    from agentlab.runs.narration import dollars

    page = list_runs(the_lab(), limit=limit, after=after)
    rows: list[list[str | Styled]] = [
        [
            each.id[:8],
            status(each.verdict),
            each.status,
            each.case or each.capture_id or "",
            agent_label(each.agent),
            f"{each.started_at[:19]}Z",
            dollars(each.usage.cost_usd if each.usage else None),
        ]
        for each in page.runs
    ]
    header = heading("RUN", "VERDICT", "STATUS", "SOURCE", "AGENT", "STARTED", "COST")
    lines = columns([header, *rows]) if rows else [f"No runs yet. Try: {command('demo')}"]
    if page.next_cursor:
        lines.append(f"Older: {command(f'runs --after {page.next_cursor[:8]}')}")
    present(as_json, {"runs": page.runs, "nextCursor": page.next_cursor}, lines)


def show(name: RunName, as_json: AsJson = False) -> int:
    """Show a saved run: its steps, answer and checks. It exits 0 unless the seal is in doubt.

    Example: agentlab show latest
    """
    from agentlab.cli.reports import report_lines, title_line
    from agentlab.runs.narration import narrate
    from agentlab.runs.report import report
    from agentlab.runs.saved import load_run

    saved = load_run(the_lab(), name)
    shown, events = report(saved), list(enumerate(saved.trace.events, start=1))
    steps: list[Line] = [[(f"{seq:>4}  ", "dim"), narrate(event)] for seq, event in events]
    task = (shown.task or "").splitlines()
    document = {**shown.model_dump(), "events": [{"seq": n, **e.model_dump()} for n, e in events]}
    present(as_json, document, [title_line(shown), "", *task, "", *steps, *report_lines(shown)])
    return Exit.OK if shown.integrity.status in ("verified", "not_finished") else saved.exit_code


def evaluate(name: RunName, as_json: AsJson = False) -> int:
    """Report a run's saved checks, and exit with its verdict.

    Example: agentlab evaluate latest --json
    """
    from agentlab.cli.reports import report_lines, title_line
    from agentlab.runs.report import report
    from agentlab.runs.saved import load_run

    saved = load_run(the_lab(), name)
    shown = report(saved)
    present(as_json, shown, [title_line(shown), *report_lines(shown)])
    return saved.exit_code


def coverage(name: RunName, as_json: AsJson = False) -> int:
    """Say which of a recording's facts the agent retrieved evidence for.

    Example: agentlab coverage latest
    """
    from agentlab.checks.coverage import unassessed
    from agentlab.cli.following import perform
    from agentlab.cli.reports import coverage_lines
    from agentlab.cli.signals import stoppable
    from agentlab.runs.coverage import is_assessed, take_up_coverage
    from agentlab.runs.saved import load_run

    lab = the_lab()
    saved = load_run(lab, name)
    if saved.integrity.status == "not_finished":
        found = unassessed("The run has not finished.")
    elif saved.header.capture_id is None and not saved.integrity.broken:
        found = unassessed("Coverage applies only to a run on a recording.")
    else:
        if not is_assessed(saved):
            run = saved
            saved, _ = stoppable(
                lambda stop: perform(lab, lambda worker: take_up_coverage(lab, run, worker), stop)
            )
        found = saved.coverage or unassessed("It was cancelled.")
    present(as_json, {"runId": saved.header.id, **found.model_dump()}, coverage_lines(found))
    return _COVERAGE_EXITS[found.result]
