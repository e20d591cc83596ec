"""Commands that make a run and read it back."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import (
    AsJson,
    BaseUrl,
    CaptureOption,
    CaseName,
    Concurrency,
    Export,
    MaxCost,
    ModelOption,
    Repeats,
    RunName,
    Seed,
    Suite,
    not_blank,
    the_lab,
)
from agentlab.core.errors import MISTAKES_IN_FILES, BadInput, Exit
from agentlab.terminal.output import Styled, columns, command, heading, present, say, status

if TYPE_CHECKING:
    from agentlab.core.agents import Agent
    from agentlab.core.cases import Case
    from agentlab.store.lab import Lab

_COVERAGE_EXITS = {"covered": Exit.OK, "missed": Exit.FAIL, "not_assessed": Exit.NOT_ASSESSED}


def run(
    case: CaseName = None,
    capture: CaptureOption = None,
    suite: Suite = None,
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
    fault: Annotated[
        list[str] | None,
        typer.Option(
            metavar="JSON", help="For one run, in place of the case's faults; one for each."
        ),
    ] = None,
    seed: Seed = 0,
    repeats: Repeats = None,
    concurrency: Concurrency = 8,
    max_cost: MaxCost = None,
    export: Export = None,
    as_json: AsJson = False,
) -> int:
    """Let an agent attempt a case or a recording, then check and seal the run.

    With --suite, or more than one repeat, the runs are an experiment. So they are for a case with
    `tasks`, whose rows each run once unless you give --repeats.

    Example: agentlab run missing-config --model ollama:qwen3
    """
    from agentlab.cases.catalogue import cases_named
    from agentlab.cases.suites import load_suite
    from agentlab.cases.varied import with_given_faults
    from agentlab.runner.admission import check_runnable
    from agentlab.runner.agent_versions import agent_named
    from agentlab.runner.foreground import case_to_run

    if suite and (case or capture):
        raise BadInput("usage", "Give only one of a case, --capture and --suite.")
    if case and not capture:
        cases = cases_named([case])
    else:
        cases = load_suite(suite) if suite else [case_to_run(case, capture)]
    if cases[0].is_row and case not in (None, cases[0].id):
        suite, repeats = cases[0].file_id, repeats or 1
    if fault:
        if suite or (repeats or 1) > 1:
            raise BadInput("usage", "--fault is for one run.", "Write it in a case to repeat it.")
        cases = [with_given_faults(cases[0], list(map(_parsed, fault)))]
    found = agent_named(agent, the_lab, model=model, base_url=base_url)
    check_runnable(found, max_cost)
    source, lab = suite or case or capture or "", the_lab()
    if not suite and (repeats or 1) == 1:
        if export:
            raise BadInput("usage", "--export is for a suite.", "Use `agentlab export latest`.")
        return _run_once(lab, cases[0], source, found, seed, max_cost, as_json, varied=bool(fault))

    from agentlab.cli.experiment_output import ReportOptions
    from agentlab.cli.experiments import run_and_present
    from agentlab.experiments.lifecycle import start_experiment
    from agentlab.experiments.plan import draft_plan

    options = ReportOptions(as_json, export=export)
    options.check_beside([found.ref])
    draft = draft_plan([(agent or "", found)], cases, source=source, repeats=repeats, seed=seed)
    return run_and_present(
        lab,
        lambda worker: start_experiment(lab, draft, max_cost_usd=max_cost, worker=worker),
        options,
        concurrency=concurrency,
    )


def _parsed(fault: str) -> object:
    from agentlab.core.canonical import parse_json

    try:
        return parse_json(fault)
    except ValueError:
        return fault  # It is refused as any other that is no table.


def _run_once(
    lab: "Lab",
    case: "Case",
    source: str,
    agent: "Agent",
    seed: int,
    max_cost: float | None,
    as_json: bool,
    *,
    varied: bool,
) -> int:
    from agentlab.cli.run_output import report_lines, title_line
    from agentlab.cli.signals import stoppable
    from agentlab.reports.run import report
    from agentlab.runner.execute import enqueue_run
    from agentlab.runner.foreground import run_job
    from agentlab.runner.jobs import Job
    from agentlab.terminal.progress import print_step

    def enqueue(worker: int) -> Job:
        job = enqueue_run(
            lab, case, agent, seed=seed, max_cost_usd=max_cost, worker=worker, varied=varied
        )
        say(f"Starting run {job.run_id[:8]}: {agent.definition.name} on {source}")
        return job

    saved, signalled = stoppable(lambda stop: run_job(lab, enqueue, stop, print_step))
    shown = report(saved)
    if shown.error and shown.error.code in MISTAKES_IN_FILES:
        raise BadInput(shown.error.code, shown.error.message)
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
    from agentlab.cli.run_output import agent_label
    from agentlab.reports.narration import dollars
    from agentlab.reports.run import list_runs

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


def show(
    name: RunName,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write it as a self-contained page.")
    ] = None,
    files: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write the files that it made.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Show a saved run: its steps, answer and checks. It exits 0 unless the seal is in doubt.

    Example: agentlab show latest
    """
    from agentlab.cli.run_output import output_lines, report_lines, step_lines, title_line
    from agentlab.reports.run import report
    from agentlab.store.saved_run import load_run

    lab = the_lab()
    saved = load_run(lab, name)
    if html:
        from agentlab.core.files import write_output
        from agentlab.web.offline import run_html

        write_output(html, run_html(lab, saved.header.id).encode())
        say(f"Wrote {html}")
    if files:
        from agentlab.core.phrases import counted
        from agentlab.reports.run_files import write_files

        say(f"Wrote {counted(write_files(saved, files), 'file')} to {files}")
    shown, events = report(saved), list(enumerate(saved.trace.events, start=1))
    steps = [*step_lines(saved.trace.events), *output_lines(saved.trace.events)]
    task = (shown.task or "").splitlines()
    document = {**shown.model_dump(), "events": [{"seq": n, **e.model_dump()} for n, e in events]}
    present(as_json, document, [title_line(shown), "", *task, "", *steps, *report_lines(shown)])
    return Exit.OK if shown.integrity.status in ("verified", "not_finished") else saved.exit_code


def coverage(name: RunName, as_json: AsJson = False) -> int:
    """Say which of a recording's facts the agent retrieved evidence for.

    Example: agentlab coverage latest
    """
    from agentlab.checks.coverage import unassessed
    from agentlab.cli.run_output import coverage_lines
    from agentlab.cli.signals import stoppable
    from agentlab.runner.assessments import claim_coverage, is_assessed
    from agentlab.runner.foreground import run_job
    from agentlab.store.saved_run import load_run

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
                lambda stop: run_job(lab, lambda worker: claim_coverage(lab, run, worker), stop)
            )
        found = saved.coverage or unassessed("It was cancelled.")
    present(as_json, {"runId": saved.header.id, **found.model_dump()}, coverage_lines(found))
    return _COVERAGE_EXITS[found.result]
