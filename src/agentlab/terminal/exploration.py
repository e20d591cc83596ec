"""Print an exploration: its findings as they come, and its report."""

import sys
import time
from collections.abc import Iterator

from agentlab.core.errors import Exit
from agentlab.core.phrases import counted, listed
from agentlab.experiments.lifecycle import Admitted
from agentlab.exploration.driver import RUN_LIMIT
from agentlab.exploration.findings import Finding
from agentlab.exploration.report import ExplorationReport
from agentlab.runner.repeated_faults import Fault
from agentlab.terminal.output import Line, command, say, status

_MOST_LINES = 10


class ExplorationPrinter:
    """The progress callback for one exploration."""

    def __init__(self) -> None:
        self.experiment_id: str | None = None
        self._interval = 2 if sys.stderr.isatty() else 5  # A log gets fewer lines than a person.
        self._printed_at, self._runs, self._seen = time.monotonic(), 0, set[str]()

    def __call__(self, update: Admitted | ExplorationReport | Fault) -> None:
        if isinstance(update, Admitted):
            self.experiment_id = update.id
            say([(f"Exploration {update.id[:8]}", "bold"), f": {update.forecast.sentence}"])
        elif isinstance(update, Fault):
            say([("  Harness fault: ", "yellow"), update.message])
        else:
            for finding in update.findings:
                if finding.id not in self._seen:
                    self._seen.add(finding.id)
                    say([status("fail", "  Found: "), finding.summary])
            if update.runs != self._runs and time.monotonic() - self._printed_at > self._interval:
                self._printed_at, self._runs = time.monotonic(), update.runs
                say(f"  At least {len(update.not_explored):,} more to try, after {update.spending}")


def exploration_lines(report: ExplorationReport) -> Iterator[Line]:
    for finding in report.findings:
        yield from finding_lines(finding)
    for each in report.fixed:
        yield [status("pass", "Fixed "), f"{each.id}: {each.summary}"]
    for each in report.reworded:
        yield [status("", "Reworded "), f"{each.id}: {each.summary}"]
        read = command(f"show {each.run_id[:8]}")
        yield f"  The lab cannot tell whether the new reply is true. Read it: {read}"
    for each in report.not_retried:
        yield [status("", "Not tried again "), f"{each.id}: {each.summary}"]
    if report.broken_when_clean:
        yield [
            (f"{counted(len(report.broken_when_clean), 'task')} went wrong with no fault:", "bold")
        ]
    for task in report.broken_when_clean[:_MOST_LINES]:
        yield f"  {task.case}, run {task.run_id[:8]}: {task.reason}"
    yield from report.gaps[:_MOST_LINES]
    yield report.spending
    yield [status("fail" if report.findings else "pass" if report.passed else "", report.headline)]
    yield from _next_steps(report)


def finding_lines(finding: Finding) -> Iterator[Line]:
    standing = ", still there" if finding.standing == "still_there" else ""
    yield [status("fail", finding.id), f" {finding.rule}{standing}"]
    yield ["  ", (finding.summary, "bold")]
    yield f"  {finding.evidence}"
    yield f"  Tasks: {listed(finding.cases)}. Its run: {command(f'show {finding.run_id[:8]}')}"
    yield f"  Remedy: {finding.remedy}"
    yield ""


def _next_steps(report: ExplorationReport) -> Iterator[Line]:
    short, halted = report.id[:8], report.halted and report.halted.code
    if report.status == "running":
        yield f"Follow it: {command(f'experiment show {short} --wait')}"
    elif report.problem and report.exit_code == Exit.HARNESS_FAULT:
        yield "When that is mended, explore again."  # Resuming would keep the case as it was.
    elif report.resumable:
        more = {RUN_LIMIT: f" --max-runs {2 * report.runs}", "budget_reached": " --max-cost USD"}
        yield "Go on: " + command(f"experiment resume {short}{more.get(halted or '', '')}")
    if report.findings:
        yield f"Keep it as a test: {command(f'pin {report.findings[0].id} --name NAME')}"
        yield "After a fix, explore again. It says which findings are fixed."
    yield f"See it in a browser: {command('up')}, at /explorations/{short}"
