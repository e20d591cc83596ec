"""An administrator switches off the triggers and constraints, and rewrites rows."""

import json
from contextlib import contextmanager

import pytest
from sqlalchemy import DateTime, Integer, LargeBinary

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import Exit, Tampered
from agentlab.core.settings import Settings
from agentlab.reports.export import write_export
from agentlab.reports.narration import narrate
from agentlab.reports.run import list_runs, report
from agentlab.store.keys import Keyring, Seal
from agentlab.store.records import assessment_document, trace_digest
from agentlab.store.saved_run import load_run
from agentlab.store.tables import assessments, events, files, runs
from tests.store.sealed import full_run, resealed

TABLES = (runs, events, assessments, files)


@pytest.fixture
def saved(lab, sql):
    made = full_run(lab)
    sql.execute("SET session_replication_role = replica")
    sql.execute("ALTER TABLE runs DROP CONSTRAINT runs_status")
    for table in TABLES:
        sql.execute(f"CREATE TEMPORARY TABLE original_{table.name} AS TABLE {table.name}")
        for column in table.columns:
            if not column.primary_key:
                sql.execute(f"ALTER TABLE {table.name} ALTER {column.name} DROP NOT NULL")
    return made


@contextmanager
def rewritten(sql, statement, *values):
    assert sql.execute(statement, values or None).rowcount, statement
    yield
    names = [table.name for table in TABLES]
    sql.execute("".join(f"DELETE FROM {n}; INSERT INTO {n} TABLE original_{n};" for n in names))


def other_values(column):
    name = column.name
    if isinstance(column.type, DateTime):
        values = [f"{name} + interval '1 microsecond'", "'infinity'", "'0044-03-15 BC'"]
    elif isinstance(column.type, Integer):
        values = [f"{name} + 100", f"-{name}"]
    elif isinstance(column.type, LargeBinary):
        values = [f"{name} || ' '", r"'\xff00'", "'[]'", "'{}'"]
    else:
        values = [f"coalesce({name}, '') || '0'", "''"]
    # The run is on no named case, so its case_id is NULL already.
    return values if column.primary_key or name == "case_id" else [*values, "NULL"]


def assert_caught(lab, what, status="mismatch"):
    """It is reported as tampered, and everything that shows a run can still show it."""
    found = load_run(lab, "latest")
    assert (found.integrity.status, found.exit_code) == (status, Exit.TAMPERED), what
    assert json.loads(canonical(report(found)))["verdict"] == "tampered"
    assert all(isinstance(narrate(event), str) for event in found.trace.events)
    assert len(list_runs(lab).runs) == 1
    return found


def set_columns(sql, table, **values):
    assignments = ", ".join(f"{name} = %s" for name in values)
    sql.execute(f"UPDATE {table} SET {assignments}", list(values.values()))


def test_changing_any_column_of_a_run_is_caught_also_with_the_hash_recomputed(lab, sql, saved):
    for column in runs.columns:
        for value in other_values(column):
            with rewritten(sql, f"UPDATE runs SET {column.name} = {value}"):
                found = assert_caught(lab, (column.name, value))
                assert list_runs(lab).runs[0].verdict == "tampered"
                if column.name not in Seal.model_fields:
                    set_columns(sql, "runs", fingerprint=sha256(found.record.run.document))
                    assert load_run(lab, "latest").integrity.status == "mismatch"

    assert load_run(lab, "latest") == saved


def test_changing_any_event_is_caught_also_with_every_hash_recomputed(lab, sql, saved):
    last = saved.header.event_count
    statements = [
        f"UPDATE events SET {column.name} = {value} WHERE seq = 1"
        for column in events.columns
        for value in other_values(column)
    ]
    for seq in range(1, last + 1):
        statements += [
            f"UPDATE events SET payload = payload || ' ' WHERE seq = {seq}",
            f"DELETE FROM events WHERE seq = {seq}",
        ]
    statements += [
        f"INSERT INTO events SELECT run_id, {last + 1}, kind, payload FROM events WHERE seq = 1",
        "UPDATE events SET payload = (SELECT payload FROM events o WHERE o.seq = 3 - events.seq) "
        "WHERE seq < 3",
    ]

    for statement in statements:
        with rewritten(sql, statement):
            forged = assert_caught(lab, statement).record.events
            set_columns(sql, "runs", trace_sha256=trace_digest(forged), event_count=len(forged))
            document = load_run(lab, "latest").record.run.document
            set_columns(sql, "runs", fingerprint=sha256(document))
            assert load_run(lab, "latest").integrity.status == "mismatch", statement


def test_a_receipt_rewritten_into_nonsense_can_still_be_shown(lab, sql, saved):
    receipt = json.loads(saved.record.events[0].payload)

    for changes in (
        {"status": 400, "body": {"error": "text"}},
        {"body": {"observations": 5}},
        {"body": {"observations": [{"id": []}]}},
        {"effect": "write", "body": {"oversized": 5}},
    ):
        forged = canonical({**receipt, **changes})
        with rewritten(sql, "UPDATE events SET payload = %s WHERE seq = 1", forged):
            assert_caught(lab, changes)


def test_changing_the_snapshot_or_any_of_the_agents_files_is_caught(lab, sql, saved):
    assert len(saved.record.files) > 2
    for digest in saved.record.files:
        for change in (
            *(f"UPDATE files SET content = {value}" for value in other_values(files.c.content)),
            "UPDATE files SET content = 'x', sha256 = encode(sha256('x'), 'hex')",
            "DELETE FROM files",
        ):
            with rewritten(sql, f"{change} WHERE sha256 = '{digest}'"):
                assert_caught(lab, change)


def test_changing_any_column_of_an_assessment_is_caught(lab, sql, saved):
    # Changing run_id takes it away from the run, which is the same as deleting it.
    for column in (each for each in assessments.columns if each.name != "run_id"):
        for value in other_values(column):
            with rewritten(sql, f"UPDATE assessments SET {column.name} = {value}"):
                (forged,) = assert_caught(lab, (column.name, value)).record.assessments
                if column.name not in Seal.model_fields:
                    document = assessment_document(forged.header, forged.body)
                    set_columns(sql, "assessments", fingerprint=sha256(document))
                    assert load_run(lab, "latest").integrity.status == "mismatch"


def test_a_true_assessment_of_another_run_does_not_fit(lab, sql, saved):
    second = full_run(lab)
    sql.execute("DELETE FROM assessments WHERE run_id = %s", [second.header.id])
    set_columns(sql, "assessments", run_id=second.header.id)

    assert load_run(lab, second.header.id).integrity.status == "mismatch"


def test_removing_the_seal_is_caught_even_if_the_run_is_called_unfinished(lab, sql, saved):
    set_columns(sql, "runs", **dict.fromkeys(Seal.model_fields))
    assert_caught(lab, "no seal", "missing")

    set_columns(sql, "runs", status="running", verdict=None, result=None)
    assert list_runs(lab).runs[0].verdict == "tampered"

    finishing = ("finished_at", "event_count", "trace_sha256", "seal_version")
    set_columns(sql, "runs", **dict.fromkeys(finishing))
    assert_caught(lab, "only its events and assessment are left", "missing")


def test_signing_again_with_another_key_is_never_verified(lab, sql, saved, tmp_path):
    stranger = Keyring(Settings(home=tmp_path / "stranger"))
    (assessment,) = saved.record.assessments
    theirs = stranger.seal(assessment_document(assessment.header, assessment.body))
    set_columns(sql, "assessments", **dict(theirs))
    assert load_run(lab, "latest").integrity.status == "unknown_signer"

    sql.execute("DELETE FROM assessments")
    forged = resealed(saved.record.run, stranger, agent_name="mine")
    set_columns(sql, "runs", agent_name="mine", **dict(forged.seal))
    found = load_run(lab, "latest")
    assert (found.integrity.status, found.exit_code) == ("unknown_signer", Exit.NOT_ASSESSED)

    for name in ("key_id", "public_key"):
        set_columns(sql, "runs", **{name: getattr(saved.record.run.seal, name)})
        assert_caught(lab, f"under the lab's own {name}")


def test_the_commands_report_a_rewritten_run_and_will_not_export_it(
    lab, sql, saved, agentlab, tmp_path
):
    sql.execute(r"UPDATE runs SET result = '\xff', started_at = 'infinity', verdict = NULL")
    sql.execute(r"UPDATE events SET payload = '\x00' WHERE seq = 1")

    started = [agentlab.start(command, "latest", "--json") for command in ("show", "evaluate")]

    for each in map(agentlab.finish, started):
        assert (each.code, each.json["integrity"]["status"]) == (5, "mismatch")
    with pytest.raises(Tampered):
        write_export([load_run(lab, "latest")], tmp_path / "run.json")
