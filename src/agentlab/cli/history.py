"""`agentlab experiment history`: whether a suite passes time after time."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, Suite, the_lab
from agentlab.cli.terminal import Line, Styled, columns, command, present, status
from agentlab.contracts.errors import Exit

if TYPE_CHECKING:
    from agentlab.experiments.stability import History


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
