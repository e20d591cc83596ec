from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agentlab.cases.catalogue import load_case
from agentlab.core.errors import BadInput, Refused
from agentlab.core.results import Ending
from agentlab.runner.judge import judge
from agentlab.store.runs import lock_run
from agentlab.store.saved_run import load_run
from agentlab.trials.inspection import diff_trial
from agentlab.trials.lifecycle import clean_trial, next_stage, reset_trial, start_trial
from agentlab.trials.report import report_trial
from agentlab.trials.verification import verify_trial
from tests.support.commands import eventually
from tests.support.runs import as_person, run
from tests.support.sandboxes import scripted_program

TO_A = {"targetDeploymentId": "A"}


def refund(tools, order, cents):
    return tools.post("/refund", json={"order_id": order, "cents": cents})


def test_a_failed_verification_allows_more_work_and_the_first_pass_seals(lab):
    with as_person(lab) as (opened, tools):
        early = verify_trial(lab, "latest")
        tools.post("/rollback-deployment", json=TO_A)
        changes = diff_trial(lab, opened.trial_id[:8]).changes
        passed, again = verify_trial(lab, opened.id), verify_trial(lab, "latest")
        assert tools.get("/get-deployment-state").json()["currentDeploymentId"] == "A"

    assert (early.verdict, early.sealed, early.revision) == ("fail", False, 7)
    assert "still failing" in early.reason
    assert [(each.path, each.before, each.after) for each in changes] == [
        (("currentDeploymentId",), "B", "A"),
        (("revision",), 7, 8),
    ]
    assert (passed.verdict, passed.sealed, passed.revision) == ("pass", True, 8)
    assert again == passed.model_copy(update={"repeated": True})
    saved = load_run(lab, opened.id)
    assert (saved.verdict, saved.integrity.status) == ("pass", "verified")
    assert judge(saved.snapshot, saved.trace, saved.result.ending) == saved.result.judgement
    [costs] = report_trial(lab, "latest").runs
    assert (costs.costs.tool_calls.total, costs.after.reads, costs.excluded.verifications) == (
        1,
        1,
        2,
    )


def test_a_case_that_is_judged_by_its_answer_cannot_be_verified(lab):
    start_trial(lab, load_case("missing-config"), 0)

    with pytest.raises(BadInput, match="submit_answer"):
        verify_trial(lab, "latest")


def test_next_needs_a_verified_stage_and_an_unchanged_state(lab, staged):
    with as_person(lab, staged) as (first, tools):
        assert "next_stage" not in tools.get("").text
        with pytest.raises(Refused, match="Stage 1 has not been verified"):
            next_stage(lab, "latest")
        refund(tools, "A", 5)
        verify_trial(lab, "latest")
        refund(tools, "A", 1)
        with pytest.raises(Refused, match=r"changed since.*orders\.A\.refunded_cents"):
            next_stage(lab, "latest")

        second = next_stage(lab, "latest", discard=True)

        assert tools.get("").json()["task"] == second.task == "Stage 2 of 2. Now refund the café."
        assert diff_trial(lab, "latest").changes == []
        assert verify_trial(lab, "latest").verdict == "fail"
        refund(tools, "Café", 7)
        assert verify_trial(lab, "latest").verdict == "pass"
        with pytest.raises(Refused, match="All 2 stages"):
            next_stage(lab, "latest")

    link = load_run(lab, second.run_id).snapshot.follows
    assert (link.run_id, link.fingerprint) == (
        first.id,
        load_run(lab, first.id).integrity.fingerprint,
    )
    one, two = report_trial(lab, "latest").runs
    assert [each.costs.tool_calls.writes for each in (one, two)] == [1, 1]
    assert (one.after.writes, two.after.total, two.excluded.setup, two.mixed) == (1, 0, 0, False)


def test_a_reset_restores_the_baseline_and_its_faults_and_keeps_old_runs(lab, sql):
    with as_person(lab, "stale-rollback") as (first, tools):

        def two_looks():
            return [tools.get("/get-deployment-state").json()["revision"] for _ in range(2)]

        before = two_looks()
        sql.execute("UPDATE grants SET expires_at = now()")
        second = reset_trial(lab, "latest")

        assert two_looks() == before
    assert before[0] < before[1]
    runs = report_trial(lab, first.trial_id).runs
    assert [(each.run_id, each.status) for each in runs] == [
        (first.id, "cancelled"),
        (second.run_id, "running"),
    ]
    assert [(each.excluded.other_actors, each.mixed) for each in runs] == [(1, False)] * 2


@pytest.mark.parametrize("order", [verify_trial, reset_trial])
def test_an_order_waits_for_the_call_in_flight(lab, sql, order):
    def waiting():
        waits = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        return sql.execute(f"{waits} AND datname = current_database()").fetchone()[0]

    with as_person(lab) as (opened, tools), ThreadPoolExecutor(2) as pool:
        with lab.database.transaction() as connection:
            lock_run(connection, opened.id)
            call = pool.submit(tools.post, "/rollback-deployment", json=TO_A, timeout=90)
            eventually(lambda: waiting() == 1)
            ordered = pool.submit(order, lab, "latest")
            eventually(lambda: waiting() == 2)
        assert call.result().status_code == 200
        ordered.result()

    saved = load_run(lab, opened.id)
    assert (saved.header.status != "running", len(saved.trace.receipts)) == (True, 1)


def test_resets_at_once_leave_one_open_run(lab):
    start_trial(lab, load_case("plain-rollback"), 0)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: reset_trial(lab, "latest"), range(4)))

    statuses = [each.status for each in report_trial(lab, "latest").runs]
    assert statuses == ["cancelled"] * 4 + ["running"]


def test_only_a_trial_that_is_not_in_use_is_cleaned(lab, sql):
    driven = run(lab).header
    with as_person(lab) as (opened, tools):
        with pytest.raises(Refused, match="in use"):
            clean_trial(lab, "latest")
        with pytest.raises(BadInput, match="not a person's"):
            clean_trial(lab, driven.trial_id)
        tools.post("/rollback-deployment", json=TO_A)
        verify_trial(lab, "latest")
        tools.get("/get-deployment-state")

        assert clean_trial(lab, "latest").run_ids == [opened.id]
        assert tools.get("").status_code == 401
    start_trial(lab, load_case("plain-rollback"), 0)
    clean_trial(lab, "latest", abandon=True)
    assert sql.execute("SELECT id FROM runs").fetchall() == [(driven.id,)]


WORK = """
tools = Tools.from_environment()
tools.call("list_orders")
tools.call("refund", order_id="A", cents=5)
said = [tools.call("next_stage", finished=number) for number in (2, 1, 1, 2)]
assert [reply.status for reply in said] == [422, 200, 200, 422], said
assert said[1] == said[2] and "café" in said[1].body["task"]
assert "café" not in tools.briefing["task"]
tools.call("refund", order_id="Café", cents=7)
tools.call("submit_answer", diagnosis="Done.", evidenceIds=[], uncertainty="", conclusion="done")
"""


def test_an_agent_that_the_lab_starts_is_judged_on_every_stage_of_one_run(lab, staged):
    saved = run(lab, staged, scripted_program(WORK))
    events, done = saved.trace.events, Ending(status="completed")

    def reason_with(changed):
        return judge(saved.snapshot, type(saved.trace)(changed), done).reason

    assert saved.verdict == "pass", saved.result.judgement.reason
    [(at, ended)] = [(at, each) for at, each in enumerate(events) if each.kind == "stage_end"]
    undone = ended.model_copy(update={"facts": saved.snapshot.state["fields"]})
    assert reason_with([*events[:at], undone, *events[at + 1 :]]).startswith(
        "Stage 1 of 2: Order A"
    )
    answer, seen = (next(e for e in events if e.kind == kind) for kind in ("answer", "observation"))
    stopped_early = [*events[:at], answer, seen.model_copy(update={"facts": ended.facts})]
    assert reason_with(stopped_early) == "The agent answered after stage 1 of 2."


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"Now refund the café."', '" "', "in stage 2, `task` is empty"),
        ('expect.refunds = { A = 5, "Café" = 7 }', "expect.refund = 1", "in stage 2, .*refund"),
    ],
)
def test_a_mistake_in_a_later_stage_is_found_when_the_case_loads(staged, old, new, said):
    file = Path("scenarios/two-refunds.toml")
    file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")

    with pytest.raises(BadInput, match=said):
        load_case("two-refunds")


def test_a_failed_verification_gives_an_expired_token_another_hour(lab, sql):
    with as_person(lab) as (_, tools):
        sql.execute("UPDATE grants SET expires_at = now()")
        assert tools.get("").status_code == 401

        assert verify_trial(lab, "latest").verdict == "fail"

        assert tools.get("").status_code == 200
