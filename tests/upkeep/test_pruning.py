from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from psycopg.errors import IntegrityError

from agentlab.cases.catalogue import load_case
from agentlab.cases.from_capture import case_for_capture
from agentlab.catalogue.agents import find_agent
from agentlab.core.canonical import canonical
from agentlab.core.errors import BadInput
from agentlab.core.models import Model
from agentlab.experiments.lifecycle import cancel_experiment, resume_experiment, start_experiment
from agentlab.experiments.stability import histories
from agentlab.repairs.promotion import promote
from agentlab.runner.agent_versions import agent_named
from agentlab.runner.execute import enqueue_run
from agentlab.runner.jobs import enqueue
from agentlab.store import files
from agentlab.store.saved_run import load_run
from agentlab.store.tables import metadata
from agentlab.store.trials import RunShelf, save_state
from agentlab.trials.lifecycle import reset_trial, start_trial
from agentlab.trials.verification import verify_trial
from agentlab.upkeep.deletion_groups import cutoff
from agentlab.upkeep.pruning import plan_prune, prune, sweep_files
from tests.support import repairs
from tests.support.captures import write_capture
from tests.support.commands import eventually
from tests.support.investigators import scripted
from tests.support.model_server import ModelServer, reply
from tests.support.runs import as_person, run
from tests.support.studio import drawn
from tests.support.trying import carry_out, draft, solver, write_agent


def pruned(lab, *names):
    """What is named, or else everything."""
    before = None if names else cutoff("0s")
    done = prune(lab, plan_prune(lab, names, before), before)
    sweep_files(lab.database)
    files._checked.clear()
    return done


def reasons(done):
    return {group.id: reason for group, reason in done.kept}


def filled(sql):
    counts = {n: sql.execute(f"SELECT count(*) FROM {n}").fetchone()[0] for n in metadata.tables}
    return {name: count for name, count in counts.items() if count}


def alone(agent, **options):
    drafted = draft(agent, **options)
    return replace(drafted, plan=drafted.plan.model_copy(update={"yardstick": None}))


def test_what_is_old_goes_whole_and_what_is_newer_stays_whole(lab, sql):
    carry_out(lab, draft("hasty", "reference"))
    drawn(lab, {"shared.txt": "in both", "own.txt": "only in the old one"})
    before = cutoff("0s")
    newer = drawn(lab, {"shared.txt": "in both"})

    prune(lab, plan_prune(lab, [], before), before)
    sweep_files(lab.database)

    assert load_run(lab, "latest") == newer
    assert sql.execute("SELECT 1 FROM files WHERE content = 'only in the old one'").rowcount == 0
    assert filled(sql)["runs"] == 1
    pruned(lab)
    assert filled(sql).keys() == {"files", "agent_versions"}


def test_all_that_a_repair_rests_on_stays_and_it_can_still_be_promoted(lab, sql, held):
    other = repairs.failed_run(lab).header

    done = pruned(lab)

    assert [group.id for group in done.going] == [other.trial_id]
    assert list(reasons(done).values()) == [f"Repair {held.id[:8]} rests on it."] * 3
    for statement, reason in {
        "DELETE FROM experiments": "a repair rests",
        "DELETE FROM runs WHERE id NOT IN (SELECT run_id FROM attempts)": "a repair rests",
        "DELETE FROM trials WHERE id IN "
        "(SELECT trial_id FROM runs JOIN attempts ON run_id = id)": "only with it",
        "DELETE FROM attempts": "only with their experiment",
        "DELETE FROM charges": "only with their experiment",
        f"DELETE FROM files WHERE content = '{repairs.GOOD}'": "still needed",
        "TRUNCATE trials CASCADE": "may rest on",
        "TRUNCATE experiments CASCADE": "may rest on",
        "TRUNCATE files CASCADE": "may rest on",
    }.items():
        with pytest.raises(IntegrityError, match=reason):
            sql.execute(statement)
    with pytest.raises(IntegrityError, match="READ COMMITTED"), sql.transaction():
        sql.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; DELETE FROM runs")
    promote(lab, repairs.sign(lab, held).id)
    assert repairs.TARGET.read_text() == repairs.GOOD


def test_a_run_that_a_repair_names_after_the_plan_stays(lab, held):
    failed = repairs.failed_run(lab).header
    plan = plan_prune(lab, [failed.id], None)
    repairs.captured(lab, run=failed.id)

    assert "rests on it" in reasons(prune(lab, plan))[failed.trial_id]


def test_an_experiment_goes_only_whole_and_not_while_it_has_jobs(lab, sql):
    report = carry_out(lab, draft("reference"))
    waiting = start_experiment(lab, draft("hasty"))

    with pytest.raises(BadInput, match=f"results would change.*prune {report.id[:8]}"):
        plan_prune(lab, ["latest"], None)
    assert reasons(pruned(lab, report.id[:8], waiting.id)) == {
        waiting.id: "It has a job waiting or running."
    }

    cancel_experiment(lab, waiting.id)
    plan = plan_prune(lab, [waiting.id], None)
    resume_experiment(lab, waiting.id)
    assert prune(lab, plan).going == []
    with pytest.raises(BadInput, match="has been deleted"):
        resume_experiment(lab, report.id)


def test_a_chain_goes_only_together_and_not_while_it_is_open(lab, sql):
    with as_person(lab) as (first, tools):
        reset_trial(lab, "latest")
        assert "is open" in reasons(pruned(lab))[first.trial_id]
        tools.post("/rollback-deployment", json={"targetDeploymentId": "A"})
        assert verify_trial(lab, "latest").sealed

    with pytest.raises(BadInput, match="name the trial"):
        plan_prune(lab, [first.id], None)
    with pytest.raises(IntegrityError, match="only together"):
        sql.execute("DELETE FROM runs WHERE id = %s", [first.id])
    assert [len(group.run_ids) for group in pruned(lab, first.trial_id).going] == [2]
    assert "runs" not in filled(sql)


def test_deleting_a_failure_cannot_lengthen_a_streak(lab):
    steps, made = {"+": solver(), "-": reply("No.")}, []
    with ModelServer(lambda request: steps[mark]) as server:
        for mark in "+-+":  # noqa: B007
            made.append(carry_out(lab, alone(scripted(server))).id)

    assert "stability" in reasons(pruned(lab, made[1]))[made[1]]
    assert len(pruned(lab, *made[:2]).going) == 2
    assert histories(lab)[0].streak == 1


def test_previous_is_the_same_version_afterwards_and_older_ones_go(lab):
    versions = []
    with ModelServer(lambda request: reply("No.")) as server:
        for text in ("First.", "Second.", "Third."):
            write_agent(server, "mine", text)
            versions.append(run(lab, agent="mine").header.agent_sha256)

    pruned(lab)

    assert agent_named("mine@previous", lambda: lab).ref.sha256 == versions[1]
    with pytest.raises(BadInput, match="has no version"):
        agent_named(f"mine@{versions[0]}", lambda: lab)


def test_a_capture_stays_while_a_run_a_job_a_case_or_a_recorder_needs_it(lab):
    folders = [write_capture(lab.settings.captures) for _ in range(5)]
    ran, queued, in_a_case, recording, unused = (folder.name for folder in folders)
    kept = run(lab, case_for_capture(ran, lab.settings)).header
    Path("scenarios").mkdir()
    Path("scenarios/draft.toml").write_text(f"[setup]\ncapture = '{in_a_case}'\nbroken", "utf-16")
    (lab.settings.home / "recording" / recording).mkdir(parents=True)
    (index := lab.settings.captures / f".indexes/{unused}.0.2").parent.mkdir()
    index.touch()

    plan = plan_prune(lab, [folder.name for folder in folders], None)
    enqueue_run(lab, case_for_capture(queued, lab.settings), find_agent("reference"))
    done = prune(lab, plan)

    assert reasons(done).keys() == {ran, queued, in_a_case, recording}
    assert sorted(lab.settings.captures.glob("*")) == [index.parent, *folders[:4]]
    assert not index.exists()
    assert len(pruned(lab, ran, kept.id).going) == 2


def test_a_file_that_an_admission_is_storing_again_is_waited_for_and_kept(lab, sql):
    class Spec(Model):
        case_sha256: str

    content = canonical(load_case("no-logs"))
    with lab.database.transaction() as connection:
        files.put_files(connection, [content])

    with ThreadPoolExecutor(1) as pool, lab.database.transaction() as admission:
        files.put_files(admission, [content])
        assert files.fetch_files(admission, [files.sha256(content)])
        sweeping = pool.submit(sweep_files, lab.database)
        eventually(lambda: sql.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        enqueue(admission, "investigate", "run", Spec(case_sha256=files.sha256(content)))

    assert sweeping.result() == 0


def test_a_file_that_only_an_open_trial_names_is_kept(lab, sql):
    opened = start_trial(lab, load_case("no-logs"), seed=0)[0].run
    with lab.database.transaction() as connection:
        replaced, current = map(RunShelf(connection, opened.id).put, [b"replaced", b"current"])
        save_state(connection, opened.trial_id, {"files": {'a "draft"': current}})

    assert sweep_files(lab.database) == 1
    with lab.database.reading() as connection:
        assert files.fetch_files(connection, [replaced, current]) == {current: b"current"}


@pytest.mark.parametrize("age", ["30", "6m", "-1d", "1.5d", "", "999999999w", "٣d"])
def test_an_age_that_could_be_misread_is_refused(age):
    with pytest.raises(BadInput, match="such as 12h"):
        cutoff(age)
