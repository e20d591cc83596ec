"""Commands that carry a sealed run to another machine and check it there."""

from pathlib import Path
from typing import Annotated

import typer

from agentlab.cli.options import AsJson, RunName, the_lab
from agentlab.cli.terminal import Line, command, present, status


def export(
    name: RunName,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to.")],
    as_json: AsJson = False,
) -> None:
    """Write a finished run to one JSON file that holds no credential.

    Example: agentlab export latest --output run.json
    """
    from agentlab.runs.export import write_export
    from agentlab.runs.saved import load_run

    saved = load_run(the_lab(), name)
    write_export([saved], output)
    present(
        as_json,
        {"id": saved.header.id, "output": str(output), "integrity": saved.integrity},
        [
            f"Wrote run {saved.header.id[:8]} to {output}.",
            f"To check it elsewhere, send your key too: {command('key show > lab.pub')}",
            f"Then, there: agentlab verify {output.name} --key lab.pub",
        ],
    )


def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    key: Annotated[
        list[Path] | None, typer.Option(metavar="PUBLIC_KEY_FILE", help="Also trust this signer.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Check an export's seals and run its checks again. It needs no database.

    Example: agentlab verify run.json --key lab.pub
    """
    from agentlab.cli.reports import title_line, verdict_line
    from agentlab.contracts.settings import load_settings
    from agentlab.runs.verify import verify_export
    from agentlab.store.keys import Keyring

    found = verify_export(file, Keyring(load_settings(), key or ()))
    lines: list[Line] = []
    for run in found.runs:
        lines += [title_line(run), verdict_line(run), run.recheck.reason, ""]
    lines.append(["Integrity: ", status(found.integrity.status), f". {found.integrity.reason}"])
    if found.integrity.status == "unknown_signer":
        lines.append("Ask the signer for their public key, and give it with --key.")
    present(as_json, found, lines)
    return found.exit_code
