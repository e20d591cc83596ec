"""Insert exported records into this database, under the same triggers as any run."""

import json
from collections.abc import Iterable

from sqlalchemy import Connection, func, insert, select

from agentlab.core.canonical import sha256
from agentlab.core.errors import BadInput
from agentlab.core.spool import Spool
from agentlab.store.files import put_files, register_agent
from agentlab.store.records import Header, Record
from agentlab.store.runs import create_run, lock_run, save_assessment, save_finished
from agentlab.store.tables import assessments, events, grants
from agentlab.store.trials import create_trial

_RESTORING = 0x4C41_4249


def restore_records(
    connection: Connection, records: Iterable[Record], *, beside: Iterable[bytes] = ()
) -> list[str]:
    """Insert records, going through them twice, and return the IDs of the runs that are new here.

    A run that is already here gains any assessments that it lacked.
    """
    # A run that is not here yet has no row to lock, so imports take turns.
    connection.execute(select(func.pg_advisory_xact_lock(_RESTORING)))
    files, agents = Spool(beside), {}
    places = {sha256(content): place for place, content in enumerate(files)}
    for each in records:
        agents[each.run.header.agent_sha256] = each.run.header.agent_name
        for digest in [digest for digest in each.files if digest not in places]:
            places[digest] = len(files)
            files.append(each.files[digest])
    for digest in sorted(places):  # In the order that keeps writers from a deadlock.
        put_files(connection, [files[places[digest]]])
    for digest, name in sorted(agents.items()):
        register_agent(connection, name, digest, on_disk=False)
    return [each.run.header.id for each in records if _restore(connection, each)]


def _restore(connection: Connection, record: Record) -> bool:
    header = record.run.header
    existing = lock_run(connection, header.id)
    if existing and existing != record.run:
        raise BadInput("conflict", f"This lab already has a different run {header.id}.")
    if existing is None:
        _insert_run(connection, record)
    mine = select(assessments).where(assessments.c.run_id == header.id)
    held = connection.execute(mine).all()
    for each in record.assessments:
        twin = ("coverage", each.header.evaluator)
        if not any(row.id == each.header.id or (row.kind, row.evaluator) == twin for row in held):
            save_assessment(connection, each)
    return existing is None


def _insert_run(connection: Connection, record: Record) -> None:
    header = record.run.header
    if connection.scalar(select(grants.c.trial_id).where(grants.c.trial_id == header.trial_id)):
        raise BadInput("conflict", f"Run {header.id} claims a trial that this lab opened itself.")
    # An export has no trial. What the run made of its world is in its observation.
    create_trial(
        connection, header.trial_id, json.loads(record.files[header.snapshot_sha256])["state"]
    )
    opening = {name for name, field in Header.model_fields.items() if field.is_required()}
    create_run(connection, Header(**{name: getattr(header, name) for name in opening}))
    if rows := [{"run_id": header.id, **event._asdict()} for event in record.events]:
        connection.execute(insert(events), rows)
    save_finished(connection, record.run)
