"""The example agents that call a model, run as users run them, against a scripted upstream."""

import re
from pathlib import Path

import pytest

from tests.support.investigators import right_answer
from tests.support.model_server import ModelServer, Usage, call, error, reply
from tests.support.tapped import EXAMPLES, KEY, example
from tests.support.trying import CASE, scores, solver

USED = Usage(input=1_000, output=50, cached=400)
PRICE = "\n[price]\ninput = 2.0\ncached_input = 0.5\noutput = 10.0\n"


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def priced_script(server, folder=None, price=PRICE):
    file = example("script", server, folder) / "agent.toml"
    file.write_text(file.read_text() + price)
    return file


def test_the_script_is_forty_lines_at_most():
    assert len((EXAMPLES / "script" / "agent.py").read_text().splitlines()) <= 40


def test_two_versions_of_the_script_are_compared_on_what_the_upstream_billed(cli):
    def model(request):
        if "Guess" in request.body["messages"][0]["content"]:
            return reply(call("submit_answer", right_answer(["log-1"])), usage=Usage(300, 20))
        return solver(USED)

    with ModelServer(model) as server:
        old, new = priced_script(server, "old"), priced_script(server, "new")
        edit(old, 'name = "script"', 'name = "guesser"')
        edit(old.with_name("agent.py"), "Read the evidence before you conclude.", "Guess.")
        report = cli("compare", old, new, *CASE, "--repeats", 2, "--json").json

    assert scores(report) == {"guesser": (0, 2, 0), "script": (2, 0, 0)}
    shown = [cli("show", each["id"], "--json").json for each in cli("runs", "--json").json["runs"]]
    used = [each["usage"] for each in shown if each["agent"]["kind"] == "command"]
    billed = server.billed
    assert sum(each["modelCalls"] for each in used) == len(billed) == 6
    assert sum(each["inputTokens"] for each in used) == sum(each.input for each in billed)
    assert sum(each["cachedInputTokens"] for each in used) == sum(each.cached for each in billed)
    assert sum(each["outputTokens"] for each in used) == sum(each.output for each in billed)
    invoice = sum((b.input - b.cached) * 2 + b.cached * 0.5 + b.output * 10 for b in billed) / 1e6
    assert sum(each["costUsd"] for each in report["agents"]) == pytest.approx(invoice)


def test_one_budget_holds_across_the_runs_of_tapped_programs(cli):
    # A call sets no cap, so it reserves 20,000 tokens or $0.20, and then costs $0.15.
    with ModelServer(solver(Usage(output=15_000))) as server:
        agent = priced_script(server, price="\n[price]\ninput = 0.0\noutput = 10.0\n")
        ended = cli("run", "missing-config", "--agent", agent, "--repeats", 4, "--max-cost", 0.6)

    assert len(server.requests) == 3
    assert "past the budget of $0.6" in " ".join((ended.stdout + ended.stderr).split())


def test_the_pydantic_agent_solves_a_case_over_mcp_at_its_models_list_price(cli):
    def model(request):
        return reply("Done.", usage=USED) if len(request.results) == 2 else solver(USED)

    with ModelServer(model) as server:
        agent = example("pydantic", server) / "agent.toml"
        run = cli("run", "missing-config", "--agent", agent, "--json", OPENAI_API_KEY=KEY).json

    assert run["verdict"] == "pass"
    assert run["usage"]["inputTokens"] == sum(each.input for each in server.billed)
    assert run["usage"]["costUsd"] > 0


def test_without_a_tap_cost_is_unknown_and_a_cost_limit_is_refused(cli):
    with ModelServer(solver()) as server:
        agent = example("script", server) / "agent.toml"
        agent.write_text(agent.read_text().partition("[tap]")[0] + "tap = false")
        edit(agent, "OPENAI_API_KEY", "OPENAI_BASE_URL")
        command = ("run", "missing-config", "--agent", agent, "--json")
        refused = cli(*command, "--max-cost", 1, OPENAI_BASE_URL=server.url)
        assert (refused.code, server.requests) == (4, [])
        run = cli(*command, OPENAI_BASE_URL=server.url).json

    assert "Add a [tap]" in refused.stdout + refused.stderr
    assert run["verdict"] == "pass"
    assert (run["usage"]["modelCalls"], run["usage"]["costUsd"]) == (None, None)


@pytest.mark.parametrize("given_by_the_lab", [True, False])
def test_the_key_reaches_the_upstream_and_nothing_that_is_kept_or_shown(cli, sql, given_by_the_lab):
    echoes = reply(f"Your key is {KEY}", call("get_logs", {"deploymentId": "B"}))
    with ModelServer(echoes, error(401, f"Incorrect API key: {KEY}")) as server:
        agent = example("script", server) / "agent.toml"
        if not given_by_the_lab:
            edit(agent, 'env = ["OPENAI_API_KEY"]', "")
            edit(agent.with_name("agent.py"), '"none"', f"{KEY[::-1]!r}[::-1]")
            edit(agent.with_name("agent.py"), ": {reply}", "")
        ended = [cli("run", "missing-config", "--agent", agent, OPENAI_API_KEY=KEY)]
    ended += [
        cli("show", "latest"),
        cli("show", "latest", "--html", "run.html"),
        cli("export", "latest", "--output", "run.json"),
    ]

    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert ended[0].code == 3
    tables = sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    rows = [sql.execute(f'SELECT * FROM "{name}"').fetchall() for (name,) in tables]
    files = [Path(name).read_text() for name in ("run.html", "run.json")]
    for kept in (rows, files, ended):
        assert "Incorrect API key" in re.sub(r"(\s|\\n)+", " ", repr(kept))
        assert KEY not in repr(kept)
