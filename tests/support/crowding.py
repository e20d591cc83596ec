"""A lab with very many runs, made by copying the rows of one real experiment in SQL.

A copy keeps its original's seal, which does not hold for it, and has no events.
"""

from contextlib import closing
from typing import NamedTuple

from agentlab.cases.catalogue import load_case
from agentlab.cases.from_capture import case_for_capture
from agentlab.store.tables import attempts, experiments, grants, jobs, runs, trials
from agentlab.trials.lifecycle import start_trial
from tests.support.captures import write_capture
from tests.support.runs import run
from tests.support.trying import carry_out, draft

_IDS = ("id", "run_id", "trial_id", "experiment_id", "token_sha256", "request_id")


class Landmarks(NamedTuple):
    capture: str
    near_the_end: str


def crowd(lab, count):
    """About `count` runs. The two oldest are the only ones of their case, capture or agent."""
    capture = write_capture(lab.settings.captures).name
    rare = (
        start_trial(lab, load_case("plain-rollback"), 0)[0].run.id,
        run(lab, case_for_capture(capture, lab.settings)).header.id,
    )
    drafted = draft("reference", "silent", cases=["missing-config", "no-logs"], repeats=4)
    original = carry_out(lab, drafted).id
    with closing(lab.database.session()) as session:
        sql = session.exec_driver_sql
        own = f"SELECT run_id FROM attempts WHERE experiment_id = '{original}'"
        its_trials = f"SELECT trial_id FROM runs WHERE id IN ({own})"
        copies = count // len(sql(own).all()) - 1
        sql("SET session_replication_role = replica")
        for table, chosen in (
            (experiments, f"id = '{original}'"),
            (trials, f"id IN ({its_trials})"),
            (grants, f"trial_id IN ({its_trials})"),
            (runs, f"id IN ({own})"),
            (attempts, f"run_id IN ({own})"),
            (jobs, f"run_id IN ({own})"),
        ):
            values = ", ".join(_copied(column.name) for column in table.columns)
            names = ", ".join(f'"{column.name}"' for column in table.columns)
            sql(
                f"INSERT INTO {table} ({names}) SELECT {values} FROM {table}, "
                f"generate_series(1, {copies}) n WHERE {chosen} ORDER BY n DESC"
            )
        sql(f"UPDATE runs SET started_at = '2000-01-01' WHERE id IN {rare}")
        sql("VACUUM ANALYZE")
        deep = sql("SELECT id FROM runs ORDER BY started_at, id OFFSET 80 LIMIT 1").scalar()
    return Landmarks(capture, deep)


def _copied(name):
    if name in _IDS:
        return f"md5({name} || n)::uuid::text"
    return f"{name} - n * interval '10 minutes'" if name.endswith("_at") else f'"{name}"'
