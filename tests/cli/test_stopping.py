import signal

from agentlab.experiments.dry_run import smallest_drop
from tests.support.commands import eventually
from tests.support.model_server import ModelServer
from tests.support.trying import BILLED, CASE, solver, write_agent

PLAIN = ("compare", "constant", "reference", "--suite", "quick", "--repeats", 20, "--json")


def test_a_plain_gain_takes_a_quarter_of_the_runs_and_a_kill_changes_nothing(cli, agentlab, sql):
    def finished():
        return sql.execute("SELECT count(finished_at) FROM runs").fetchone()[0]

    killed = agentlab.start(*PLAIN, "--concurrency", 1)
    eventually(lambda: finished() >= 3)
    killed.send_signal(signal.SIGKILL)
    agentlab.finish(killed)
    resumed = cli("experiment", "resume", "latest", "--json").json
    whole = cli(*PLAIN, "--export", "bundle.json").json

    assert whole["comparisons"][0]["verdict"] == "better"
    assert whole["runsMade"] <= whole["runsPlanned"] / 4
    for key in ("runsMade", "evidence", "stoppedEarly", "status"):
        assert resumed[key] == whole[key]
    assert "It stopped early, since a gain was plain." in cli("experiment", "show", "latest").stdout
    assert cli("verify", "bundle.json").code == 0


def test_all_runs_makes_them_all_and_a_stopped_bundle_is_complete_elsewhere(cli, there):
    options = ("compare", "silent", "reference", *CASE, "--repeats", 20, "--json")
    fixed = cli(*options, "--all-runs").json
    stopped = cli(*options, "--export", "bundle.json").json
    there("import", "bundle.json")
    elsewhere = there("experiment", "show", "latest", "--json").json

    assert (fixed["runsMade"], fixed["stoppedEarly"]) == (40, None)
    assert stopped["comparisons"][0]["pValue"] > fixed["comparisons"][0]["pValue"]
    assert (elsewhere["status"], elsewhere["evidence"]) == ("completed", stopped["evidence"])


def test_a_dry_run_spends_nothing_and_learns_from_earlier_runs(cli):
    with ModelServer(solver()) as server:
        agent = write_agent(server)
        asked = ("compare", "reference", agent, *CASE, "--repeats", 100, "--dry-run")
        unknown = cli(*asked, "--json").json
        assert (unknown["likelyCostUsd"], unknown["likelySeconds"]) == (None, None)
        assert not server.requests
        cli("compare", "reference", agent, *CASE, "--repeats", 2)
        known, said = cli(*asked, "--json").json, cli(*asked).stdout

    assert known["likelyCostUsd"] == 100 * 2 * BILLED
    assert 0 < known["smallestDrop"] < unknown["smallestDrop"]
    assert "Nothing was run." in said
    assert len(cli("experiment", "list", "--json").json["experiments"]) == 1


def test_the_smallest_drop_matches_the_simulated_power():
    """`benchmarks.stopping` finds 90% against 80% about four times in five, in 200 pairs."""
    assert 0.10 <= smallest_drop(0.9, 200, 0.05) <= 0.11
    assert smallest_drop(0.9, 3, 0.05) is None
