"""The commands that accept, promote and roll back a repair, and `agentlab reviewer`."""

import getpass
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agentlab.cli.options import AsJson, command_group, not_blank, the_lab
from agentlab.cli.repairs.lines import Name, change_lines, evidence_lines, present_repair
from agentlab.core.errors import BadInput, Refused
from agentlab.terminal.output import (
    Line,
    Styled,
    columns,
    command,
    confirm,
    heading,
    present,
    say,
    status,
)

if TYPE_CHECKING:
    from agentlab.repairs.repair import Repair


Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the receipt here.")
]

_PASSPHRASE = "AGENTLAB_REVIEWER_PASSPHRASE"


def accept(
    name: Name,
    reviewer_key: Annotated[Path, typer.Option(metavar="FILE", help="Your OpenSSH Ed25519 key.")],
    candidate: Annotated[
        str | None, typer.Option(metavar="HASH", callback=not_blank, help="If several are held.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Sign without being asked.")] = False,
    as_json: AsJson = False,
) -> None:
    """Read the change and its evidence, and sign for it with your own registered key.

    Example: agentlab repair accept latest --reviewer-key ~/.ssh/id_ed25519
    """
    from agentlab.repairs import approval
    from agentlab.repairs.approval import read_reviewer_key, registered
    from agentlab.repairs.history import load_repair
    from agentlab.store.keys import public_line

    lab = the_lab()
    repair = load_repair(lab, name)
    evidence = approval.evidence_for_review(lab, repair, candidate)
    key = read_reviewer_key(reviewer_key.expanduser(), _passphrase)
    reviewer = registered(lab, public_line(key.public_key()))
    proposed, holdout = evidence.candidate, evidence.evaluation.holdout
    assert holdout, "a candidate is held only by one"
    title = f": {proposed.name} {proposed.sha256[:8]}, by {proposed.model or 'a person'}"
    shown: list[Line] = [
        [(evidence.manifest.target, "bold"), title],
        *change_lines(evidence.before, evidence.after),
        *evidence_lines(evidence.manifest, evidence.evaluation, len(repair.tries)),
        *columns([[each.name, each.detail] for each in holdout.conditions]),
        "",
    ]
    # Before the question, and beside a JSON document, it can only go to stderr.
    for line in shown if as_json or not yes else ():
        say(line)
    if not yes:
        confirm(f"Sign for this change as {reviewer.name}? [y/N]", verb="sign", done="signed")
    signed = approval.accept(lab, evidence, key)
    present_repair(signed, as_json, [*(shown if yes else ()), f"Signed by {reviewer.name}."])


def promote(name: Name, output: Output = None, as_json: AsJson = False) -> None:
    """Check everything again, swap the target for the accepted candidate, and write a receipt.

    Example: agentlab repair promote latest --output receipt.json
    """
    from agentlab.repairs import promotion
    from agentlab.repairs.history import load_repair

    lab = the_lab()
    _check_output(output, load_repair(lab, name))
    _write_receipt(promotion.promote(lab, name), output, as_json)


def receipt(name: Name, output: Output = None, as_json: AsJson = False) -> None:
    """Write a promotion's receipt again, from the repair's history.

    Example: agentlab repair receipt latest --output receipt.json
    """
    from agentlab.repairs.history import load_repair

    repair = load_repair(the_lab(), name)
    _check_output(output, repair)
    _write_receipt(repair, output, as_json)


def rollback(name: Name, as_json: AsJson = False) -> None:
    """Put back the bytes that a promotion replaced, and prove it by their hash.

    Example: agentlab repair rollback latest
    """
    from agentlab.repairs.promotion import roll_back

    repair = roll_back(the_lab(), name)
    assert repair.receipt
    promotion = repair.receipt.promotion
    proof = f"{promotion.target} was read back, and has its old hash: {promotion.before_sha256}"
    present_repair(repair, as_json, [proof], restoredSha256=promotion.before_sha256)


def verify(name: Name, as_json: AsJson = False) -> int:
    """Check a repair's history, evidence and receipt. It exits 1 if anything has drifted since.

    Example: agentlab repair verify latest
    """
    from agentlab.repairs.drift import inspect
    from agentlab.repairs.history import load_repair

    lab = the_lab()
    repair = load_repair(lab, name)
    found = inspect(lab, repair)
    rows: list[list[str | Styled]] = [
        [each.name, status("ok" if each.ok else "fail"), each.detail] for each in found
    ]
    drift = any(each.name == "Target" and not each.ok for each in found)
    present_repair(
        repair, as_json, columns(rows), ok=all(e.ok for e in found), drift=drift, checks=found
    )
    return max(each.exit_code for each in found)


def _check_output(path: Path | None, repair: "Repair") -> None:
    from agentlab.core.files import check_output
    from agentlab.repairs.target import Target
    from agentlab.runner.tamper_guard import check_output_outside

    if path is None:
        return
    check_output(path)
    check_output_outside(path)
    target = Target.of(repair.captured)
    if path.resolve() in (target.path, target.agent_file):
        raise BadInput("unwritable_file", f"{path} is the agent's own file.", "Choose another.")


def _write_receipt(repair: "Repair", output: Path | None, as_json: bool) -> None:
    from agentlab.core.files import write_output
    from agentlab.core.settings import load_settings
    from agentlab.repairs.receipts import keep_receipt, receipt_bytes

    repair.require_trusted()
    if repair.receipt is None:
        raise BadInput("conflict", f"Repair {repair.id[:8]} was never promoted, so has no receipt.")
    if output:
        write_output(output, receipt_bytes(repair.receipt))
    path = output or keep_receipt(load_settings(), repair.receipt)
    promotion = repair.receipt.promotion
    lines = [
        f"{promotion.target} went from {promotion.before_sha256[:12]} to "
        f"{promotion.after_sha256[:12]}.",
        f"Anyone can check its receipt: {command(f'verify {shlex.quote(str(path))}')}",
    ]
    present_repair(repair, as_json, lines, receiptFile=str(path))


def _passphrase() -> str:
    """Get the key's passphrase, but never from `.env`, where an agent could read it."""
    if given := os.environ.get(_PASSPHRASE):
        return given
    if sys.stdin.isatty():
        try:
            return getpass.getpass("The key's passphrase: ")
        except EOFError:
            raise Refused("declined", "Nothing was signed.") from None
    if line := sys.stdin.readline().rstrip("\r\n"):
        return line
    raise BadInput(
        "invalid_key",
        "The key has a passphrase, and there is no terminal to ask for it.",
        f"Send it on stdin, or export {_PASSPHRASE}.",
    )


reviewer_app = command_group(
    "Register the people who may accept a repair.", "agentlab reviewer list"
)


@reviewer_app.command()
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


@reviewer_app.command("list")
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


@reviewer_app.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NAME|KEY_ID")], as_json: AsJson = False
) -> None:
    """Withdraw a reviewer. What they accepted can then no longer be promoted.

    Example: agentlab reviewer remove 3f2a9c0d1e4b5a67
    """
    from agentlab.repairs.approval import remove_reviewer

    gone = remove_reviewer(the_lab(), name)
    present(as_json, {"removed": gone}, [f"Removed {r.name}'s key {r.key_id}." for r in gone])
