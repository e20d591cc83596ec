"""Export an experiment with its cases and captures, and import any export into a lab.

The experiment is sealed as well as each run, or inconvenient cases could be left out. That
seal belongs to the file: in a database, only triggers protect the plan and the list of runs.

The captures, the ledger and the files that runs made are held in memory. The capture of a case
with no finished run is not bundled. Where two labs have judged the same repeat, each keeps the
verdict that it had first.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import count, islice, starmap
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, with_config
from sqlalchemy import Connection, Select, func, select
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
from agentlab.core.spool import Spool
from agentlab.experiments.plan import MAX_RUNS, Plan
from agentlab.experiments.saved import lock_experiment, read_without_runs
from agentlab.reports.export import Export, read_export, write_export
from agentlab.reports.verify import Verification, least_trusted, verify_records
from agentlab.store.files import get_file
from agentlab.store.keys import Keyring, Seal
from agentlab.store.lab import Lab
from agentlab.store.records import Record, check_record
from agentlab.store.restore import restore_records
from agentlab.store.runs import load_records, stored_run
from agentlab.store.saved_run import SavedRun, read_run, readable
from agentlab.store.tables import attempts, charges, experiments, one_of, runs

_AT_A_TIME = 50


@with_config(Model.model_config)
@dataclass(frozen=True, slots=True)
class PackedAttempt:
    run_id: str
    slot: Annotated[int, Field(ge=0)]
    round: Annotated[int, Field(ge=1)]


@with_config(Model.model_config)
@dataclass(frozen=True, slots=True)
class PackedCharge:
    run_id: str
    call: int
    attempt: int
    state: Literal["settled", "unknown"]
    usd: Annotated[float | None, Field(ge=0)]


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
        saved = read_without_runs(connection, experiment_id)
        finished = _finished(connection, saved.id)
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
        write_export(
            _planned_runs(connection, lab, part),
            path,
            captures=_captures(connection, lab, saved.id),
            experiment=sealed(part, lab.keyring),
        )
    return len(finished)


def finished_runs(lab: Lab, experiment_id: str) -> list[SavedRun]:
    """Load the runs that an experiment's export would hold."""
    with lab.database.reading() as connection:
        finished = _finished(connection, experiment_id)
        return [read_run(connection, lab, each.run_id) for each in finished]


def verify_bundle(path: Path, keyring: Keyring) -> Verification:
    """Verify any export, with or without an experiment."""
    try:
        return _verify(read_export(path), keyring)[0]
    except Tampered as error:
        mismatch = Integrity(status="mismatch", reason=error.message)
        return Verification(integrity=mismatch, runs=Spool())


def import_bundle(lab: Lab, path: Path) -> Imported:
    """Import an export, if all of it is intact. Its signers do not become trusted."""
    export = read_export(path)
    verification, part = _verify(export, lab.keyring)
    if (integrity := verification.integrity).broken:
        raise Tampered("seal_mismatch", f"Nothing was imported. {integrity.reason}")
    library = Library(lab.settings.captures)
    with lab.database.transaction() as connection:
        new = restore_records(connection, export, beside=part.contents if part else ())
        if part:
            _restore(connection, part)
        captures = [each.id for each in export.captures if unpack_capture(each, library)]
    return Imported(
        runs=new,
        already_here=len(export) - len(new),
        captures=captures,
        experiment_id=part.id if part else None,
        integrity=integrity,
    )


def _planned_runs(connection: Connection, lab: Lab, part: PackedExperiment) -> Iterator[SavedRun]:
    for start in range(0, len(part.attempts), _AT_A_TIME):
        batch = part.attempts[start : start + _AT_A_TIME]
        rows = select(runs).where(one_of(runs.c.id, [each.run_id for each in batch]))
        stored = {row.id: stored_run(row) for row in connection.execute(rows)}
        records = load_records(connection, [stored[each.run_id] for each in batch])
        for each, record in zip(batch, records, strict=True):
            if not _is_planned(record, each.slot, part.plan):
                raise Tampered("seal_mismatch", "A run is not the one that the plan called for.")
            yield SavedRun(record, check_record(record, lab.keyring))


def sealed(part: PackedExperiment, keyring: Keyring) -> Json:
    fields = part.model_dump()
    return {**fields, "seal": keyring.seal(_document(fields)).model_dump()}


def unsealed(export: Export, keyring: Keyring) -> tuple[PackedExperiment, Integrity]:
    """Read an export's experiment. Raise Tampered unless its seal and its plan both hold."""
    fields = dict(export.experiment or {})
    with suppress(ValidationError, KeyError):
        seal = Seal.model_validate(fields.pop("seal"), by_name=False)
        if seal.holds_for(_document(fields)):
            part = PackedExperiment.model_validate(fields, by_name=False)
            if part.plan.compared_runs <= MAX_RUNS and _follows_its_plan(part, export):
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


def _follows_its_plan(part: PackedExperiment, export: Export) -> bool:
    slot_of = {each.run_id: each.slot for each in part.attempts}
    held = set(map(sha256, part.contents))
    return (
        len(export) == len(slot_of) == len(part.attempts)
        and len({(each.slot, each.round) for each in part.attempts}) == len(export)
        and all(_is_planned(each, slot_of[each.run.header.id], part.plan) for each in export)
        and all(each.run_id in slot_of for each in part.charges)
        and all({slot.agent.sha256, slot.case.sha256} <= held for slot in part.plan.slots)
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


def _finished_in(experiment_id: str, *columns: Any) -> Select[Any]:
    joined = select(*columns).select_from(attempts.join(runs, runs.c.id == attempts.c.run_id))
    return joined.where(attempts.c.experiment_id == experiment_id, runs.c.status != "running")


def _finished(connection: Connection, experiment_id: str) -> list[PackedAttempt]:
    place = (attempts.c.slot, attempts.c.round)
    rows = connection.execute(_finished_in(experiment_id, runs.c.id, *place).order_by(*place))
    return list(starmap(PackedAttempt, rows))


def _charges(connection: Connection, experiment_id: str, run_ids: set[str]) -> list[PackedCharge]:
    columns = [charges.c[name] for name in PackedCharge.__match_args__]
    rows = connection.execute(select(*columns).where(charges.c.experiment_id == experiment_id))
    return [PackedCharge(*row) for row in rows if row.run_id in run_ids]


def _plan_files(connection: Connection, plan: Plan) -> list[str]:
    digests = {case.sha256 for case in plan.cases}
    for agent in {slot.agent.sha256 for slot in plan.slots}:
        digests |= {agent, *json.loads(get_file(connection, agent))["files"].values()}
    return [as_text(get_file(connection, digest)) for digest in sorted(digests)]


def _captures(connection: Connection, lab: Lab, experiment_id: str) -> list[PackedCapture]:
    """Pack the runs' captures, except any that are gone or changed.

    Their runs still hold every record that they received.
    """
    first = _finished_in(experiment_id, func.min(runs.c.id)).where(runs.c.capture_id.is_not(None))
    packed = []
    for run_id in connection.scalars(first.group_by(runs.c.capture_id)).all():
        if snapshot := read_run(connection, lab, run_id).snapshot:
            with suppress(BadInput):
                packed.append(pack_capture(pinned_capture(snapshot, lab.settings)))
    return packed


def _verify(export: Export, keyring: Keyring) -> tuple[Verification, PackedExperiment | None]:
    if export.experiment is None:
        return verify_records(export, keyring), None
    part, own = unsealed(export, keyring)
    found = verify_records(export, keyring)
    integrity = least_trusted([found.integrity, own] if found.runs else [own])
    return Verification(integrity, found.runs), part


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
    if read_without_runs(connection, part.id).plan != part.plan:
        raise BadInput("conflict", f"This lab already has a different experiment {part.id}.")
    # Both labs may have resumed it. What arrives comes after what is here, and displaces nothing.
    here = select(attempts.c.run_id, attempts.c.round).where(attempts.c.experiment_id == part.id)
    rounds = dict(connection.execute(here).tuples().all())
    new = [each for each in part.attempts if each.run_id not in rounds]
    following = count(max(rounds.values(), default=0) + 1)
    later = dict(zip(sorted({each.round for each in new}), following, strict=False))
    guess = part.plan.is_fixed_guess
    arriving = ({**asdict(a), "round": later[a.round], "yardstick": guess(a.slot)} for a in new)
    for table, rows in ((attempts, arriving), (charges, map(asdict, part.charges))):
        while values := [{**row, "experiment_id": part.id} for row in islice(rows, _AT_A_TIME)]:
            connection.execute(insert(table).on_conflict_do_nothing(), values)
