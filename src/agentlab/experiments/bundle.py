"""An experiment as one export, with its cases and captures, and loading any export into a lab."""

import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError
from sqlalchemy import Connection, select
from sqlalchemy.dialects.postgresql import insert

from agentlab.captures.library import Library
from agentlab.captures.transfer import PackedCapture, pack_capture, unpack_capture
from agentlab.contracts.canonical import canonical, sha256
from agentlab.contracts.errors import BadInput, Tampered
from agentlab.contracts.instants import Instant
from agentlab.contracts.models import Model
from agentlab.contracts.results import Integrity, RunError
from agentlab.experiments.plan import Plan, Slot
from agentlab.experiments.saved import read_experiment
from agentlab.runs.export import Export, read_export, write_export
from agentlab.runs.lab import Lab
from agentlab.runs.saved import SavedRun, read_run
from agentlab.runs.verify import verify_records
from agentlab.store.files import get_file, put_files
from agentlab.store.records import Record
from agentlab.store.restore import restore_record
from agentlab.store.tables import attempts, charges, experiments
from agentlab.worlds.recording.world import pinned_capture


class _Attempt(Model):
    run_id: str
    slot: int
    round: int


class _Charge(Model):
    run_id: str
    call: int
    attempt: int
    state: Literal["settled", "unknown"]
    usd: float | None


class _Experiment(Model):
    """`files` are the plan's cases and agents, so that another lab can resume it."""

    id: str = Field(pattern=r"^[0-9a-f-]{36}$")
    created_at: Instant
    plan: Plan
    max_cost_usd: float | None
    halted: RunError | None
    attempts: list[_Attempt]
    charges: list[_Charge]
    files: list[str]


class Imported(Model):
    runs: list[str]
    already_here: int
    captures: list[str]
    experiment_id: str | None
    integrity: Integrity


def export_experiment(lab: Lab, experiment_id: str, path: Path) -> int:
    """Every finished run, also of an experiment that is not complete. Gives their number."""
    with lab.database.reading() as connection:
        saved = read_experiment(connection, experiment_id)
        finished = [
            _Attempt(run_id=each.run_id, slot=slot, round=each.round)
            for slot, tries in saved.tries.items()
            for each in tries
            if each.run and each.run.header.status != "running"
        ]
        runs = [read_run(connection, lab, each.run_id) for each in finished]
        part = _Experiment(
            id=saved.id,
            created_at=saved.created_at,
            plan=saved.plan,
            max_cost_usd=saved.max_cost_usd,
            halted=saved.halted,
            attempts=finished,
            charges=_charges(connection, saved.id, {each.run_id for each in finished}),
            files=_plan_files(connection, saved.plan),
        )
    write_export(runs, path, captures=_captures(lab, runs), experiment=part.model_dump())
    return len(runs)


def read_bundle(path: Path) -> Export:
    """An export, in which an experiment's every run is the one that its plan called for."""
    export = read_export(path)
    if export.experiment is not None:
        _experiment_in(export)
    return export


def import_bundle(lab: Lab, path: Path) -> Imported:
    """Nothing is loaded unless everything is intact. A stranger's seals stay a stranger's."""
    export = read_bundle(path)
    integrity = verify_records(export.records, lab.keyring).integrity
    if integrity.broken:
        raise Tampered("seal_mismatch", f"Nothing was imported. {integrity.reason}")
    part = None if export.experiment is None else _experiment_in(export)
    library = Library(lab.settings.captures)
    with lab.database.transaction() as connection:
        new = [each.run.header.id for each in export.records if restore_record(connection, each)]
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


def _charges(connection: Connection, experiment_id: str, run_ids: set[str]) -> list[_Charge]:
    columns = [charges.c[name] for name in _Charge.model_fields]
    rows = connection.execute(select(*columns).where(charges.c.experiment_id == experiment_id))
    return [_Charge(**row._asdict()) for row in rows if row.run_id in run_ids]


def _plan_files(connection: Connection, plan: Plan) -> list[str]:
    digests = {case.sha256 for case in plan.cases}
    for agent in {slot.agent.sha256 for slot in plan.slots}:
        digests |= {agent, *json.loads(get_file(connection, agent))["files"].values()}
    return [get_file(connection, digest).decode() for digest in sorted(digests)]


def _captures(lab: Lab, runs: list[SavedRun]) -> list[PackedCapture]:
    """One that is gone or changed is left out. Its runs keep every record that they received."""
    by_capture = {run.header.capture_id: run.snapshot for run in runs if run.header.capture_id}
    packed = []
    for snapshot in filter(None, by_capture.values()):
        with suppress(BadInput):
            packed.append(pack_capture(pinned_capture(snapshot, lab.settings)))
    return packed


def _experiment_in(export: Export) -> _Experiment:
    with suppress(ValidationError, LookupError, TypeError):
        part = _Experiment.model_validate(export.experiment, by_name=False)
        slots, records = part.plan.slots, {each.run.header.id: each for each in export.records}
        held = {sha256(text.encode(errors="surrogatepass")) for text in part.files}
        if (
            sorted(each.run_id for each in part.attempts) == sorted(records)
            and len({(each.slot, each.round) for each in part.attempts}) == len(records)
            and all(each.slot >= 0 for each in part.attempts)
            and all(_fills(records[each.run_id], slots[each.slot]) for each in part.attempts)
            and all({slot.agent.sha256, slot.case.sha256} <= held for slot in slots)
            and slots
        ):
            return part
    raise Tampered("seal_mismatch", "The file's runs are not those of its experiment's plan.")


def _fills(record: Record, slot: Slot) -> bool:
    header = record.run.header
    snapshot = json.loads(record.files[header.snapshot_sha256])
    made = (header.agent_sha256, sha256(canonical(snapshot["case"])), snapshot["seed"])
    return made == (slot.agent.sha256, slot.case.sha256, slot.seed)


def _restore(connection: Connection, part: _Experiment) -> None:
    put_files(connection, [text.encode(errors="surrogatepass") for text in part.files])
    row = {
        "id": part.id,
        "plan": canonical(part.plan),
        "created_at": datetime.fromisoformat(part.created_at),
        "max_cost_usd": part.max_cost_usd,
        "halted": part.halted and canonical(part.halted),
    }
    connection.execute(insert(experiments).values(row).on_conflict_do_nothing())
    if read_experiment(connection, part.id).plan != part.plan:
        raise BadInput("conflict", f"This lab already has a different experiment {part.id}.")
    for table, rows in ((attempts, part.attempts), (charges, part.charges)):
        if rows:
            values = [{**dict(each), "experiment_id": part.id} for each in rows]
            connection.execute(insert(table).on_conflict_do_nothing(), values)
