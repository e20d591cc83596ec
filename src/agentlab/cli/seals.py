"""The commands that move sealed runs between labs: `export`, `import`, `verify` and `key`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, SavedName, command_group, experiment_named, the_lab
from agentlab.core.errors import BadInput
from agentlab.core.phrases import counted
from agentlab.terminal.output import Line, command, present, say, status

if TYPE_CHECKING:
    from agentlab.reports.verify import Verification


def export(
    name: SavedName,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write this JSON file.")
    ] = None,
    otlp: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Send traces to this OTLP/HTTP address. Keys go in OTEL_EXPORTER_OTLP_HEADERS.",
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write a finished run, or an experiment, to a JSON file, or send it as OpenTelemetry traces.

    Example: agentlab export latest --output run.json
    """
    if output is not None and otlp is None:
        _write(name, output, as_json)
    elif otlp is not None and output is None:
        _send(name, otlp, as_json)
    else:
        raise BadInput("usage", "Give either --output FILE or --otlp URL.")


def _send(name: str, address: str, as_json: bool) -> None:
    from agentlab.core.extras import require_extra
    from agentlab.experiments.bundle import finished_runs
    from agentlab.reports.otlp.sending import receiver_at, send_runs
    from agentlab.store.saved_run import load_run

    receiver = receiver_at(address)
    require_extra("otel", "Sending traces")
    lab = the_lab()
    experiment_id = experiment_named(lab, name)
    runs = finished_runs(lab, experiment_id) if experiment_id else [load_run(lab, name)]
    if not runs:
        raise BadInput("conflict", "The experiment has no finished run to send yet.")

    def progress(done: int) -> None:
        if done % 50 == 0:
            say(f"Sent {done:,} of {len(runs):,} runs.")

    sent = send_runs(runs, receiver, experiment_id=experiment_id, progress=progress)
    found = experiment_id or runs[0].header.id
    lines: list[Line] = [f"The receiver warns: {warning}." for warning in sent.warnings]
    if strangers := sum(each.integrity == "unknown_signer" for each in sent.traces):
        lines.append(f"Marked as signed by a key not trusted here: {counted(strangers, 'run')}.")
    spans = counted(sum(each.spans for each in sent.traces), "span")
    if experiment_id:
        what = f"experiment {found[:8]} to {receiver.url}, as {counted(len(runs), 'trace')}"
    else:
        what = f"run {found[:8]} to {receiver.url}, as trace {sent.traces[0].trace_id}"
    document = {"id": found, "otlp": receiver.url, "runs": len(runs), **dict(sent)}
    present(as_json, document, [*lines, f"Sent {what} with {spans}."])


def _write(name: str, output: Path, as_json: bool) -> None:
    from agentlab.experiments.bundle import export_experiment
    from agentlab.reports.export import write_export
    from agentlab.store.saved_run import load_run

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
    from agentlab.core.settings import load_settings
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
    from agentlab.cli.run_output import title_line, verdict_line

    lines: list[Line] = []
    routine, same = len(found.runs) > 1, 0
    for run in found.runs:
        same += run.recheck.status == "reproduced"
        if not routine or run.recheck.status != "reproduced":
            lines += [title_line(run), verdict_line(run), run.recheck.reason, ""]
    if routine:
        lines.append(f"The checks give the same results for {same:,} of {len(found.runs):,} runs.")
    return lines


key_app = command_group(
    "Share this lab's public key, and trust others.", "agentlab key show > lab.pub"
)


@key_app.command()
def show(as_json: AsJson = False) -> None:
    """Print the public half of the key that seals runs.

    Example: agentlab key show > lab.pub
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.keys import Keyring, key_id, public_line

    key = Keyring(load_settings()).signing_key.public_key()
    document = {"keyId": key_id(key), "publicKey": public_line(key)}
    present(as_json, document, [f"{public_line(key)} agentlab-{key_id(key)}"])


@key_app.command()
def trust(
    file: Annotated[Path, typer.Argument(metavar="PUBLIC_KEY_FILE")], as_json: AsJson = False
) -> None:
    """Accept seals made by another lab's key from now on.

    Example: agentlab key trust lab.pub
    """
    from agentlab.core.settings import load_settings
    from agentlab.store.keys import Keyring, key_id, read_public_key

    key = read_public_key(file)
    Keyring(load_settings()).trust(key)
    present(as_json, {"keyId": key_id(key)}, [f"Seals by key {key_id(key)} are now trusted."])
