"""`agentlab compare`, and `agentlab experiment`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentlab.cli.explore import (
    explore_and_present,
    is_an_exploration,
    present_exploration,
    refuse_gate,
)
from agentlab.cli.options import (
    AsJson,
    Concurrency,
    Export,
    Html,
    Junit,
    Markdown,
    MaxCost,
    MaxRuns,
    Queue,
    Repeats,
    Seed,
    Suite,
    command_group,
    the_lab,
)
from agentlab.core.errors import BadInput, Exit
from agentlab.terminal.output import Line, Styled, columns, command, heading, present, status

if TYPE_CHECKING:
    from collections.abc import Callable

    from agentlab.cli.experiment_output import ReportOptions
    from agentlab.core.cases import Case
    from agentlab.experiments.lifecycle import Admitted
    from agentlab.experiments.stability import History
    from agentlab.store.lab import Lab


def history(
    suite: Suite = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name, or the start of a version.")
    ] = None,
    require_stable: Annotated[
        bool, typer.Option("--require-stable", help="Exit 1 unless the newest one is stable.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Show each configuration's results on a suite. Five passes in a row make it stable.

    Example: agentlab experiment history --suite workspace
    """
    from agentlab.experiments.stability import histories

    found = histories(the_lab(), suite=suite, agent=agent)
    lines = [line for each in found for line in ("", *_lines(each))][1:]
    advice = command(f"run --suite {suite or 'quick'} --repeats 1")
    present(as_json, {"histories": found}, lines or [f"No such experiment has run. Try: {advice}"])
    return Exit.FAIL if require_stable and not (found and found[0].stable) else Exit.OK


def _lines(found: "History") -> Iterator[Line]:
    agent = found.agent
    label = f"{agent.label} (rule-based)" if agent.kind == "rule-based" else agent.label
    yield [(f"{label} on {found.suite}", "bold"), f", configuration {found.configuration[:8]}"]
    rows: list[list[str | Styled]] = [
        [
            each.experiment_id[:8],
            f"{each.created_at[:19]}Z",
            status(each.result),
            f"{each.passed}/{each.planned} runs passed",
        ]
        for each in found.entries
    ]
    yield from columns(rows, indent="  ")
    word = status("pass", "Stable.") if found.stable else status("not_assessed", "Not stable.")
    yield ["  ", word, f" {found.standing}."]


app = command_group("Follow, resume and analyse experiments.", "agentlab experiment show latest")

Name = Annotated[str, typer.Argument(metavar="ID", help="An ID, a prefix of one, or `latest`.")]
FailOn = Annotated[
    Literal["worse", "not-better"] | None, typer.Option(help="Exit 1 on this verdict.")
]
Margin = Annotated[
    float | None,
    typer.Option(metavar="D", help="Exit 1 unless a drop over D, as 0.05, is ruled out."),
]


def compare(
    agents: Annotated[list[str], typer.Argument(metavar="BASELINE CANDIDATE...")],
    suite: Suite = None,
    case: Annotated[
        list[str] | None, typer.Option(metavar="C", help="A case, or all its tasks; one for each.")
    ] = None,
    repeats: Repeats = None,
    all_runs: Annotated[
        bool, typer.Option("--all-runs", help="Do not stop once the answer is plain.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what it can catch and may take.")
    ] = False,
    seed: Seed = 0,
    concurrency: Concurrency = 8,
    max_cost: MaxCost = None,
    queue: Queue = False,
    fail_on: FailOn = None,
    margin: Margin = None,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    export: Export = None,
    as_json: AsJson = False,
) -> int:
    """Run agents on the same cases and seeds, and say whether a candidate is better.

    Example: agentlab compare careful@previous careful --suite operator/development
    """
    from agentlab.cli.experiment_output import ReportOptions
    from agentlab.experiments.lifecycle import check_draft, start_experiment
    from agentlab.experiments.plan import draft_plan, stopping_early
    from agentlab.runner.agent_versions import agent_named

    options = ReportOptions(as_json, fail_on, margin, junit, markdown, html, export)
    names, source, cases = _agents_and_cases(agents, suite, case or [])
    entrants = [(name, agent_named(name, the_lab)) for name in names]
    options.check_beside(agent.ref for _, agent in entrants)
    draft = draft_plan(entrants, cases, source=source, repeats=repeats, seed=seed)
    draft = draft if all_runs else stopping_early(draft, fail_on, margin)
    options.check_plan(draft.plan)
    lab = the_lab()
    if dry_run:
        from agentlab.experiments.dry_run import dry_run as foresee

        found = foresee(lab, draft.plan, check_draft(lab, draft, max_cost), concurrency)
        present(as_json, found, found.sentences)
        return Exit.OK
    return run_and_present(
        lab,
        lambda worker: start_experiment(lab, draft, max_cost_usd=max_cost, worker=worker),
        options,
        concurrency=None if queue else concurrency,
    )


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the newest 50 comparisons and 20 explorations.

    Example: agentlab experiment list
    """
    from agentlab.experiments.report import list_experiments
    from agentlab.exploration.report import list_explorations

    lab = the_lab()
    with lab.database.reading() as connection:
        found = list_experiments(connection)
    explored = list_explorations(lab)
    rows: list[list[str | Styled]] = [
        [
            each.id[:8],
            status(each.status),
            f"{each.progress.judged}/{each.progress.planned}",
            each.source,
            f"{each.created_at[:19]}Z",
            ", ".join(agent.label for agent in each.agents),
        ]
        for each in found
    ]
    header = heading("EXPERIMENT", "STATUS", "JUDGED", "CASES", "STARTED", "AGENTS")
    empty: Line = f"No experiments yet. Try: {command('compare hasty reference --suite quick')}"
    lines = columns([header, *rows]) if rows else []
    rows = [
        [
            each.id[:8],
            status(each.status),
            str(len(each.findings)),
            each.source,
            f"{each.created_at[:19]}Z",
            each.agent.label,
        ]
        for each in explored
    ]
    header = heading("EXPLORATION", "STATUS", "FINDINGS", "CASES", "STARTED", "AGENT")
    lines += [*[""] * bool(lines), *columns([header, *rows])] if rows else []
    brief = [each.model_dump(exclude={"tried", "not_explored", "groups"}) for each in explored]
    present(as_json, {"experiments": found, "explorations": brief}, lines or [empty])


app.command()(history)


@app.command()
def show(
    name: Name,
    wait: Annotated[
        bool, typer.Option("--wait", help="First wait while workers run its jobs.")
    ] = False,
    fail_on: FailOn = None,
    margin: Margin = None,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    export: Export = None,
    as_json: AsJson = False,
) -> int:
    """Show an experiment's results so far. It exits 0 only for a complete one.

    Example: agentlab experiment show latest --html report.html
    """
    from agentlab.cli.experiment_output import ReportOptions, advising_resume, present_experiment
    from agentlab.cli.signals import stoppable
    from agentlab.experiments.foreground import OnUpdate, watch_experiment
    from agentlab.experiments.report import load_experiment
    from agentlab.exploration.lifecycle import following
    from agentlab.terminal.exploration import ExplorationPrinter
    from agentlab.terminal.progress import ExperimentPrinter

    options, lab = ReportOptions(as_json, fail_on, margin, junit, markdown, html, export), the_lab()
    experiment_id, signalled = _find(lab, name), None
    printer: OnUpdate = ExperimentPrinter()
    if explores := is_an_exploration(lab, experiment_id):
        refuse_gate(options)
        printer = following(lab, ExplorationPrinter(), experiment_id)
    if wait:
        with advising_resume(lambda: experiment_id):
            _, signalled = stoppable(
                lambda stop: watch_experiment(lab, experiment_id, stop, printer)
            )
    if explores:
        code = present_exploration(lab, experiment_id, options)
    else:
        code = present_experiment(lab, load_experiment(lab, experiment_id), options)
    return signalled or code


@app.command()
def resume(
    name: Name,
    concurrency: Concurrency = 8,
    max_runs: MaxRuns = None,
    max_cost: MaxCost = None,
    queue: Queue = False,
    fail_on: FailOn = None,
    margin: Margin = None,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    export: Export = None,
    as_json: AsJson = False,
) -> int:
    """Run only what has no verdict yet. --max-cost sets a new total, earlier spend included.

    Example: agentlab experiment resume latest --max-cost 5
    """
    from agentlab.cli.experiment_output import ReportOptions
    from agentlab.experiments.lifecycle import resume_experiment
    from agentlab.experiments.saved import read_experiment
    from agentlab.exploration.lifecycle import resume_exploration

    options, lab = ReportOptions(as_json, fail_on, margin, junit, markdown, html, export), the_lab()
    experiment_id = _find(lab, name)
    with lab.database.reading() as connection:
        plan = read_experiment(connection, experiment_id).plan
    options.check_beside(plan.agents)
    if plan.search:
        limits = {"max_runs": max_runs, "concurrency": concurrency}
        return explore_and_present(
            lab,
            lambda worker: resume_exploration(
                lab, experiment_id, max_cost_usd=max_cost, worker=worker, **limits
            ),
            options,
            concurrency=None if queue else concurrency,
        )
    if max_runs:
        raise BadInput("usage", "--max-runs is for an exploration. A comparison's runs are fixed.")
    options.check_plan(plan)
    return run_and_present(
        lab,
        lambda worker: resume_experiment(lab, experiment_id, max_cost_usd=max_cost, worker=worker),
        options,
        concurrency=None if queue else concurrency,
    )


@app.command()
def cancel(name: Name, as_json: AsJson = False) -> None:
    """Stop an experiment, keeping every finished run.

    Example: agentlab experiment cancel latest
    """
    from agentlab.experiments.lifecycle import cancel_experiment

    lab = the_lab()
    experiment_id = _find(lab, name)
    stopped = cancel_experiment(lab, experiment_id)
    line = "is cancelled; its running jobs are stopping" if stopped else "was not running"
    document = {"id": experiment_id, "cancelled": stopped}
    present(as_json, document, [f"Experiment {experiment_id[:8]} {line}."])


@app.command()
def analyze(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="CSV with case, agent and passed, or exports."),
    ],
    scorer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which of an Inspect log's scorers counts.")
    ] = None,
    fail_on: FailOn = None,
    margin: Margin = None,
    junit: Junit = None,
    markdown: Markdown = None,
    html: Html = None,
    as_json: AsJson = False,
) -> int:
    """Give the same statistics for a CSV, Inspect's logs or promptfoo's results.

    Example: agentlab experiment analyze results.csv --fail-on worse
    """
    from agentlab.cli.experiment_output import ReportOptions, present_analysis
    from agentlab.experiments.analysis import analyse
    from agentlab.experiments.external.reading import read_attempts

    options = ReportOptions(as_json, fail_on, margin, junit, markdown, html)
    for file in files:
        if file.resolve() in [path.resolve() for path in options.files]:
            raise BadInput("usage", f"A report would overwrite {file}.", "Choose another path.")
    return present_analysis(analyse(*read_attempts(files, scorer)), files, options)


def run_and_present(
    lab: "Lab",
    enqueue: "Callable[[int | None], Admitted]",
    options: "ReportOptions",
    *,
    concurrency: int | None,
) -> int:
    """Run an experiment and print its results. With no `concurrency`, only queue its jobs."""
    from agentlab.cli.experiment_output import advising_resume, own_verdict, present_experiment
    from agentlab.cli.signals import stoppable
    from agentlab.experiments.foreground import run_experiment
    from agentlab.experiments.report import load_experiment
    from agentlab.terminal.progress import ExperimentPrinter

    printer = ExperimentPrinter()
    if concurrency is None:
        options.refuse_before_results()
        printer(admitted := enqueue(None))
        present_experiment(lab, load_experiment(lab, admitted.id), options)
        return Exit.OK
    with advising_resume(lambda: printer.experiment_id):
        found, signalled = stoppable(
            lambda stop: run_experiment(
                lab, enqueue, concurrency=concurrency, stop=stop, on_update=printer
            )
        )
        report = load_experiment(lab, found)
    code = own_verdict(report, present_experiment(lab, report, options))
    return signalled or code


def _agents_and_cases(
    words: list[str], suite: str | None, named: list[str]
) -> "tuple[list[str], str, list[Case]]":
    from agentlab.cases.catalogue import cases_named, read_catalogue
    from agentlab.cases.suites import load_suite
    from agentlab.experiments.plan import source_of

    if bool(suite) == bool(named):
        raise BadInput("usage", "Give either --suite or --case.", "Try --suite quick.")
    # `--case a b` leaves b among the agents.
    known = set(filter(read_catalogue().has, words[2:])) if named else set()
    agents = words[:2] + [word for word in words[2:] if word not in known]
    named = list(dict.fromkeys(named + [word for word in words[2:] if word in known]))
    if len(agents) < 2:
        raise BadInput(
            "usage",
            "A comparison needs a baseline and a candidate.",
            "For one agent, use `agentlab run --suite S --agent NAME`.",
        )
    if suite:
        return agents, suite, load_suite(suite)
    cases = cases_named(named)
    return agents, source_of(named, cases), cases


def _find(lab: "Lab", name: str) -> str:
    from agentlab.experiments.saved import find_experiment

    with lab.database.reading() as connection:
        return find_experiment(connection, name)
