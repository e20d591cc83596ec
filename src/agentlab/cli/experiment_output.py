"""Present an experiment or an analysis: its gate, report files, lines and exit code."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentlab.core.agents import CODE_KINDS, AgentRef
from agentlab.core.errors import BadInput, Exit, HarnessFault, Tampered
from agentlab.core.files import check_output, write_output
from agentlab.core.phrases import counted, listed
from agentlab.core.results import Integrity
from agentlab.experiments import wording
from agentlab.experiments.analysis import violations_in
from agentlab.experiments.gate import FailOn, Gate, check_gate, check_gate_can_fail, check_margin
from agentlab.experiments.junit import junit
from agentlab.experiments.markdown import markdown
from agentlab.experiments.plan import Plan, PlannedAgent
from agentlab.experiments.report import ExperimentReport
from agentlab.experiments.results import AgentSummary, Analysis
from agentlab.reports.narration import dollars, duration
from agentlab.runner.repeated_faults import SKIPPED
from agentlab.runner.tamper_guard import check_output_outside
from agentlab.store.lab import Lab
from agentlab.terminal.output import Line, Styled, columns, command, heading, present, say, status
from agentlab.terminal.progress import progress_line

_COLOURS = {"better": "bold green", "worse": "bold red", "inconclusive": "bold"}
_MAX_LISTED = 8


def analysis_lines(analysis: Analysis, versions: Sequence[PlannedAgent] = ()) -> Iterator[Line]:
    rule_based = {agent.label for agent in versions if agent.kind == "rule-based"}
    top = max(map(int, analysis.agents[0].pass_k), default=1)
    header = heading(
        "AGENT", "PASSED", "RATE", "95% INTERVAL", f"PASS^{top}", "VIOLATIONS", "ABSTAINED",
        "AT A LIMIT", "MEDIAN", "COST", "PER PASS",
    )  # fmt: skip
    rows = [_row(agent, agent.name in rule_based, top) for agent in analysis.agents]
    filled = [at for at in range(len(header)) if any(row[at] for row in rows)]
    yield from columns([[row[at] for at in filled] for row in (header, *rows)])
    for agent in analysis.agents:
        if agent.extracted:
            yield (
                f"{agent.name} ended {counted(agent.extracted, 'run')} in prose. Extraction cost "
                f"{dollars(agent.extraction_cost_usd)}, which is kept apart."
            )
    if not analysis.comparisons:
        yield from _failures(analysis)
    yield from _violations(analysis)
    for comparison in analysis.comparisons:
        yield ""
        for label, cases in (
            ("Regressed", comparison.regressions),
            ("Improved", comparison.improvements),
        ):
            if cases:
                yield f"{label}: {listed(cases, most=_MAX_LISTED)}"
        yield [(wording.headline(comparison), _COLOURS[comparison.verdict])]
        yield from wording.details(comparison)


def _row(agent: AgentSummary, rule_based: bool, top: int) -> list[str | Styled]:
    """Build an agent's row. A cell is empty where its source does not measure that."""
    judged, timed = agent.passed + agent.failed, agent.median_seconds is not None
    counts = (agent.violations, agent.abstentions, agent.limit_stops)
    return [
        f"{agent.name} (rule-based)" if rule_based else agent.name,
        f"{agent.passed}/{judged}" + (f" (+{agent.unjudged} unjudged)" if agent.unjudged else ""),
        wording.percent(agent.pass_rate),
        wording.percent_range(agent.pass_rate_interval),
        wording.percent(agent.pass_k.get(str(top))) if top > 1 else "",
        *("" if count is None else str(count) for count in counts),
        duration(agent.median_seconds),
        dollars(agent.cost_usd) if timed else "",
        dollars(agent.cost_per_pass_usd) if timed and agent.passed else "",
    ]


def _violations(analysis: Analysis) -> Iterator[Line]:
    for each in violations_in(analysis):
        first, label = each.found[0], "New violation" if each.new else "Violation"
        yield ""
        yield [
            (f"{label}: {each.rule}", "bold red" if each.new else "red"),
            f", by {each.agent} in {counted(each.runs, 'run')}, on {listed(each.cases)}",
        ]
        yield f"  Run {(first.run_id or '')[:8]}: {first.reason}"


def _failures(analysis: Analysis) -> Iterator[Line]:
    rows = [
        [case.case, f"{score.passed}/{score.judged}", (first.run_id or "")[:8], first.reason or ""]
        for case in analysis.cases
        for score in case.agents
        for first in [each for each in score.attempts if each.passed is False][:1]
    ]
    if rows:
        yield ""
        yield from columns([heading("FAILING CASE", "PASSED", "RUN", "WHY"), *rows])


@dataclass(frozen=True)
class ReportOptions:
    """What the gate and report options ask for. Mistakes in them are refused before any run."""

    as_json: bool = False
    fail_on: FailOn | None = None
    margin: float | None = None
    junit: Path | None = None
    markdown: Path | None = None
    html: Path | None = None
    export: Path | None = None

    def __post_init__(self) -> None:
        check_margin(self.margin)
        for path in self.files:
            check_output(path)
        if len({path.resolve() for path in self.files}) < len(self.files):
            raise BadInput("usage", "Two reports would be written to the same file.")

    def check_beside(self, agents: Iterable[AgentRef]) -> None:
        """Refuse report paths in guarded folders, if an agent runs code.

        Call it before the runs and again before writing, since code may have made a link.
        """
        if any(agent.kind in CODE_KINDS for agent in agents):
            for path in self.files:
                check_output_outside(path)

    def refuse_before_results(self) -> None:
        if self.gated or self.files:
            raise BadInput(
                "usage",
                "--queue returns before there are results to gate or report.",
                "Give those options to `agentlab experiment show ID --wait`.",
            )

    def check_plan(self, plan: Plan) -> None:
        if candidates := len(plan.agents) - 1:
            check_gate_can_fail(
                self.fail_on,
                self.margin,
                cases=len(plan.cases),
                repeats=len(plan.seeds),
                candidates=candidates,
            )

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.junit, self.markdown, self.html, self.export) if path]

    @property
    def gated(self) -> bool:
        return self.fail_on is not None or self.margin is not None


def present_experiment(lab: Lab, report: ExperimentReport, options: ReportOptions) -> Exit:
    """Print the results and write the reports, even if the experiment failed."""
    options.check_beside(report.versions)
    if options.export:
        report = _export(lab, report, options.export)
    gate = _gate(report, options)
    if gate and gate.passed and report.trouble:
        gate = Gate(passed=False, reason=report.integrity.reason)
    _write_reports(report, gate, options, title=report.title, notes=notes_on(report))
    if options.html:
        from agentlab.web.offline import experiment_html

        write_output(options.html, experiment_html(lab, report, gate).encode())
    lines = [*experiment_lines(report), *_gate_lines(gate), *_next_steps(report)]
    present(options.as_json, {**report.model_dump(), "gate": gate}, lines)
    return report.trouble or (Exit.FAIL if gate and not gate.passed else Exit.OK)


def own_verdict(report: ExperimentReport, code: Exit) -> Exit:
    """Return the exit code. With nobody to compare, it is the one agent's verdict."""
    agent = report.agents[0]
    # One violation is enough, whatever the runs that could not be assessed would have shown.
    failed = agent.violations if code == Exit.NOT_ASSESSED else agent.failed and not code
    return Exit.FAIL if failed and not report.comparisons else code


def present_analysis(analysis: Analysis, sources: list[Path], options: ReportOptions) -> Exit:
    gate, title = _gate(analysis, options), f"Analysis of {listed([each.name for each in sources])}"
    notes = list(filter(None, [wording.incomplete(analysis)]))
    _write_reports(analysis, gate, options, title=title, notes=[])
    if options.html:
        from agentlab.web.offline import analysis_html

        write_output(options.html, analysis_html(analysis, gate, title).encode())
    document = {"id": None, **analysis.model_dump(), "gate": gate}
    present(options.as_json, document, [*analysis_lines(analysis), *notes, *_gate_lines(gate)])
    if not analysis.complete:
        return Exit.NOT_ASSESSED
    return Exit.FAIL if gate and not gate.passed else Exit.OK


def experiment_lines(report: ExperimentReport) -> Iterator[Line]:
    yield ""
    yield [(f"Experiment {report.id[:8]}", "bold"), f": {report.title}, {report.status}"]
    yield from analysis_lines(report, report.versions)
    yield from notes_on(report)
    if report.status == "running":
        yield progress_line(report.progress)
    elif missing := wording.incomplete(report):
        yield [(missing, "yellow")]


def notes_on(report: ExperimentReport) -> list[str]:
    notes = [report.stopped_early.sentence] if report.stopped_early else []
    notes += wording.unfired(report)
    if (guess := report.constant) and guess.pass_rate is not None:
        rate = wording.percent(guess.pass_rate)
        notes.append(f"For scale, the rule-based fixed guess (constant) passes {rate}.")
    if report.status != "running" and report.progress.spending.unknown_calls:
        notes.append(f"It spent {report.progress.spent}.")
    if report.integrity.broken or report.integrity.status == "unknown_signer":
        notes.append(f"A run's seal is in doubt. {report.integrity.reason}")
    if report.tampering:
        notes.append(report.tampering)
    if report.halted and not report.complete:
        notes.append(report.halted.message)
    elif skipped := [each for each in _reasons(report) if each.startswith(SKIPPED)]:
        notes.append(f"It stopped early, and left out {counted(len(skipped), 'run')}. {skipped[0]}")
    elif fault := _first_fault(report):
        notes.append(f"A harness fault left a run unjudged: {fault}")
    return notes


def _export(lab: Lab, report: ExperimentReport, path: Path) -> ExperimentReport:
    """Write the bundle. That reads every event, so it can find changes that the rows hide."""
    from agentlab.experiments.bundle import export_experiment

    try:
        export_experiment(lab, report.id, path)
    except Tampered as error:
        say(f"{path} is not written. {error.message}")
        mismatch = Integrity(status="mismatch", reason=error.message)
        return report.model_copy(update={"integrity": mismatch})
    return report


def _reasons(report: ExperimentReport) -> list[str]:
    attempts = (each for case in report.cases for score in case.agents for each in score.attempts)
    return [each.reason for each in attempts if each.reason and each.passed is None]


def _first_fault(report: ExperimentReport) -> str | None:
    attempts = (each for case in report.cases for score in case.agents for each in score.attempts)
    return next((each.reason for each in attempts if each.verdict == "harness_fault"), None)


def _gate(analysis: Analysis, options: ReportOptions) -> Gate | None:
    return check_gate(analysis, options.fail_on, options.margin) if options.gated else None


def _write_reports(
    analysis: Analysis, gate: Gate | None, options: ReportOptions, *, title: str, notes: list[str]
) -> None:
    if options.junit:
        write_output(options.junit, junit(analysis, gate))
    if options.markdown:
        write_output(options.markdown, markdown(analysis, gate, title=title, notes=notes).encode())


def _gate_lines(gate: Gate | None) -> list[Line]:
    if gate is None:
        return []
    mark = status("pass", "Gate passed. ") if gate.passed else status("fail", "Gate refused. ")
    return [[mark, gate.reason]]


def _next_steps(report: ExperimentReport) -> list[Line]:
    short = report.id[:8]
    if report.status == "running" and report.progress.stalled:
        return [
            "No worker is running. Start agentlab-worker, or run what is missing here: "
            + command(f"experiment resume {short}")
        ]
    if report.status == "running":
        return [f"Follow it: {command(f'experiment show {short} --wait')}"]
    if report.complete or report.integrity.broken or report.trouble == Exit.BAD_INPUT:
        return [f"See it in a browser: {command('up')}, at /experiments/{short}"]
    if report.undecided:
        return [report.undecided]
    more = " --max-cost USD" if report.halted and report.halted.code == "budget_reached" else ""
    return [f"Run what is missing: {command(f'experiment resume {short}{more}')}"]


@contextmanager
def advising_resume(experiment_id: Callable[[], str | None]) -> Iterator[None]:
    """Add to the advice for a lost database how to carry on, if an experiment had begun."""
    try:
        yield
    except HarnessFault as error:
        if not (error.code.startswith("database_") and (begun := experiment_id())):
            raise
        then = f"Finished runs are kept: `agentlab experiment resume {begun[:8]}` runs the rest."
        raise HarnessFault(
            error.code, error.message, f"{error.next_step} {then}".strip()
        ) from error
