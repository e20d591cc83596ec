"""`agentlab reviewer`."""

from pathlib import Path
from typing import Annotated

import typer

from agentlab.cli.options import AsJson, group, the_lab
from agentlab.terminal.output import columns, command, heading, present

app = group("Register the people who may accept a repair.", "agentlab reviewer list")


@app.command()
def add(
    file: Annotated[Path, typer.Argument(metavar="PUBLIC_KEY_FILE")],
    name: Annotated[str, typer.Option("--name", metavar="NAME", help="Whose key it is.")],
    as_json: AsJson = False,
) -> None:
    """Register a person's OpenSSH Ed25519 public key.

    Example: agentlab reviewer add ~/.ssh/id_ed25519.pub --name "$USER"
    """
    from agentlab.repairs.approval import add_reviewer

    added = add_reviewer(the_lab(), file, name)
    present(as_json, added, [f"{added.name} may accept repairs, with key {added.key_id}."])


@app.command("list")
def list_all(as_json: AsJson = False) -> None:
    """List the registered reviewers.

    Example: agentlab reviewer list
    """
    from agentlab.repairs.approval import list_reviewers

    found = list_reviewers(the_lab())
    rows = [[each.name, each.key_id, f"{each.added_at[:19]}Z"] for each in found]
    empty = f"Nobody yet. Try: {command('reviewer add PUBLIC_KEY_FILE --name NAME')}"
    lines = columns([heading("NAME", "KEY", "ADDED"), *rows]) if rows else [empty]
    present(as_json, {"reviewers": found}, lines)


@app.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NAME|KEY_ID")], as_json: AsJson = False
) -> None:
    """Withdraw a reviewer. What they accepted can then no longer be promoted.

    Example: agentlab reviewer remove 3f2a9c0d1e4b5a67
    """
    from agentlab.repairs.approval import remove_reviewer

    gone = remove_reviewer(the_lab(), name)
    present(as_json, {"removed": gone}, [f"Removed {r.name}'s key {r.key_id}." for r in gone])
