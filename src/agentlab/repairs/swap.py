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
    exclusively,
    load_repair,
    lock_repair,
    read_repairs,
    record,
)
from agentlab.repairs.receipts import keep_receipt
from agentlab.repairs.repair import Repair
from agentlab.repairs.target import Target
from agentlab.runs.lab import Lab
from agentlab.store.tables import repairs


@contextmanager
def holding_the_target(lab: Lab, name: str) -> Iterator[Repair]:
    """The repair, settled, while no other repair of the same file can swap it."""
    repair = load_repair(lab, name)
    repair.require_trusted()
    with exclusively(lab, _purpose(repair), wait=True):
        yield _settle(lab, load_repair(lab, repair.id))


def swap(lab: Lab, repair: Repair, current: str, content: bytes, receipt: Receipt | None) -> Repair:
    """`current` is the hash that the target must still have."""
    target = Target.of(repair.captured)
    announcement = Swapping(
        from_sha256=current, to_sha256=sha256(content), host=socket.gethostname(), receipt=receipt
    )
    with lab.database.transaction() as connection:
        latest = lock_repair(connection, lab, repair.id)
        if (latest.state, latest.approval) != (repair.state, repair.approval):
            raise BadInput(
                "conflict", "The repair moved while it was checked.", "Look at it again."
            )
        announced = append(connection, lab, latest, announcement)
    try:
        _replace(target, current, content)
    except OSError as error:
        raise HarnessFault(
            "unwritable_file", f"Cannot replace {target.shown}: {error.strerror}."
        ) from None
    finally:
        settled = _settle(lab, announced)
    if settled.entries[-1].kind == "unswapped":
        raise Refused("target_changed", f"{target.shown} was edited during the swap.")
    return settled


def settle_swaps(lab: Lab) -> Iterator[Repair]:
    """Those that were cut off on this host, or whose new bytes can be seen from here."""
    with lab.database.reading() as connection:
        unsettled = read_repairs(connection, lab, repairs.c.swapping)
    for repair in unsettled:
        if repair.integrity.status != "verified" or not (announced := repair.swapping):
            continue
        if announced.host == socket.gethostname() or _hash_now(repair) == announced.to_sha256:
            with exclusively(lab, _purpose(repair)) as abandoned:
                if abandoned and (latest := load_repair(lab, repair.id)).swapping:
                    yield _settle(lab, latest)


def _settle(lab: Lab, repair: Repair) -> Repair:
    announced = repair.swapping
    if announced is None:
        return repair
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
        with suppress(PermissionError):
            os.fchown(file.fileno(), was.st_uid, was.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(was.st_mode))
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    # As late as can be, since an editor takes no lock.
    if sha256(target.read()) == current:
        draft.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _hash_now(repair: Repair) -> str | None:
    try:
        return sha256(Target.of(repair.captured).read())
    except LabError:
        return None


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.agentlab-swap")


def _purpose(repair: Repair) -> str:
    return f"swap {Target.of(repair.captured).path}"
