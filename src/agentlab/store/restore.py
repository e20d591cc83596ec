"""Putting an exported record into this database, by the same triggers as any run."""

import json

from sqlalchemy import Connection, insert, select

from agentlab.contracts.errors import BadInput
from agentlab.store.files import put_files, register_agent
from agentlab.store.records import Header, Record
from agentlab.store.runs import create_run, lock_run, save_assessment, save_finished
from agentlab.store.tables import assessments, events
from agentlab.store.trials import create_trial


def restore_record(connection: Connection, record: Record) -> bool:
    """False if the run was already here. Assessments that it lacked are added either way."""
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
    put_files(connection, record.files.values())
    register_agent(connection, header.agent_name, header.agent_sha256, on_disk=False)
    # An export has no trial. What the run made of its world is in its observation.
    create_trial(
        connection, header.trial_id, json.loads(record.files[header.snapshot_sha256])["state"]
    )
    opening = {name for name, field in Header.model_fields.items() if field.is_required()}
    create_run(connection, Header(**{name: getattr(header, name) for name in opening}))
    for event in record.events:
        connection.execute(insert(events), {"run_id": header.id, **event._asdict()})
    save_finished(connection, record.run)
