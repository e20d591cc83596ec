import json
from pathlib import Path

import pytest

from agentlab.repairs.material import material_for
from agentlab.repairs.report import report
from agentlab.store.saved_run import load_run
from tests.support import repairs
from tests.support.model_server import ModelServer
from tests.support.proposing import ask, ideas
from tests.support.repairing_code import copy_example
from tests.support.repairs import AGENT, BASELINE, GOOD
from tests.support.runs import run

BLIND = "embargoed"


@pytest.fixture
def project():
    """The ID, title, task, records and expectation of every blind case are marked."""
    with ModelServer(repairs.obedient) as server:
        repairs.write_project(server)
        for path in Path("scenarios").glob("[vh]*.toml"):
            text = path.read_text().replace(path.stem, f"{BLIND}-{path.stem}")
            for start in ("A deployment", "Investigate", "Booting", "Cannot start", "METRICS"):
                text = text.replace(start, f"{BLIND} {start}")
            path.with_stem(f"{BLIND}-{path.stem}").write_text(text)
            path.unlink()
        yield


def shown_in(request):
    _, user = request.body["messages"]
    return json.loads(user["content"])


@pytest.mark.usefixtures("project")
def test_requests_hold_nothing_from_validation_or_holdout_even_after_a_try(lab, sql):
    seen = run(lab, f"{BLIND}-validation-1", AGENT)
    repair = repairs.triaged(lab, run=seen.header.id, summary=f"The {BLIND} case fails.")
    development = repairs.failed_run(lab)
    _, before = ask(lab, repair, ideas(GOOD))
    assert repairs.validate(lab, repair).held

    repair, after = ask(lab, repair, ideas())

    sent, given = json.dumps(after.body), shown_in(after)
    blind = sql.execute("SELECT id::text FROM runs WHERE case_id LIKE %s", [f"{BLIND}%"]).fetchall()
    repairs.moved(lab, repair, "rejected")  # Until it is decided, nobody can read its holdout.
    states = [load_run(lab, run_id).snapshot.state for [run_id] in blind]
    records = [log["id"] for state in states for log in state["logs"]]
    reasons = [reason for each in report(repair).candidates for reason in each.reasons]
    assert len(blind) == 13
    for text in (BLIND, repair.tries[0].frozen.secret, *records, *reasons, *(i for [i] in blind)):
        assert text not in sent
    assert after.body == before.body
    assert list(given) == ["target", "tools", "failures"]
    assert given["target"] == {"name": "oncall.md", "role": "instructions", "content": BASELINE}
    assert [tool["name"] for tool in given["tools"]] == ["get_logs", "submit_answer"]
    assert len(given["failures"]) == 1
    assert [each.run_ids for each in report(repair).proposals] == [[development.header.id]] * 2


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("then", "now"),
    [
        (["tiny/holdout"], ["tiny/development"]),
        (["tiny/development"], ["tiny/holdout"]),
        (["tiny/development"], ["tiny/development", "other/validation"]),
    ],
)
def test_a_run_is_not_shown_if_its_case_was_or_is_blind_in_any_suite(lab, then, now):
    case = Path("scenarios/development-1.toml").read_text().replace("development-1", "moving")

    def place(suites):
        text = case.replace('["tiny/development"]', json.dumps(suites))
        Path("scenarios/moving.toml").write_text(text)

    place(then)
    repair = repairs.triaged(lab, run=run(lab, "moving", AGENT).header.id)
    place(now)

    given = shown_in(ask(lab, repair, ideas())[1])

    assert given["failures"] == []
    assert [tool["name"] for tool in given["tools"]] == ["get_logs", "submit_answer"]


@pytest.mark.usefixtures("project")
def test_a_failure_tells_its_reason_and_no_more_of_what_was_expected(lab):
    path = Path("scenarios/development-1.toml")
    path.write_text(path.read_text().replace("DATABASE_URL", "UNTOLD_SETTING"))
    failed = repairs.failed_run(lab)

    _, request = ask(lab, repairs.triaged(lab), ideas())

    [failure] = shown_in(request)["failures"]
    assert failure.pop("reason") == failed.result.judgement.reason
    assert "UNTOLD_SETTING" in json.dumps(failed.snapshot.expectation)
    assert "UNTOLD_SETTING" not in json.dumps({**shown_in(request), "failures": failure})


def test_a_failure_shows_its_calls_and_what_changed_but_not_its_case(lab):
    agent = copy_example()
    failed = run(lab, "lost-rollback-1", agent)
    run(lab, "lost-rollback-1", agent, seed=1)
    run(lab, "bad-release-1", agent)
    repair = repairs.triaged(lab, agent=agent, run=failed.header.id)

    _, request = ask(lab, repair, ideas(), suite=None)

    [failure] = shown_in(request)["failures"]
    rollbacks = [step for step in failure["steps"] if step.get("tool") == "rollback_deployment"]
    change = failure["stateChanges"]["currentDeploymentId"]
    assert [step["status"] for step in rollbacks] == [504, 422]
    assert change["before"] == failed.snapshot.state["currentDeploymentId"] != change["after"]
    assert failure["reason"] == "The agent paged a person without need."
    for hidden in (
        "lost-rollback",
        failed.snapshot.case.title,
        "forbiddenRollbacks",
        str(Path.cwd()),
    ):
        assert hidden not in json.dumps(request.body)


@pytest.mark.usefixtures("project")
def test_with_no_suite_named_it_is_the_one_that_the_agent_failed(lab):
    plain = repairs.triaged(lab, key="plain")
    failed = run(lab, "development-1", AGENT)
    from_run = repairs.triaged(lab, run=failed.header.id)

    _, request = ask(lab, plain, ideas(), suite=None)

    assert len(shown_in(request)["failures"]) == 1
    assert material_for(lab, from_run, None).suite == repairs.SUITE
    assert material_for(lab, plain, None).suite == "operator"
