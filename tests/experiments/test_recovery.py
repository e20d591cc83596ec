from agentlab.experiments.lifecycle import start_experiment
from agentlab.runner.recovery import recover
from tests.support.trying import draft

DEAD_WORKER = -1


def test_more_waiting_jobs_than_a_query_has_parameters_are_recovered(lab, sql):
    admitted = start_experiment(lab, draft("hasty"), worker=DEAD_WORKER)
    sql.execute(
        "INSERT INTO jobs (id, kind, run_id, spec, status, worker, experiment_id)"
        " SELECT n, 'investigate', n, '{}', 'queued', %s, %s FROM generate_series(1, 66000) n",
        [DEAD_WORKER, admitted.id],
    )

    assert recover(lab) == []
    assert sql.execute("SELECT DISTINCT status FROM jobs").fetchall() == [("interrupted",)]
