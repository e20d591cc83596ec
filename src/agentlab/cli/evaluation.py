"""`agentlab evaluate`: the saved checks of a run or an experiment, or today's."""

from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, SavedName, experiment_named, the_lab
from agentlab.cli.terminal import Line, Styled, columns, present, say, status
from agentlab.contracts.errors import Exit

if TYPE_CHECKING:
    from agentlab.contracts.results import Integrity
    from agentlab.runs.lab import Lab


def evaluate(
    name: SavedName,
    current: Annotated[
        bool, typer.Option("--current", help="Grade again with today's checks. No model is called.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Report the saved checks of a run or an experiment, and exit with the verdict.

    Example: agentlab evaluate latest --current
    """
    lab = the_lab()
    if experiment_id := experiment_named(lab, name):
        return _experiment(lab, experiment_id, current, as_json)
    return _run(lab, name, current, as_json)


def _run(lab: "Lab", name: str, current: bool, as_json: bool) -> int:
    from agentlab.cli.reports import report_lines, title_line
    from agentlab.contracts.results import VERDICT_EXITS
    from agentlab.runs.regrade import differences, regrade
    from agentlab.runs.report import report
    from agentlab.runs.saved import load_run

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
    from agentlab.cli.conclusion import Wanted, conclude_experiment, experiment_lines, own_verdict
    from agentlab.experiments.regrade import regrade_experiment
    from agentlab.experiments.report import load_experiment

    sealed = load_experiment(lab, experiment_id)
    if not (current and _may_regrade(sealed.integrity)):
        return own_verdict(sealed, conclude_experiment(lab, sealed, Wanted(as_json)))
    today, changes = regrade_experiment(lab, experiment_id)
    rows: list[list[str | Styled]] = [
        [
            each.run_id[:8],
            each.case or "",
            each.agent,
            status(each.current_verdict, "; ".join(each.differences)),
        ]
        for each in changes
    ]
    summary = f"Today's checks decide {len(changes):,} of its runs differently."
    lines: list[Line] = [
        *experiment_lines(today),
        "",
        *columns(rows),
        f"{summary} The figures above are by today's checks; the sealed verdicts stand.",
    ]
    present(as_json, {**sealed.model_dump(), "regrade": today, "changed": changes}, lines)
    return own_verdict(today, today.trouble or Exit.OK)


def _may_regrade(integrity: "Integrity") -> bool:
    if integrity.status != "verified":
        say(f"Nothing is graded again. {integrity.reason}")
    return integrity.status == "verified"
