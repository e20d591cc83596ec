"""`agentlab trial report`: each run's verdict, and what its calls cost."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, the_lab
from agentlab.cli.terminal import Line, Styled, columns, heading, present, status
from agentlab.cli.trials.working import TrialName
from agentlab.contracts.errors import Exit

if TYPE_CHECKING:
    from agentlab.trials.report import Comparison, RunCosts


def report(
    name: TrialName,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Only this run of the trial.")
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Set it beside another run of the same case version."),
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Show each run of a trial, with its tool calls, the bytes seen and its HTTP traffic.

    Example: agentlab trial report latest --compare 3f2a
    """
    from agentlab.trials.report import report_trial

    found = report_trial(the_lab(), name, run=run, against=compare)
    pair = found.comparison
    shown = [pair.run, pair.other] if pair else found.runs
    lines: list[Line] = [[(f"Trial {found.trial_id[:8]}", "bold"), f", {found.runs[0].case}"], ""]
    lines += columns([_standing(each, found.stages) for each in shown])
    lines += ["", *columns(list(_figures(shown, pair))), *_remarks(shown, pair)]
    present(as_json, found, lines)
    return Exit.TAMPERED if any(each.integrity.broken for each in shown) else Exit.OK


def _standing(run: "RunCosts", stages: int) -> list[str | Styled]:
    from agentlab.trials.wording import stage_of, standing_of

    who = run.agent.name + (" (rule-based)" if run.agent.kind == "rule-based" else "")
    word = "running" if run.status == "running" else run.verdict
    return [run.run_id[:8], stage_of(run, stages), who, status(word), standing_of(run)]


def _figures(runs: list["RunCosts"], pair: "Comparison | None") -> Iterator[list[str | Styled]]:
    from agentlab.trials.wording import SECTIONS, amount, figure_of

    differences = pair.differences if pair else None
    yield heading("", *(each.run_id[:8] for each in runs), *(["difference"] * bool(differences)))
    for section in SECTIONS:
        yield [(section.title, "bold"), *[""] * (len(runs) + bool(differences))]
        for key, label in section.rows.items():
            row: list[str | Styled] = [f"  {label}"]
            row += [amount(figure_of(each, section, key)) for each in runs]
            if differences:
                by_key = differences.get(section.key)
                row.append(amount(by_key[key], signed=True) if by_key else "")
            yield row


def _remarks(runs: list["RunCosts"], pair: "Comparison | None") -> Iterator[Line]:
    from agentlab.trials.wording import remarks_on

    yield from ["", *remarks_on(runs)]
    if pair and pair.objection:
        yield pair.objection
