"""Promote an accepted repair or roll it back. A kill leaves the old file or the new one.

The swap is announced in the history first. Whoever next finds an announcement that nobody is
working on reads the file, and records which of the two it holds.
"""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, HarnessFault, LabError, Refused, Tampered
from agentlab.core.instants import now
from agentlab.repairs.approval import flaw_in, registered
from agentlab.repairs.evidence import Evidence, check_evidence, check_unedited
from agentlab.repairs.findings import Approval, Promotion, Receipt
from agentlab.repairs.history import (
    append,
    load_repair,
    lock_repair,
    read_repairs,
    record,
)
from agentlab.repairs.receipts import keep_receipt
from agentlab.repairs.repair import Repair, Swapped, Swapping
from agentlab.repairs.target import Target
from agentlab.store.files import get_file
from agentlab.store.lab import Lab
from agentlab.store.locks import exclusively
from agentlab.store.tables import repairs

_LOCK = "swap"
"""One for all targets, so that two files of one agent cannot each be checked against the other's
old bytes."""


@contextmanager
def holding_the_target(lab: Lab, name: str) -> Iterator[Repair]:
    """Yield the repair, with any cut-off swap settled, while no other swap can begin."""
    repair = load_repair(lab, name)
    repair.require_trusted()
    with exclusively(lab.database, _LOCK, wait=True):
        _settle_those_here(lab)
        repair = load_repair(lab, repair.id)
        repair.require_trusted()
        if repair.swapping:
            # It began elsewhere. Whoever runs it again here says that this file is the target.
            Target.of(repair.captured).read()
            repair = _settle(lab, repair, repair.swapping)
        yield repair


def swap(lab: Lab, repair: Repair, current: str, content: bytes, receipt: Receipt | None) -> Repair:
    """Replace the target's content, if it still has the hash `current`, and record the swap."""
    target, differs = Target.of(repair.captured), current != sha256(content)
    if differs and not os.access(target.path.parent, os.W_OK | os.X_OK):
        raise BadInput(
            "unwritable_file",
            f"Cannot replace {target.shown}: its folder is read-only.",
            "The new bytes are written beside it first, so the folder must be writable.",
        )
    announcement = Swapping(
        from_sha256=current,
        to_sha256=sha256(content),
        host=socket.gethostname(),
        folder_inode=target.path.parent.stat().st_ino,
        receipt=receipt,
    )
    with lab.database.transaction() as connection:
        latest = lock_repair(connection, lab, repair.id)
        if (latest.state, latest.approval) != (repair.state, repair.approval):
            raise BadInput(
                "conflict", "The repair moved while it was checked.", "Look at it again."
            )
        announced = append(connection, lab, latest, announcement)
    try:
        if differs:
            _replace(target, current, content)
    except OSError as error:
        raise HarnessFault(
            "unwritable_file", f"Cannot replace {target.shown}: {error.strerror}."
        ) from None
    finally:
        settled = _settle(lab, announced, announcement)
    if settled.state == repair.state:
        raise Refused("target_changed", f"{target.shown} was edited during the swap.")
    return settled


def settle_swaps(lab: Lab) -> list[Repair]:
    """Settle the swaps that were cut off on this machine, and return their repairs."""
    with exclusively(lab.database, _LOCK) as abandoned:
        return _settle_those_here(lab) if abandoned else []


def _settle_those_here(lab: Lab) -> list[Repair]:
    with lab.database.reading() as connection:
        unsettled = read_repairs(connection, lab, repairs.c.swapping)
    return [
        _settle(lab, repair, announced)
        for repair in unsettled
        if repair.integrity.status == "verified" and (announced := repair.swapping)
        if _began_here(Target.of(repair.captured), announced)
    ]


def _began_here(target: Target, announced: Swapping) -> bool:
    """Say whether a swap was of the file that this machine sees.

    A laptop or a container changes its name, and a shared folder is the same under any.
    """
    with suppress(OSError):
        if target.path.parent.stat().st_ino == announced.folder_inode:
            return True
    return announced.host == socket.gethostname()


def _settle(lab: Lab, repair: Repair, announced: Swapping) -> Repair:
    with suppress(OSError):
        _draft_of(Target.of(repair.captured).path).unlink()
    found = _hash_now(repair)
    kind: Literal["promoted", "rolled_back", "unswapped"] = "unswapped"
    if found == announced.to_sha256:
        kind = "promoted" if announced.receipt else "rolled_back"
        if announced.receipt:
            with suppress(OSError):  # The record must match the file, with or without this copy.
                keep_receipt(lab.settings, announced.receipt)
    return record(lab, repair.id, Swapped(kind=kind, sha256=found))


def _replace(target: Target, current: str, content: bytes) -> None:
    path, draft = target.path, _draft_of(target.path)
    was = path.stat()
    draft.unlink(missing_ok=True)
    with draft.open("xb") as file:
        with suppress(OSError):  # Only root may give a file away.
            os.fchown(file.fileno(), was.st_uid, was.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(was.st_mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    # As late as can be, since an editor takes no lock.
    if sha256(target.read()) == current:
        draft.replace(path)
        _sync(path.parent)


def _sync(folder: Path) -> None:
    """Flush a folder, where the file system can, so that a power cut cannot undo a rename."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


def _hash_now(repair: Repair) -> str | None:
    try:
        return sha256(Target.of(repair.captured).read())
    except LabError:
        return None


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.agentlab-swap")


def promote(lab: Lab, name: str) -> Repair:
    with holding_the_target(lab, name) as repair:
        repair.state_after("promoted")
        approval, evidence = _check_approved(lab, repair)
        registered(lab, approval.signature.public_key)
        target = Target.of(repair.captured)
        check_unedited(target, evidence)
        promotion = Promotion(
            repair_id=repair.id,
            agent=repair.captured.agent,
            target=target.shown,
            before_sha256=sha256(evidence.before),
            after_sha256=sha256(evidence.after),
            origin=evidence.candidate.origin,
            tries=len(repair.tries),
            manifest=evidence.manifest,
            evaluation=evidence.evaluation,
            approval=approval,
            promoted_at=now(),
        )
        seal = lab.keyring.seal(canonical({"promotion": promotion}))
        receipt = Receipt(promotion=promotion, seal=seal)
        return swap(lab, repair, promotion.before_sha256, evidence.after, receipt)


def _check_approved(lab: Lab, repair: Repair) -> tuple[Approval, Evidence]:
    approval = repair.approval
    if approval is None or repair.holding(approval.decision.after_sha256) is None:
        raise Tampered("seal_mismatch", "No reviewer's signature is for a candidate that is held.")
    evidence = check_evidence(lab, repair, approval.decision.after_sha256)
    if flaw := flaw_in(approval, evidence.manifest, evidence.evaluation):
        raise Tampered("seal_mismatch", flaw)
    return approval, evidence


def roll_back(lab: Lab, name: str) -> Repair:
    """Restore what a promotion replaced. A file that is already restored is left as it is."""
    with holding_the_target(lab, name) as repair:
        repair.state_after("rolled_back")
        if repair.receipt is None:
            raise Tampered("seal_mismatch", f"Repair {repair.id[:8]} is promoted with no receipt.")
        promotion, target = repair.receipt.promotion, Target.of(repair.captured)
        current = sha256(target.read())
        if current not in (promotion.after_sha256, promotion.before_sha256):
            raise Refused(
                "target_changed",
                f"{target.shown} was edited after the promotion, and a rollback would lose that.",
                "Undo those edits first, or roll back the later repair that made them.",
            )
        with lab.database.reading() as connection:
            before = get_file(connection, promotion.before_sha256)
        return swap(lab, repair, current, before, None)
