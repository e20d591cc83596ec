import random
from itertools import product
from typing import get_args

import psycopg
import pytest

from agentlab.core.errors import BadInput
from agentlab.repairs.capture import move
from agentlab.repairs.history import load_repair, record
from agentlab.repairs.repair import MOVES, Accepted, Moved, Recurred, State, Swapped, Swapping
from agentlab.repairs.report import list_repairs
from tests.support.forging import refused, with_triggers_off
from tests.support.repairs import captured, moved, sign

STATES = get_args(State)
APPEND = "INSERT INTO repair_entries VALUES (%s, %s, %s, %s, %s, '', '', '', '', '')"


def postgres_allows(sql, repair_id, seq, kind, was, state):
    try:
        with sql.transaction(force_rollback=True):
            sql.execute(APPEND, (repair_id, seq, kind, was, state))
    except psycopg.IntegrityError:
        return False
    return True


def test_the_constraint_allows_exactly_the_table_of_moves(sql):
    sql.execute("SET session_replication_role = replica")
    allowed = {
        (kind, was, state)
        for kind, was, state in product([*MOVES, "other"], STATES, STATES)
        if postgres_allows(sql, "any", 1 if kind == "captured" else 2, kind, was, state)
    }

    assert allowed == {(k, was, to or was) for k, (sources, to) in MOVES.items() for was in sources}


def test_on_any_walk_python_and_postgres_allow_the_same_and_a_refusal_changes_nothing(
    lab, sql, held
):
    entries = {entry.kind: entry for entry in held.entries}
    entries |= {
        "recurred": Recurred(summary="Again.", run_id=None),
        "accepted": Accepted(approval=sign(lab, held).approval),
        "swapping": Swapping(from_sha256="", to_sha256="", host="", folder_inode=0, receipt=None),
        **{kind: Moved(kind=kind) for kind in ("rejected", "superseded", "stale", "reopened")},
        **{k: Swapped(kind=k, sha256=None) for k in ("promoted", "rolled_back", "unswapped")},
    }
    road = ["triaged", "frozen", "accepted", "swapping", "promoted", "swapping", "rolled_back"]
    visited = set()

    for seed in range(12):
        chance, distance = random.Random(seed), seed % (len(road) + 1)
        repair = captured(lab, key=f"walk {seed}")
        for kind in [*road[:distance], *chance.choices(sorted(entries), k=10)]:
            step = (repair.id, len(repair.entries) + 1, kind, repair.state)
            allowed = postgres_allows(sql, *step, MOVES[kind][1] or repair.state)
            try:
                repair = record(lab, repair.id, entries[kind])
            except BadInput:
                assert not allowed
                assert load_repair(lab, repair.id) == repair
            else:
                assert allowed
                assert repair.integrity.status == "verified"
            visited.add(repair.state)

    assert visited == set(STATES)


def test_the_history_is_append_only_and_the_state_cannot_be_written(lab, sql, held):
    for statement in (
        "UPDATE repairs SET state = 'accepted'",
        "UPDATE repairs SET entries = 1",
        "INSERT INTO repairs VALUES ('new', '', now(), 'promoted', 0, false)",
        "DELETE FROM repairs",
        "UPDATE repair_entries SET payload = ''",
        "DELETE FROM repair_entries WHERE kind = 'evaluated'",
        "TRUNCATE repairs CASCADE",
        "UPDATE experiments SET holdout_of = NULL",
    ):
        with pytest.raises(psycopg.IntegrityError):
            sql.execute(statement)

    assert not postgres_allows(sql, held.id, len(held.entries) + 1, "proposed", *["triaged"] * 2)
    assert not postgres_allows(sql, held.id, 99, "proposed", *["validating"] * 2)
    assert load_repair(lab, held.id) == held


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE repairs SET state = 'accepted'",
        "UPDATE repair_entries SET payload = 'x' WHERE seq = 2",
        "UPDATE repair_entries SET signature = '00' WHERE seq = 3",
        "WITH gone AS (DELETE FROM repair_entries WHERE seq = 3) "
        "UPDATE repairs SET entries = entries - 1",
        "DELETE FROM repair_entries WHERE kind = 'evaluated'",
    ],
)
def test_a_history_changed_behind_the_triggers_is_listed_as_broken_and_cannot_move(
    lab, sql, held, damage
):
    with_triggers_off(sql, damage)

    assert [each.integrity.status for each in list_repairs(lab)] == ["mismatch"]
    with refused(sql, "seal_mismatch"):
        moved(lab, held, "rejected")


def test_reopening_voids_the_hold_and_the_signature_and_keeps_the_count_of_tries(lab, held):
    repair = moved(lab, sign(lab, held), "rejected", "reopened")

    assert (repair.state, repair.held, repair.approval) == ("captured", [], None)
    assert len(repair.tries) == 1


def test_a_repair_is_superseded_only_by_another_that_is_open(lab, sql, held):
    closed, successor = moved(lab, captured(lab), "superseded"), captured(lab)
    for unfit in (held, closed):
        with refused(sql, "conflict"):
            move(lab, held.id, Moved(kind="superseded", successor_id=unfit.id))

    repair = move(lab, held.id, Moved(kind="superseded", successor_id=successor.id[:13]))

    assert (repair.state, repair.entries[-1].successor_id) == ("superseded", successor.id)
