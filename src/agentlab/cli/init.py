"""`agentlab init`."""

from pathlib import Path
from typing import Annotated

import typer

from agentlab.cli.options import AsJson, not_blank


def init(
    name: Annotated[
        str | None,
        typer.Option(metavar="N", callback=not_blank, help="Default: the project's name."),
    ] = None,
    command: Annotated[
        str | None,
        typer.Option(metavar="TEXT", callback=not_blank, help="The agent's, as typed here."),
    ] = None,
    service: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE=URL|COMMAND", help="A service; give it once for each."),
    ] = None,
    state: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE=/PATH", help="Where that service shows its data."),
    ] = None,
    env: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="One more variable to pass on.")
    ] = None,
    task: Annotated[
        str | None,
        typer.Option(metavar="TEXT", callback=not_blank, help="A task, or a row's {field}."),
    ] = None,
    tasks: Annotated[Path | None, typer.Option(metavar="FILE", help="JSONL or CSV.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write an agent file and a case for the project in this folder, without running any of it.

    On a terminal it asks about whatever no option settles. It overwrites nothing.

    Example: agentlab init --command "python3 bot.py" --service BILLING_URL=http://localhost:8000
    """
    import sys

    from agentlab.cli.init_dialogue import Given, set_up

    asks = bool(sys.stdin and sys.stdin.isatty()) and not (yes or as_json)
    set_up(Given(name, command, service or (), state or (), env or (), task, tasks), asks, as_json)
