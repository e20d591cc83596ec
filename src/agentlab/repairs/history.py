"""A repair's history in PostgreSQL. Each entry is sealed together with the one before it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, tuple_

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, Tampered
from agentlab.core.results import Integrity
from agentlab.repairs.repair import Captured, Entry, Repair, Swapped, parse_entry
from agentlab.repairs.secrets import refuse_secrets
from agentlab.store.keys import Keyring, Seal
from agentlab.store.lab import Lab
from agentlab.store.runs import find_id
from agentlab.store.saved_run import readable
from agentlab.store.tables import repair_entries, repairs

_NEWEST_FIRST = (repairs.c.created_at.desc(), repairs.c.id.desc())
_DURING_A_SWAP = ("promoted", "rolled_back", "unswapped", "recurred", "consulted")


def find_repair(connection: Connection, name: str) -> str:
    refuse_secrets(name, "The repair's ID")
    hint = "`agentlab repair list` lists them."
    if name.strip().lower() != "latest":
        return find_id(connection, repairs.c.id, name, noun="repair", listing=hint)
    newest = connection.scalar(select(repairs.c.id).order_by(*_NEWEST_FIRST).limit(1))
    if newest is None:
        raise BadInput(
            "not_found", "There are no repairs yet.", "Try `agentlab repair capture --run RUN`."
        )
    return str(newest)


def load_repair(lab: Lab, name: str) -> Repair:
    with lab.database.reading() as connection:
        return read_repairs(connection, lab, repairs.c.id == find_repair(connection, name))[0]


def lock_repair(connection: Connection, lab: Lab, name: str) -> Repair:
    """Lock a repair against other writers until the commit, and read it."""
    this = repairs.c.id == find_repair(connection, name)
    connection.execute(select(repairs.c.id).where(this).with_for_update(key_share=True))
    return read_repairs(connection, lab, this)[0]


def older_than(connection: Connection, name: str) -> Any:
    """Return a condition for `read_repairs` that continues after the last repair of a page."""
    key = (repairs.c.created_at, repairs.c.id)
    last = connection.execute(select(*key).where(repairs.c.id == find_repair(connection, name)))
    return tuple_(*key) < tuple(last.one())


def count_repairs(connection: Connection) -> dict[str, int]:
    """Count the repairs in each state."""
    counts = select(repairs.c.state, func.count()).group_by(repairs.c.state)
    return dict(connection.execute(counts).all())


def read_repairs(
    connection: Connection, lab: Lab, *conditions: Any, limit: int | None = None
) -> list[Repair]:
    """Read the repairs that meet the conditions, newest first."""
    newest = select(repairs).where(*conditions).order_by(*_NEWEST_FIRST)
    rows = connection.execute(newest.limit(limit)).all()
    theirs = select(repair_entries).where(repair_entries.c.repair_id.in_([row.id for row in rows]))
    stored = defaultdict(list)
    for entry in connection.execute(theirs.order_by(repair_entries.c.seq)):
        stored[entry.repair_id].append(entry)
    return [
        Repair(
            row.id,
            row.state,
            list(filter(None, (readable(each.payload, parse_entry) for each in stored[row.id]))),
            _integrity(row, stored[row.id], lab.keyring),
        )
        for row in rows
    ]


def append(connection: Connection, lab: Lab, repair: Repair, entry: Entry) -> Repair:
    """Add an entry to a repair from `lock_repair`. An illegal move raises, and changes nothing."""
    if repair.integrity.broken:
        raise Tampered(
            "seal_mismatch",
            repair.integrity.reason,
            "Restore the database, or capture the failure anew under another --key.",
        )
    state = repair.state_after(entry.kind)
    if isinstance(entry, Captured) == bool(repair.entries):
        raise BadInput("conflict", "A repair is captured once, before anything else.")
    if isinstance(entry, Swapped) and not repair.swapping:
        raise BadInput("conflict", f"Repair {repair.id[:8]} has no swap under way to settle.")
    if repair.swapping and entry.kind not in _DURING_A_SWAP:
        raise BadInput(
            "conflict",
            f"The target of repair {repair.id[:8]} is being swapped.",
            "Wait for that. If it was cut off, run any command where it was, or run it again.",
        )
    row = {
        "repair_id": repair.id,
        "seq": len(repair.entries) + 1,
        "kind": entry.kind,
        "was": repair.state,
        "state": state,
        "payload": canonical(entry),
    }
    seal = lab.keyring.seal(_document(row, repair.integrity.fingerprint))
    connection.execute(insert(repair_entries), {**row, **dict(seal)})
    return read_repairs(connection, lab, repairs.c.id == repair.id)[0]


def record(lab: Lab, name: str, entry: Entry) -> Repair:
    with lab.database.transaction() as connection:
        return append(connection, lab, lock_repair(connection, lab, name), entry)


def validation_lock(repair_id: str) -> str:
    """Name the lock that is held for as long as a try runs."""
    return f"validate {repair_id}"


def _document(row: Any, previous: str | None) -> bytes:
    columns = {name: row[name] for name in ("repair_id", "seq", "kind", "was", "state")}
    return canonical({"entry": columns, "payload": sha256(row["payload"]), "previous": previous})


def _integrity(row: Row[Any], stored: Sequence[Row[Any]], keyring: Keyring) -> Integrity:
    def changed(part: str) -> Integrity:
        reason = f"{part} of repair {row.id[:8]} no longer matches what was sealed."
        return Integrity(status="mismatch", reason=reason)

    previous, stranger = None, None
    for each in stored:
        seal = Seal.in_row(each)
        sealed = seal.holds_for(_document(each._mapping, previous))
        entry = readable(each.payload, parse_entry)
        if not sealed or entry is None:
            return changed(f"Entry {each.seq}")
        previous = seal.fingerprint
        stranger = stranger or (None if keyring.trusts(seal) else seal.key_id)
    if (row.entries, row.state) != (len(stored), stored[-1].state if stored else "captured"):
        return changed("The state")
    if stranger:
        reason = (
            f"Repair {row.id[:8]} has an entry by key {stranger}, which this lab does not trust."
        )
        return Integrity(
            status="unknown_signer", reason=reason, fingerprint=previous, key_id=stranger
        )
    reason = "Its history is unchanged since trusted keys sealed it."
    return Integrity(status="verified", reason=reason, fingerprint=previous)
