"""An experiment's own part of an export: its plan, ledger and list of runs, under one seal.

Each run has a seal of its own, but without this one, inconvenient cases could be left out.
"""

from contextlib import suppress
from typing import Literal

from pydantic import Field, ValidationError

from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.errors import Tampered
from agentlab.contracts.files import as_bytes
from agentlab.contracts.instants import Instant
from agentlab.contracts.models import Json, Model
from agentlab.contracts.results import Integrity, RunError
from agentlab.experiments.plan import MAX_RUNS, Plan, Slot
from agentlab.runs.export import Export
from agentlab.runs.saved import readable
from agentlab.store.keys import Keyring, Seal
from agentlab.store.records import Record


class PackedAttempt(Model):
    run_id: str
    slot: int = Field(ge=0)
    round: int = Field(ge=1)


class PackedCharge(Model):
    run_id: str
    call: int
    attempt: int
    state: Literal["settled", "unknown"]
    usd: float | None = Field(ge=0)


class PackedExperiment(Model):
    """`files` are the plan's cases and agents, so that another lab can resume it."""

    id: str = Field(pattern=r"^[0-9a-f-]{36}$")
    created_at: Instant
    plan: Plan
    max_cost_usd: float | None
    halted: RunError | None
    attempts: list[PackedAttempt]
    charges: list[PackedCharge]
    files: list[str]

    @property
    def contents(self) -> list[bytes]:
        return list(map(as_bytes, self.files))


def sealed(part: PackedExperiment, records: list[Record], keyring: Keyring) -> Json:
    if not _follows_its_plan(part, records):
        raise Tampered("seal_mismatch", "A run is not the one that the plan called for.")
    fields = part.model_dump()
    return {**fields, "seal": keyring.seal(_document(fields)).model_dump()}


def unsealed(export: Export, keyring: Keyring) -> tuple[PackedExperiment, Integrity]:
    """Raises Tampered unless the seal holds and every run is the one that the plan called for."""
    fields = dict(export.experiment or {})
    with suppress(ValidationError, KeyError):
        seal = Seal.model_validate(fields.pop("seal"), by_name=False)
        if seal.holds_for(_document(fields)):
            part = PackedExperiment.model_validate(fields, by_name=False)
            if part.plan.compared_runs <= MAX_RUNS and _follows_its_plan(part, export.records):
                return part, _integrity(seal, keyring)
    raise Tampered("seal_mismatch", "The experiment's plan, ledger or list of runs was changed.")


def _document(fields: Json) -> bytes:
    return canonical({"experiment": fields})


def _integrity(seal: Seal, keyring: Keyring) -> Integrity:
    named = {"fingerprint": seal.fingerprint, "key_id": seal.key_id}
    if keyring.trusts(seal):
        reason = "Unchanged since it was exported with a trusted key."
        return Integrity(status="verified", reason=reason, **named)
    reason = f"Intact, but exported with key {seal.key_id}, which this lab does not trust."
    return Integrity(status="unknown_signer", reason=reason, **named)


def _follows_its_plan(part: PackedExperiment, records: list[Record]) -> bool:
    slots, by_id = part.plan.slots, {each.run.header.id: each for each in records}
    held = set(map(sha256, part.contents))
    return (
        sorted(each.run_id for each in part.attempts) == sorted(by_id)
        and len({(each.slot, each.round) for each in part.attempts}) == len(by_id)
        and all(each.slot < len(slots) for each in part.attempts)
        and all(_fills(by_id[each.run_id], slots[each.slot]) for each in part.attempts)
        and all(each.run_id in by_id for each in part.charges)
        and all({slot.agent.sha256, slot.case.sha256} <= held for slot in slots)
    )


def _fills(record: Record, slot: Slot) -> bool:
    header = record.run.header
    drawn = readable(
        record.files.get(header.snapshot_sha256),
        lambda snapshot: (sha256(canonical(snapshot["case"])), snapshot["seed"]),
    )
    return (header.agent_sha256, drawn) == (slot.agent.sha256, (slot.case.sha256, slot.seed))
