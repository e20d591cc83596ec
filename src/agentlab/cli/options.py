"""The arguments that several commands share, and the lab that most of them open."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from agentlab.core.errors import BadInput
from agentlab.terminal.output import say

if TYPE_CHECKING:
    from collections.abc import Callable

    from sqlalchemy import Connection

    from agentlab.store.lab import Lab

DEFAULT_PORT = 8600
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


def finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter("must be an amount in USD, such as 0.50.")
    return value


def not_blank(value: str | None) -> str | None:
    """Refuse an empty option.

    An unset shell variable must not fall back to the reference agent, or to a paid server.
    """
    if value is not None and not value.strip():
        raise typer.BadParameter("must not be empty.")
    return value


AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
RunName = Annotated[str, typer.Argument(metavar="RUN", help="An ID, a prefix of one, or `latest`.")]
CaseName = Annotated[
    str | None, typer.Argument(metavar="[CASE]", help="See `case list`; or a file.")
]
CaptureOption = Annotated[
    str | None, typer.Option("--capture", metavar="ID", help="A recording, in place of a case.")
]
ModelOption = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="M", callback=not_blank, help="provider:model, such as ollama:qwen3."
    ),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(
        "--base-url", metavar="URL", callback=not_blank, help="The model server's address."
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, metavar="N", help="The case's seed.")]
MaxCost = Annotated[
    float | None,
    typer.Option(min=0, metavar="USD", callback=finite, help="Stop once this much is spent."),
]
Export = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a bundle for `import`.")]
Suite = Annotated[
    str | None,
    typer.Option(metavar="S", callback=not_blank, help="Such as quick, or operator/development."),
]
Repeats = Annotated[
    int | None, typer.Option(min=1, max=10_000, metavar="N", help="Of each case. Default: 5.")
]
SavedName = Annotated[
    str, typer.Argument(metavar="RUN|EXPERIMENT", help="An ID, a prefix, or the `latest` run.")
]
StackOption = Annotated[
    Path | None, typer.Option("--stack", metavar="FILE", help="A stack.toml. Default: Daily's.")
]
RuntimeOption = Annotated[
    Literal["process", "docker"] | None,
    typer.Option("--runtime", help="Default: process, if the stack file has commands."),
]
Concurrency = Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Jobs at a time.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit report.")]
Markdown = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a Markdown report.")]
Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Write a self-contained page.")]
Queue = Annotated[bool, typer.Option("--queue", help="Leave the jobs to running workers.")]
MaxRuns = Annotated[
    int | None,
    typer.Option(
        min=1, max=100_000, metavar="N", help="Of an exploration. Default: its tasks and 300."
    ),
]


def command_group(description: str, example: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        epilog=f"Example: {example}",
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def the_lab() -> "Lab":
    from agentlab.upkeep.startup import open_configured_lab

    return open_configured_lab(say)


def experiment_named(lab: "Lab", name: str) -> str | None:
    """Return the ID of the experiment that a name means, or None if it may mean a run."""
    from agentlab.experiments.saved import find_experiment
    from agentlab.store.runs import find_run

    def found(find: "Callable[[Connection, str], str]") -> str | None:
        try:
            with lab.database.reading() as connection:
                return find(connection, name)
        except BadInput as error:
            if error.code != "not_found":
                raise
            return None

    experiment_id = None if name.strip().lower() == "latest" else found(find_experiment)
    if experiment_id and found(find_run):
        raise BadInput("ambiguous_id", f"A run and an experiment begin {name}.", "Give more of it.")
    return experiment_id
