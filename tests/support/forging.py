"""What an administrator could do to a repair's record, and proof that a refusal changed nothing."""

from contextlib import contextmanager

import pytest
from psycopg import ClientCursor

from agentlab.core.canonical import canonical, sha256
from agentlab.core.errors import LabError
from agentlab.repairs.history import load_repair, record
from tests.support.repairs import TARGET


def with_triggers_off(sql, statement, *values):
    with sql.transaction():
        sql.execute("SET LOCAL session_replication_role = replica")
        assert ClientCursor(sql).execute(statement, values or None).rowcount, statement


def changed(model, path, value):
    """A copy with the value at a dotted path replaced, and nothing validated."""
    name, _, rest = path.partition(".")
    if isinstance(model, list):
        inner = changed(model[int(name)], rest, value) if rest else value
        return [inner if at == int(name) else each for at, each in enumerate(model)]
    inner = changed(getattr(model, name), rest, value) if rest else value
    return model.model_copy(update={name: inner})


def reseal(lab, sql, repair, kind, path, value):
    """Rewrite the history from its last entry of this kind, sealed with the lab's own key."""
    entries = list(load_repair(lab, repair.id).entries)
    kept = max(at for at, entry in enumerate(entries) if entry.kind == kind)
    with_triggers_off(
        sql,
        "WITH cut AS (DELETE FROM repair_entries WHERE repair_id = %s AND seq > %s RETURNING *) "
        "UPDATE repairs SET entries = seq - 1, state = was FROM cut "
        "WHERE id = repair_id AND seq = %s",
        *(repair.id, kept, kept + 1),
    )
    for entry in [changed(entries[kept], path, value), *entries[kept + 1 :]]:
        repair = record(lab, repair.id, entry)
    assert repair.integrity.status == "verified"
    return repair


def everything(sql):
    tables = ("repairs", "repair_entries", "files")
    rows = [sql.execute(f"SELECT t::text FROM {each} t ORDER BY 1").fetchall() for each in tables]
    files = {path: path.read_bytes() for path in TARGET.parent.glob("*") if path.is_file()}
    return sha256(canonical(rows)), files


@contextmanager
def refused(sql, code, saying=None):
    """With the agent's files, the states and the histories as they were."""
    before = everything(sql)
    with pytest.raises(LabError, match=saying) as raised:
        yield
    assert raised.value.code == code
    assert everything(sql) == before
