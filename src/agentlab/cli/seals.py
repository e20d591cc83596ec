"""Commands that carry a sealed run to another machine and check it there."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, SavedName, experiment_named, the_lab
from agentlab.cli.terminal import Line, command, present, status
from agentlab.contracts.phrases import counted

if TYPE_CHECKING:
    from agentlab.runs.verify import Verification


def export(
    name: SavedName,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to.")],
    as_json: AsJson = False,
) -> None:
    """Write a finished run, or an experiment, to one JSON file that holds no credential.

    Example: agentlab export latest --output run.json
    """
    from agentlab.experiments.bundle import export_experiment
    from agentlab.runs.export import write_export
    from agentlab.runs.saved import load_run

    lab = the_lab()
    if found := experiment_named(lab, name):
        count = export_experiment(lab, found, output)
        what, more = f"experiment {found[:8]}, with {counted(count, 'run')},", {}
    else:
        saved = load_run(lab, name)
        write_export([saved], output)
        found, count = saved.header.id, 1
        what, more = f"run {found[:8]}", {"integrity": saved.integrity}
    present(
        as_json,
        {"id": found, "output": str(output), "runs": count, **more},
        [
            f"Wrote {what} to {output}.",
            f"To check it elsewhere, send your key too: {command('key show > lab.pub')}",
            f"Then, there: agentlab verify {output.name} --key lab.pub",
        ],
    )


def load(file: Annotated[Path, typer.Argument(metavar="FILE")], as_json: AsJson = False) -> None:
    """Load an export into this lab, with its seals as they are.

    Example: agentlab import experiment.json
    """
    from agentlab.experiments.bundle import import_bundle

    loaded = import_bundle(the_lab(), file)
    lines: list[Line] = [
        f"New runs: {len(loaded.runs):,}. Already here: {loaded.already_here:,}. "
        f"New captures: {len(loaded.captures):,}.",
        ["Integrity: ", status(loaded.integrity.status), f". {loaded.integrity.reason}"],
    ]
    if loaded.integrity.status == "unknown_signer":
        lines.append(f"If you know that key: {command('key trust PUBLIC_KEY_FILE')}")
    view = f"experiment show {loaded.experiment_id[:8]}" if loaded.experiment_id else "runs"
    present(as_json, loaded, [*lines, f"Next: {command(view)}"])


def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    key: Annotated[
        list[Path] | None, typer.Option(metavar="PUBLIC_KEY_FILE", help="Also trust this signer.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Check an export's seals and results, or a promotion's receipt. It needs no database.

    Example: agentlab verify run.json --key lab.pub
    """
    from agentlab.cli.repairs.lines import promotion_lines
    from agentlab.contracts.settings import load_settings
    from agentlab.experiments.bundle import verify_bundle
    from agentlab.repairs.receipts import VerifiedReceipt, receipt_in, verify_receipt
    from agentlab.store.keys import Keyring

    keyring = Keyring(load_settings(), key or ())
    found: Verification | VerifiedReceipt
    if document := receipt_in(file):
        found = verify_receipt(document, keyring)
        lines = list(promotion_lines(found.promotion)) if not found.integrity.broken else []
    else:
        found = verify_bundle(file, keyring)
        lines = _recheck_lines(found)
    lines.append(["Integrity: ", status(found.integrity.status), f". {found.integrity.reason}"])
    if found.integrity.status == "unknown_signer":
        lines.append("Ask the signer for their public key, and give it with --key.")
    present(as_json, found, lines)
    return found.exit_code


def _recheck_lines(found: "Verification") -> list[Line]:
    from agentlab.cli.reports import title_line, verdict_line

    lines: list[Line] = []
    routine = len(found.runs) > 1
    for run in found.runs:
        if not routine or run.recheck.status != "reproduced":
            lines += [title_line(run), verdict_line(run), run.recheck.reason, ""]
    if routine:
        same = sum(run.recheck.status == "reproduced" for run in found.runs)
        lines.append(f"The checks give the same results for {same:,} of {len(found.runs):,} runs.")
    return lines
