"""`compare` and its kin, from the command line to their exit codes and report files."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from agentlab.catalogue.agents import find_agent
from tests.support.model_server import ModelServer, error, reply
from tests.support.trying import BILLED, CASE, scores, solver, write_agent

ONCE = (*CASE, "--repeats", 1)
REPORTS = ("--junit", "junit.xml", "--markdown", "summary.md", "--export", "bundle.json")


def junit_problems():
    root = ElementTree.parse("junit.xml").getroot()
    return len(root.findall(".//failure")) + len(root.findall(".//error"))


def test_a_gate_follows_the_verdict(cli):
    better = cli("compare", "silent", "reference", *CASE, "--fail-on", "not-better", "--json")
    worse = cli("compare", "reference", "silent", *CASE, "--fail-on", "not-better", *REPORTS)

    assert (better.code, worse.code) == (0, 1)
    assert "10 runs (2 agents, 1 case, 5 repeats)" in better.stderr
    assert scores(better.json) == {"silent": (0, 5, 0), "reference": (5, 0, 0)}
    (comparison,) = better.json["comparisons"]
    assert (comparison["verdict"], comparison["improvements"]) == ("better", ["missing-config"])
    assert comparison["pValue"] == pytest.approx(2 / 252)
    assert "Gate refused. silent is worse than reference" in worse.stdout
    assert "fixed guess (constant) passes" in worse.stdout
    assert junit_problems()
    assert "silent against reference" in Path("summary.md").read_text()
    for options, code in [((), 0), (("--fail-on", "worse"), 1), (("--margin", 0.05), 1)]:
        assert cli("experiment", "show", "latest", *options).code == code
    assert cli("experiment", "show", better.json["id"][:8], "--margin", 0.05).code == 0


def test_an_agent_is_compared_with_itself_before_an_edit_and_the_plan_ignores_later_ones(cli):
    def obey(request):
        Path("agents/careful.md").write_text("Edited while it runs.")
        instructions = request.body["messages"][0]["content"]
        return solver() if instructions == "Read first." else reply("No idea.")

    with ModelServer(obey) as server:
        write_agent(server, instructions="Guess.")
        assert cli("run", "missing-config", "--agent", "careful").code == 1
        write_agent(server, instructions="Read first.")
        options = (*CASE, "--repeats", 2, "--concurrency", 1, "--json")
        compared = cli("compare", "careful@previous", "careful", *options)

    assert compared.code == 0
    assert scores(compared.json) == {"careful@previous": (0, 2, 0), "careful": (2, 0, 0)}
    assert compared.json["agents"][1]["costUsd"] == pytest.approx(4 * BILLED)


def test_run_with_a_suite_or_repeats_exits_with_the_agents_own_verdict(cli):
    passing = cli("run", "--suite", "startup", "--repeats", 1, "--json")
    failing = cli("run", "missing-config", "--agent", "silent", "--repeats", 2)
    name = cli("experiment", "list", "--json").json["experiments"][0]["id"]

    assert (passing.code, scores(passing.json)) == (0, {"reference": (4, 0, 0)})
    assert (failing.code, cli("evaluate", name).code) == (1, 1)
    assert "stopped without an answer" in failing.stdout
    assert cli("experiment", "show", name).code == 0


def test_a_harness_fault_is_unjudged_passes_no_gate_and_still_leaves_reports(cli):
    with ModelServer(error(400, "no such thing")) as server:
        agent = write_agent(server)
        ended = cli("compare", "silent", agent, *ONCE, "--margin", 0.5, *REPORTS, "--json")

    assert (ended.code, ended.json["complete"], ended.json["gate"]["passed"]) == (3, False, False)
    assert scores(ended.json)["careful"] == (0, 0, 1)
    assert junit_problems()
    assert "no such thing" in Path("summary.md").read_text()
    assert cli("verify", "bundle.json").code == 0


def test_an_experiment_stopped_by_its_budget_exits_2_and_says_how_to_go_on(cli):
    with ModelServer(solver()) as server:
        stopped = cli("compare", "silent", write_agent(server), *ONCE, "--max-cost", 0.12)
        resumed = cli("experiment", "resume", "latest", "--max-cost", 1, "--json")

    assert (stopped.code, resumed.code) == (2, 0)
    assert "past the budget of $0.12" in stopped.stdout
    assert "--max-cost USD" in stopped.stdout
    assert resumed.json["agents"][1]["costUsd"] == pytest.approx(3 * BILLED)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE runs SET verdict = 'pass' WHERE agent_name = 'silent'",
        "UPDATE runs SET verdict = 'harness_fault' WHERE agent_name = 'silent'",
        "UPDATE attempts SET slot = 1 - slot, round = 2 WHERE slot < 2",
        "DELETE FROM events WHERE seq = 1",
    ],
)
def test_a_changed_run_exits_5_passes_no_gate_and_is_not_exported(cli, sql, change):
    assert cli("compare", "reference", "silent", *ONCE).code == 0
    sql.execute(f"SET session_replication_role = replica; {change}")

    shown = cli("experiment", "show", "latest", "--fail-on", "worse", *REPORTS, "--json")

    assert (shown.code, shown.json["gate"]["passed"]) == (5, False)
    assert junit_problems()
    assert not Path("bundle.json").exists()
    assert "bundle.json is not written" in shown.stderr
    assert cli("export", shown.json["id"], "--output", "bundle.json").code == 5


def test_mistakes_are_refused_before_anything_is_queued(cli, sql):
    both = "compare hasty reference --case no-logs"
    for line, why in {
        "compare hasty --case no-logs": "baseline and a candidate",
        "compare hasty reference": "either --suite or --case",
        "compare hasty nobody --case no-logs": "no agent 'nobody'",
        "compare hasty reference --suite quik": "Did you mean quick",
        "compare hasty openai-chat:unlisted --case no-logs --max-cost 1": "price",
        f"{both} --margin 5": "--margin 0.05",
        f"{both} --junit nowhere/junit.xml": "Cannot write",
        f"{both} --export .": "Cannot write",
        f"{both} --junit same --markdown ./same": "same file",
        f"{both} --queue --fail-on worse": "--wait",
        "run no-logs --suite quick": "only one",
        "experiment resume latest": "no experiments yet",
        "experiment cancel abc": "no experiment 'abc'",
    }.items():
        refused = cli(*line.split(), "--json", OPENAI_API_KEY="unused")
        assert (refused.code, why in refused.json["error"]["message"]) == (4, True), line

    assert sql.execute("SELECT FROM jobs").rowcount == 0


def test_one_case_option_takes_several_cases(cli):
    queued = cli("compare", "hasty", "reference", *CASE, "no-logs", "--queue", "--json")

    assert [case["case"] for case in queued.json["cases"]] == ["missing-config", "no-logs"]


def test_a_csv_is_analysed_and_gated_with_no_database(offline, tmp_path):
    rows = [f"{n},old,{int(n < 6)}\n{n},new,{int(n >= 6)}\n" for n in range(22)]
    Path("runs.csv").write_text("".join(["case,agent,passed\n", *rows]))
    analyze = ("experiment", "analyze", "runs.csv")

    found = offline(*analyze, "--fail-on", "not-better", "--junit", "junit.xml", "--json")

    (comparison,) = found.json["comparisons"]
    assert (found.code, comparison["baseline"], junit_problems() > 0) == (1, "old", True)
    for p_value in (comparison["pValue"], comparison["acrossCases"]["pValue"]):
        assert p_value == pytest.approx(0.052479, abs=1e-6)
    assert offline(*analyze, "--fail-on", "worse").code == 0
    assert offline(*analyze, "--markdown", "runs.csv").code == 4
    Path("runs.csv").write_text("".join(["case,agent,passed\n", *rows, "extra,old,1\n"]))
    assert offline(*analyze, "--fail-on", "worse").code == 2
    assert not (tmp_path / "home").exists()


def test_a_new_agent_has_the_bundled_instructions_and_overwrites_nothing(offline):
    model = ("--model", "ollama:qwen3")
    made = offline("agent", "new", "careful", *model)

    assert made.code == 0
    assert find_agent("careful").instructions == find_agent("ollama:qwen3").instructions
    Path("agents/careful.md").write_text("Mine.")
    Path("agents/other.toml").write_text(f'name = "taken"\nmodel = {json.dumps(model[1])}')
    for name in ("careful", "taken", "hasty", "../out", "a@b"):
        assert offline("agent", "new", name, *model).code == 4, name
    assert offline("agent", "new", "second", "--kind", "model").code == 4
    assert offline("agent", "new", "second", "--model", "nobody:makes-this").code == 4
    assert (len(list(Path("agents").iterdir())), find_agent("careful").instructions) == (3, "Mine.")


def test_a_gate_that_no_outcome_could_fail_is_refused_before_anything_runs(cli, sql):
    pair = ("compare", "reference", "hasty", "--case", "recovered-startup", "--fail-on", "worse")

    refused = cli(*pair, "--repeats", 3)

    assert (refused.code, "--repeats 4" in refused.stderr) == (4, True)
    assert sql.execute("SELECT FROM jobs").rowcount == 0
    assert cli(*pair, "--repeats", 4).code == 1
