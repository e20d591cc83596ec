"""Export an experiment with its cases and captures, and import any export into a lab.

The experiment is sealed as well as each run, or inconvenient cases could be left out.
"""

import json
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError
from sqlalchemy import Connection, select
from sqlalchemy.dialects.postgresql import insert

from agentlab.captures.library import Library
from agentlab.captures.pinned import pinned_capture
from agentlab.captures.transfer import PackedCapture, pack_capture, unpack_capture
from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import BadInput, Tampered
from agentlab.core.files import as_bytes, as_text
from agentlab.core.instants import Instant
from agentlab.core.models import Json, Model
from agentlab.core.results import Integrity, RunError
from agentlab.experiments.plan import MAX_RUNS, Plan
from agentlab.experiments.saved import SavedExperiment, lock_experiment, read_experiment
from agentlab.reports.export import Export, read_export, write_export
from agentlab.reports.verify import Verification, failed_verification, least_trusted, verify_records
from agentlab.store.files import get_file
from agentlab.store.keys import Keyring, Seal
from agentlab.store.lab import Lab
from agentlab.store.records import Record
from agentlab.store.restore import restore_records
from agentlab.store.saved_run import SavedRun, read_run, readable
from agentlab.store.tables import attempts, charges, experiments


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
    """An experiment as an export holds it.

    `files` are the plan's cases and agents, so that another lab can resume it.
    """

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


class Imported(Model):
    runs: list[str]
    already_here: int
    captures: list[str]
    experiment_id: str | None
    integrity: Integrity


def export_experiment(lab: Lab, experiment_id: str, path: Path) -> int:
    """Export every finished run of an experiment, complete or not. Return their number."""
    with lab.database.reading() as connection:
        saved = read_experiment(connection, experiment_id)
        finished = _finished(saved)
        runs = [read_run(connection, lab, each.run_id) for each in finished]
        part = PackedExperiment(
            id=saved.id,
            created_at=saved.created_at,
            plan=saved.plan,
            max_cost_usd=saved.max_cost_usd,
            halted=saved.halted,
            attempts=finished,
            charges=_charges(connection, saved.id, {each.run_id for each in finished}),
            files=_plan_files(connection, saved.plan),
        )
    experiment = sealed(part, [run.record for run in runs], lab.keyring)
    write_export(runs, path, captures=_captures(lab, runs), experiment=experiment)
    return len(runs)


def finished_runs(lab: Lab, experiment_id: str) -> list[SavedRun]:
    """Load the runs that an experiment's export would hold."""
    with lab.database.reading() as connection:
        finished = _finished(read_experiment(connection, experiment_id))
        return [read_run(connection, lab, each.run_id) for each in finished]


def verify_bundle(path: Path, keyring: Keyring) -> Verification:
    """Verify any export, with or without an experiment."""
    try:
        return _verify(read_export(path), keyring)[0]
    except Tampered as error:
        return failed_verification(error)


def import_bundle(lab: Lab, path: Path) -> Imported:
    """Import an export, if all of it is intact. Its signers do not become trusted."""
    export = read_export(path)
    verification, part = _verify(export, lab.keyring)
    if (integrity := verification.integrity).broken:
        raise Tampered("seal_mismatch", f"Nothing was imported. {integrity.reason}")
    library = Library(lab.settings.captures)
    with lab.database.transaction() as connection:
        new = restore_records(connection, export.records, beside=part.contents if part else ())
        if part:
            _restore(connection, part)
        captures = [each.id for each in export.captures if unpack_capture(each, library)]
    return Imported(
        runs=new,
        already_here=len(export.records) - len(new),
        captures=captures,
        experiment_id=part.id if part else None,
        integrity=integrity,
    )


def sealed(part: PackedExperiment, records: list[Record], keyring: Keyring) -> Json:
    if not _follows_its_plan(part, records):
        raise Tampered("seal_mismatch", "A run is not the one that the plan called for.")
    fields = part.model_dump()
    return {**fields, "seal": keyring.seal(_document(fields)).model_dump()}


def unsealed(export: Export, keyring: Keyring) -> tuple[PackedExperiment, Integrity]:
    """Read an export's experiment. Raise Tampered unless its seal and its plan both hold."""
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
        and all(_is_planned(by_id[each.run_id], each.slot, part.plan) for each in part.attempts)
        and all(each.run_id in by_id for each in part.charges)
        and all({slot.agent.sha256, slot.case.sha256} <= held for slot in slots)
    )


def _is_planned(record: Record, number: int, plan: Plan) -> bool:
    header = record.run.header
    if plan.search:
        on_a_case = any(case.id == header.case_id for case in plan.cases)
        return on_a_case and header.agent_sha256 == plan.agents[0].sha256
    if number >= len(plan.slots):
        return False
    slot = plan.slots[number]
    drawn = readable(
        record.files.get(header.snapshot_sha256),
        lambda snapshot: (sha256(canonical(snapshot["case"])), snapshot["seed"]),
    )
    return (header.agent_sha256, drawn) == (slot.agent.sha256, (slot.case.sha256, slot.seed))


def _finished(saved: SavedExperiment) -> list[PackedAttempt]:
    return [
        PackedAttempt(run_id=each.run_id, slot=slot, round=each.round)
        for slot, slot_runs in saved.slot_runs.items()
        for each in slot_runs
        if each.run and each.run.header.status != "running"
    ]


def _charges(connection: Connection, experiment_id: str, run_ids: set[str]) -> list[PackedCharge]:
    columns = [charges.c[name] for name in PackedCharge.model_fields]
    rows = connection.execute(select(*columns).where(charges.c.experiment_id == experiment_id))
    return [PackedCharge(**row._asdict()) for row in rows if row.run_id in run_ids]


def _plan_files(connection: Connection, plan: Plan) -> list[str]:
    digests = {case.sha256 for case in plan.cases}
    for agent in {slot.agent.sha256 for slot in plan.slots}:
        digests |= {agent, *json.loads(get_file(connection, agent))["files"].values()}
    return [as_text(get_file(connection, digest)) for digest in sorted(digests)]


def _captures(lab: Lab, runs: list[SavedRun]) -> list[PackedCapture]:
    """Pack the runs' captures, except any that are gone or changed.

    Their runs still hold every record that they received.
    """
    by_capture = {run.header.capture_id: run.snapshot for run in runs if run.header.capture_id}
    packed = []
    for snapshot in filter(None, by_capture.values()):
        with suppress(BadInput):
            packed.append(pack_capture(pinned_capture(snapshot, lab.settings)))
    return packed


def _verify(export: Export, keyring: Keyring) -> tuple[Verification, PackedExperiment | None]:
    if export.experiment is None:
        return verify_records(export.records, keyring), None
    part, own = unsealed(export, keyring)
    runs = verify_records(export.records, keyring).runs
    integrity = least_trusted([*(run.integrity for run in runs), own])
    return Verification(integrity=integrity, runs=runs), part


def _restore(connection: Connection, part: PackedExperiment) -> None:
    row = {
        "id": part.id,
        "plan": canonical(part.plan),
        "created_at": datetime.fromisoformat(part.created_at),
        "max_cost_usd": part.max_cost_usd,
        "halted": part.halted and canonical(part.halted),
    }
    connection.execute(insert(experiments).values(row).on_conflict_do_nothing())
    lock_experiment(connection, part.id)
    here = read_experiment(connection, part.id)
    if here.plan != part.plan:
        raise BadInput("conflict", f"This lab already has a different experiment {part.id}.")
    # Both labs may have resumed it. What arrives comes after what is here, and displaces nothing.
    held = {each.run_id for slot_runs in here.slot_runs.values() for each in slot_runs}
    new = [each for each in part.attempts if each.run_id not in held]
    later = dict(zip(sorted({each.round for each in new}), count(here.last_round + 1)))
    arriving = [
        {**dict(each), "round": later[each.round], "yardstick": part.plan.is_fixed_guess(each.slot)}
        for each in new
    ]
    for table, rows in ((attempts, arriving), (charges, list(map(dict, part.charges)))):
        if rows:
            values = [{**row, "experiment_id": part.id} for row in rows]
            connection.execute(insert(table).on_conflict_do_nothing(), values)
