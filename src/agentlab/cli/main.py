"""The `agentlab` command. Each subcommand imports what it needs when it runs, so help is quick."""

from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from agentlab.cli import (
    agents,
    assessments,
    captures,
    cases,
    experiments,
    explore,
    init,
    runs,
    seals,
    serving,
    stacks,
    tool,
    trials,
    upkeep,
)
from agentlab.cli.boundary import execute
from agentlab.cli.options import command_group
from agentlab.cli.repairs.approval import reviewer_app
from agentlab.cli.repairs.commands import app as repair_app

_SECTIONS = {
    "Test your agent": "init explore run compare pin demo",
    "Read the results": "up runs show experiment coverage evaluate review",
    "Agents, cases and incidents": "agent case capture stack trial tool",
    "Repairs": "repair reviewer",
    "Share and verify": "export import verify key",
    "Look after the lab": "doctor serve db prune",
}


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        for title, names in _SECTIONS.items():
            rows = [
                (name.ljust(widest), self.commands[name].get_short_help_str(limit=200))
                for name in names.split()
            ]
            with formatter.section(title):
                formatter.write_dl(rows)


app = command_group(
    "Find the failures in which your AI agent does harm, and whether a change made it better.",
    "agentlab demo",
)

for command in (
    serving.demo,
    init.init,
    serving.up,
    serving.serve,
    upkeep.doctor,
    explore.explore,
    explore.pin,
    runs.run,
    experiments.compare,
    runs.runs,
    runs.show,
    assessments.evaluate,
    runs.coverage,
    assessments.review,
    seals.export,
    seals.verify,
    upkeep.prune,
):
    app.command()(command)
app.command("import")(seals.load)

for name, subcommands in (
    ("experiment", experiments.app),
    ("repair", repair_app),
    ("reviewer", reviewer_app),
    ("case", cases.app),
    ("agent", agents.app),
    ("capture", captures.app),
    ("stack", stacks.app),
    ("trial", trials.app),
    ("tool", tool.app),
    ("db", upkeep.db_app),
    ("key", seals.key_app),
):
    app.add_typer(subcommands, name=name)


@app.callback(cls=_InSections, invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("agentlab-workbench"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


program = typer.main.get_command(app)


def main() -> None:
    execute(program, "agentlab")
