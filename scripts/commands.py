"""Write docs/reference/commands.md from the commands' own help: `python scripts/commands.py`."""

from pathlib import Path

import typer

from agentlab.cli.main import program
from agentlab.cli.worker import app as worker

PAGE = Path(__file__).resolve().parents[1] / "docs/reference/commands.md"
PROGRAMS = {
    "agentlab": program,
    "agentlab-worker": typer.main.get_command(worker),
}
OPENING = """\
# Commands

`python scripts/commands.py` writes this page from the commands themselves. Each one's `--help` adds
an example. Every command that reports takes `--json`, and then prints one JSON document.
[Runs](runs.md#verdicts-and-exit-codes) has the exit codes.
"""


def page():
    lab = PROGRAMS["agentlab"].commands
    groups = {name: each for name, each in lab.items() if hasattr(each, "commands")}
    sections = {"agentlab": {name: each for name, each in lab.items() if name not in groups}}
    for name, group in groups.items():
        sections[name] = {f"{name} {word}": each for word, each in group.commands.items()}
    sections["agentlab-worker"] = {"agentlab-worker": PROGRAMS["agentlab-worker"]}

    lines = [OPENING]
    for title, commands in sections.items():
        lines += [f"## {title}\n", "| Command or option | Meaning |", "|---|---|"]
        for name, command in commands.items():
            for row in _rows(name, command):
                lines.append("| {} | {} |".format(*(cell.replace("|", "\\|") for cell in row)))
        lines.append("")
    return "\n".join(lines)


def _rows(name, command):
    shown = [each for each in command.params if not each.hidden and "--json" not in each.opts]
    arguments = [each for each in shown if each.param_type_name == "argument"]
    usage = " ".join([name, *(each.metavar or each.name.upper() for each in arguments)])
    yield f"**`{usage}`**", " ".join(command.help.partition("Example: ")[0].split())
    for option in shown:
        if option not in arguments:
            spelt, _ = option.get_help_record(command.context_class(command))
            default = f" Default: {option.default}." if option.default else ""
            yield f"`{spelt}`", f"{option.help}{default}"


if __name__ == "__main__":
    PAGE.write_text(page())
