"""The moves that need only a person's word: triage, reject, supersede, stale and reopen."""

from agentlab.contracts.errors import BadInput
from agentlab.repairs.capture import check_text
from agentlab.repairs.entries import Moved
from agentlab.repairs.history import load_repair, record
from agentlab.repairs.repair import Repair
from agentlab.runs.lab import Lab


def move(lab: Lab, name: str, entry: Moved) -> Repair:
    check_text(entry.note, "The note")
    repair = load_repair(lab, name)
    if entry.successor_id:
        successor = load_repair(lab, entry.successor_id)
        if successor.id == repair.id or successor.state in ("superseded", "stale"):
            raise BadInput(
                "conflict",
                "A repair is superseded by another one, which is itself still open.",
                "`agentlab repair list` shows them.",
            )
        entry = entry.model_copy(update={"successor_id": successor.id})
    return record(lab, repair.id, entry)
