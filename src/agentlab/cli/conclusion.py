"""Ending a command that has an analysis: its gate, report files, lines and exit code."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agentlab.cli.findings import analysis_lines, progress_line
from agentlab.cli.terminal import Line, command, present, say, status
from agentlab.contracts.agents import CODE_KINDS, AgentRef
from agentlab.contracts.errors import BadInput, Exit, Tampered
from agentlab.contracts.files import check_output, write_output
from agentlab.contracts.phrases import counted, listed
from agentlab.contracts.results import Integrity
from agentlab.experiments import wording
from agentlab.experiments.gate import FailOn, Gate, check_gate, check_gate_can_fail, check_margin
from agentlab.experiments.junit import junit
from agentlab.experiments.markdown import markdown
from agentlab.experiments.plan import Plan
from agentlab.experiments.report import ExperimentReport
from agentlab.experiments.results import Analysis
from agentlab.runs.guard import check_output_outside
from agentlab.runs.lab import Lab
from agentlab.runs.repeated_faults import SKIPPED


@dataclass(frozen=True)
class Wanted:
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
        """Call it before the runs and again before writing, since code may have made a link."""
        if any(agent.kind in CODE_KINDS for agent in agents):
            for path in self.files:
                check_output_outside(path)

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


def conclude_experiment(lab: Lab, report: ExperimentReport, wanted: Wanted) -> Exit:
    """Reports are written however it ended, since a failed job is when they are needed."""
    wanted.check_beside(report.versions)
    if wanted.export:
        report = _export(lab, report, wanted.export)
    gate = _gate(report, wanted)
    if gate and gate.passed and report.trouble:
        gate = Gate(passed=False, reason=report.integrity.reason)
    _write_reports(report, gate, wanted, title=report.title, notes=notes_on(report))
    if wanted.html:
        from agentlab.web.offline import experiment_html

        write_output(wanted.html, experiment_html(lab, report, gate).encode())
    lines = [*experiment_lines(report), *_gate_lines(gate), *_next_steps(report)]
    present(wanted.as_json, {**report.model_dump(), "gate": gate}, lines)
    return report.trouble or (Exit.FAIL if gate and not gate.passed else Exit.OK)


def own_verdict(report: ExperimentReport, code: Exit) -> Exit:
    """With nobody to compare, a sound experiment's verdict is that of its one agent."""
    return Exit.FAIL if not (code or report.comparisons) and report.agents[0].failed else code


def conclude_analysis(analysis: Analysis, sources: list[Path], wanted: Wanted) -> Exit:
    gate, title = _gate(analysis, wanted), f"Analysis of {listed([each.name for each in sources])}"
    notes = list(filter(None, [wording.incomplete(analysis)]))
    _write_reports(analysis, gate, wanted, title=title, notes=[])
    if wanted.html:
        from agentlab.web.offline import analysis_html

        write_output(wanted.html, analysis_html(analysis, gate, title).encode())
    document = {"id": None, **analysis.model_dump(), "gate": gate}
    present(wanted.as_json, document, [*analysis_lines(analysis), *notes, *_gate_lines(gate)])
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
    notes = wording.unfired(report)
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
    """It reads every event, and so can find a change that the sealed rows do not show."""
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


def _gate(analysis: Analysis, wanted: Wanted) -> Gate | None:
    return check_gate(analysis, wanted.fail_on, wanted.margin) if wanted.gated else None


def _write_reports(
    analysis: Analysis, gate: Gate | None, wanted: Wanted, *, title: str, notes: list[str]
) -> None:
    if wanted.junit:
        write_output(wanted.junit, junit(analysis, gate))
    if wanted.markdown:
        write_output(wanted.markdown, markdown(analysis, gate, title=title, notes=notes).encode())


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
    more = " --max-cost USD" if report.halted and report.halted.code == "budget_reached" else ""
    return [f"Run what is missing: {command(f'experiment resume {short}{more}')}"]
