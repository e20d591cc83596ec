"""The `agentlab` command. Each subcommand imports what it needs when it runs, so help is quick."""

from typing import Annotated

import typer

from agentlab.cli import (
    agents,
    captures,
    cases,
    db,
    doctor,
    experiments,
    keys,
    pruning,
    reviewers,
    runs,
    seals,
    serving,
    stacks,
    tool,
    trials,
)
from agentlab.cli import assessments as evaluation
from agentlab.cli import assessments as review
from agentlab.cli.boundary import execute
from agentlab.cli.options import group
from agentlab.cli.repairs import commands as repairs

app = group(
    "Find out whether a change made your AI agent better when things break, and prove it.",
    "agentlab demo",
)

for command in (
    serving.demo,
    serving.up,
    serving.serve,
    doctor.doctor,
    runs.run,
    experiments.compare,
    runs.runs,
    runs.show,
    evaluation.evaluate,
    runs.coverage,
    review.review,
    seals.export,
    seals.verify,
    pruning.prune,
):
    app.command()(command)
app.command("import")(seals.load)

for name, module in (
    ("experiment", experiments),
    ("repair", repairs),
    ("reviewer", reviewers),
    ("case", cases),
    ("agent", agents),
    ("capture", captures),
    ("stack", stacks),
    ("trial", trials),
    ("tool", tool),
    ("db", db),
    ("key", keys),
):
    app.add_typer(module.app, name=name)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("agentlab"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> None:
    execute(app, "agentlab")
