"""Replacing the target so that a kill at any moment leaves its old bytes or its new ones.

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

from agentlab.contracts.canonical import sha256
from agentlab.contracts.errors import BadInput, HarnessFault, LabError, Refused
from agentlab.repairs.entries import Swapped, Swapping
from agentlab.repairs.findings import Receipt
from agentlab.repairs.history import (
    append,
    load_repair,
    lock_repair,
    read_repairs,
    record,
)
from agentlab.repairs.receipts import keep_receipt
from agentlab.repairs.repair import Repair
from agentlab.repairs.target import Target
from agentlab.runs.lab import Lab
from agentlab.store.locks import exclusively
from agentlab.store.tables import repairs

_LOCK = "swap"
"""One for all targets, so that two files of one agent cannot each be checked against the other's
old bytes."""


@contextmanager
def holding_the_target(lab: Lab, name: str) -> Iterator[Repair]:
    """The repair, settled, while no other swap can begin."""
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
    """`current` is the hash that the target must still have."""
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
    """Those that were cut off, and whose file is the one that this machine sees."""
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
    """A laptop or a container changes its name, and a shared folder is the same under any."""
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
    """So that a power cut cannot undo the rename. Not every file system can do it."""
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
