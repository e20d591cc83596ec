"""`evaluate --current`, after a release in which a check has changed."""

from agentlab.core.results import failed
from agentlab.worlds.registry import WORLDS
from tests.support.model_server import ModelServer
from tests.support.trying import CASE, scores, solver, write_agent

WORLD = WORLDS["deployments"]


def make_the_check_stricter(monkeypatch):
    monkeypatch.setattr(WORLD, "version", WORLD.version + 1)
    monkeypatch.setattr(WORLD, "check", lambda *_: failed("That is no longer enough."))


def regrades(sql):
    return sql.execute("SELECT FROM assessments WHERE kind = 'regrade'").rowcount


def test_a_run_is_graded_again_once_beside_its_sealed_verdict(cli, sql, monkeypatch):
    with ModelServer(solver()) as server:
        cli("run", "missing-config", "--agent", write_agent(server))
        make_the_check_stricter(monkeypatch)
        today = cli("evaluate", "latest", "--current", "--json")
        again = cli("evaluate", "latest", "--current")

    assert (today.code, today.json["verdict"], today.json["regrade"]["verdict"]) == (
        1,
        "pass",
        "fail",
    )
    assert today.json["changed"] == ["verdict: pass -> fail", "outcome: pass -> fail"]
    assert "What changed: verdict: pass -> fail" in again.stdout
    assert (len(server.requests), regrades(sql)) == (2, 1)
    sealed = cli("evaluate", "latest", "--json")
    assert (sealed.code, sealed.json["integrity"]["status"]) == (0, "verified")


def test_an_experiment_is_graded_again_and_lists_each_change(cli, sql, monkeypatch):
    with ModelServer(solver()) as server:
        agents = (write_agent(server), "careful", "silent")
        made = cli("compare", *agents, *CASE, "--repeats", 1, "--json").json
        assert cli("evaluate", made["id"], "--current", "--json").json["changed"] == []
        make_the_check_stricter(monkeypatch)
        today = cli("evaluate", made["id"], "--current", "--json").json
        saved = regrades(sql)
        again = cli("evaluate", made["id"][:8], "--current")

    flipped = [each["agent"] for each in today["changed"] if each["sealedVerdict"] == "pass"]
    assert flipped[:2] == ["careful", "careful #2"]
    assert scores(today) == scores(made)
    assert set(scores(today["regrade"]).values()) == {(0, 1, 0)}
    assert "verdict: pass -> fail" in again.stdout
    assert (len(server.requests), regrades(sql)) == (4, saved)
    assert cli("experiment", "show", "latest", "--json").json["agents"] == made["agents"]


def test_runs_whose_check_crashed_are_judged_once_it_is_fixed(cli, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(WORLD, "check", lambda *_: 1 / 0)
        made = cli("run", "missing-config", "--repeats", 2, "--json")

    today = cli("evaluate", made.json["id"], "--current", "--json")

    assert (made.code, today.code) == (3, 0)
    assert scores(today.json["regrade"]) == {"reference": (2, 0, 0)}


def test_a_changed_run_is_not_graded_again(cli, sql):
    made = cli("run", "missing-config", "--agent", "silent", "--repeats", 2, "--json").json
    sql.execute("SET session_replication_role = replica; UPDATE runs SET verdict = 'pass'")

    for name in (made["id"], made["cases"][0]["agents"][0]["attempts"][0]["runId"]):
        refused = cli("evaluate", name, "--current")
        assert (refused.code, "Nothing is graded again" in refused.stderr) == (5, True)
    assert regrades(sql) == 0
