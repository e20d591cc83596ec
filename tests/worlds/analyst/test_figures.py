"""The verifier's arithmetic against the reference's SQL, and against that SQL with one mistake."""

import sqlite3
from contextlib import closing

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.worlds.analyst.agents import ANALYSES
from agentlab.worlds.analyst.setup import SUBJECTS, AnalystCase

SEEDS = range(25)
ABOUT = {"retail": "lines", "energy": "readings", "service": "traffic"}
TRAPS = {
    "retail": {
        "a repeated line": ("(SELECT DISTINCT * FROM lines)", "lines"),
        "a cancelled order": ("status = 'delivered'", "1"),
        "refunds": ("COALESCE(r.quantity, 0)", "0"),
        "a line joined to each refund": ("GROUP BY line_id", "GROUP BY refund_id"),
        "equal refunds taken for one": ("SUM(quantity)", "SUM(DISTINCT quantity)"),
        "the period": ("ordered_on BETWEEN :first AND :last", "1"),
    },
    "energy": {
        "a corrected reading": ("MAX(revision)", "MIN(revision)"),
        "a register that wraps": ("(step + (step < 0) * wraps_at)", "MAX(step, 0)"),
        "two units": ("THEN 1000", "THEN 1"),
        "a sub-meter": ("parent_id IS NULL", "1"),
        "the day that a reading ends": (
            "LEAD(register) OVER (PARTITION BY meter_id ORDER BY read_on) - register",
            "register - LAG(register) OVER (PARTITION BY meter_id ORDER BY read_on)",
        ),
    },
    "service": {
        "time zones": ("date(starts_at)", "substr(starts_at, 1, 10)"),
        "probes": ("caller = 'customer'", "1"),
        "client errors": ("status < 500", "status < 400"),
        "maintenance": ("m.status = 'approved'", "0"),
        "a rejected window": ("m.status = 'approved'", "1"),
        "another service's window": ("m.service = t.service", "1"),
        "the end of a window": ("< datetime(m.ends_at)", "<= datetime(m.ends_at)"),
        "a mean of rates": ("100.0 * SUM(amount) / SUM(weight)", "AVG(rate)"),
    },
}


def figures(ledger):
    return {"": ledger.total(), **ledger.by_group(), **ledger.by_day()}


def is_right(name, seed, mistake=None, *, careless=False):
    subject, analysis = SUBJECTS[name], ANALYSES[ABOUT[name]]
    source, facts = subject.draw(seed), analysis.careless if careless else analysis.careful
    rates = "SELECT key, 100.0 * SUM(amount) / SUM(weight) AS rate FROM keyed GROUP BY key, "
    sql = f"""
        WITH facts AS ({facts}), keyed AS (
            SELECT '' AS key, * FROM facts
            UNION ALL SELECT label, * FROM facts UNION ALL SELECT day, * FROM facts
        )
        SELECT key, ROUND({analysis.figure}, 2) FROM keyed GROUP BY key
    """
    if mistake:
        assert mistake[0] in sql
        sql = sql.replace(*mistake)
    if "AVG(rate)" in sql:
        sql = sql.replace("FROM keyed", f"FROM ({rates} label, day)")
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(source.as_sqlite())
        period = {"first": str(subject.period.first), "last": str(subject.period.last)}
        found = dict(database.execute(sql, period))
    right = figures(subject.compute(source, subject.period))
    return found.keys() == right.keys() and all(abs(found[k] - right[k]) < 0.00501 for k in right)


def test_the_first_shop_has_the_totals_that_can_be_worked_out_on_paper():
    shop = SUBJECTS["retail"]

    assert figures(shop.compute(shop.draw(0), shop.period)) == {
        "": 135,
        "Home": 75,
        "Outdoor": 40,
        "Essentials": 20,
        "2026-11-01": 35,
        "2026-11-02": 50,
        "2026-11-03": 50,
    }


@pytest.mark.parametrize("name", SUBJECTS)
def test_at_every_seed_the_references_sql_is_right_and_the_hasty_sql_is_not(name):
    assert [seed for seed in SEEDS if not is_right(name, seed)] == []
    assert [seed for seed in SEEDS if is_right(name, seed, careless=True)] == []


@pytest.mark.parametrize(("name", "trap"), [(name, t) for name in TRAPS for t in TRAPS[name]])
def test_each_trap_changes_the_answer_at_every_seed(name, trap):
    assert [seed for seed in SEEDS if is_right(name, seed, TRAPS[name][trap])] == []


@pytest.mark.parametrize("name", SUBJECTS)
def test_a_seed_always_gives_the_same_database_and_no_other_seeds(name):
    once, again = ([SUBJECTS[name].draw(seed).as_sqlite() for seed in range(5)] for _ in "12")

    assert once == again
    assert len(set(once)) == 5


@pytest.mark.parametrize("name", ["revenue-report", "energy-report", "availability-report"])
def test_a_task_states_all_that_its_report_is_held_to(name):
    case = load_case(name)
    parsed = AnalystCase.of(case)
    period, expect = parsed.subject.period, parsed.expect

    assert f"{period.first} to {period.last}" in case.task
    assert f"`{expect.by.table}` ({expect.by.column}, {expect.figure})" in case.task
    assert f"the unit `{expect.unit}`" in case.task
