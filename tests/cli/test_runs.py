import json
import signal
from pathlib import Path

import pytest

from agentlab.gateway.grants import issue_grant
from agentlab.runner import worker
from agentlab.store.saved_run import load_run
from tests.support.commands import eventually
from tests.support.investigators import LOOK, options, solving
from tests.support.model_server import PROTOCOLS, Held, ModelServer, call, error, reply
from tests.support.runs import run

KEY = "sk-made-up-for-this-test-4711"


def test_run_waits_for_coverage_and_exits_with_the_verdict(cli):
    hasty = cli("run", "daily-recovery", "--agent", "hasty", "--json")

    assert (hasty.code, hasty.json["coverage"]["result"]) == (1, "missed")
    assert "get_daily_http_observations(" in hasty.stderr
    assert [cli(name, "latest").code for name in ("show", "evaluate", "coverage")] == [0, 1, 1]


def test_an_unfinished_run_is_not_assessed(cli):
    cli("trial", "start", "daily-recovery")

    assert [cli(name, "latest").code for name in ("show", "evaluate", "coverage")] == [0, 2, 2]


def test_the_suggested_command_lists_older_runs(cli, lab):
    older, _ = run(lab), run(lab)

    suggested = cli("runs", "--limit", 1).stdout.rpartition("Older: agentlab ")[2].split()

    assert [each["id"] for each in cli(*suggested, "--json").json["runs"]] == [older.header.id]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_a_cancelled_run(agentlab, sql, number, code):
    held = Held()
    with ModelServer(reply(LOOK), held) as server:
        process = agentlab.start("run", "missing-config", *options(server), "--json")
        eventually(held.reached.is_set)
        assert any("get_logs(" in line for line in process.stderr), "steps print as they happen"
        process.send_signal(number)
        stopped = agentlab.finish(process)

    saved = stopped.json
    assert (stopped.code, saved["status"], saved["verdict"]) == (code, "cancelled", "not_assessed")
    assert (saved["integrity"]["status"], saved["usage"]["toolCalls"]) == ("verified", 1)
    assert sql.execute("SELECT 1 FROM grants WHERE revoked_at IS NULL").fetchall() == []


@pytest.mark.parametrize("line", ["run no-logs", "case check no-logs"])
def test_a_signal_before_any_run_has_begun_is_a_cancellation_too(cli, sql, monkeypatch, line):
    def register_under_a_signal(*arguments, register_worker=worker.register_worker, **keywords):
        signal.raise_signal(signal.SIGINT)
        return register_worker(*arguments, **keywords)

    monkeypatch.setattr(worker, "register_worker", register_under_a_signal)

    stopped = cli(*line.split(), "--json")

    assert stopped.code == 130
    assert sql.execute("SELECT 1 FROM jobs WHERE status <> 'cancelled'").fetchall() == []


def test_a_reader_that_leaves_changes_neither_the_run_nor_its_exit_code(agentlab, lab):
    running = agentlab.start("run", "missing-config")
    running.stdout.close()
    running.stderr.close()
    assert (running.wait(), load_run(lab, "latest").verdict) == (0, "pass")

    showing = agentlab.start("show", "latest", "--json")
    showing.stdout.close()
    assert (showing.stderr.read(), showing.wait()) == ("", 0)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_key_and_the_token_are_saved_and_shown_nowhere(cli, sql, monkeypatch, protocol):
    tokens = []

    def issue_and_note(*arguments):
        tokens.append(issue_grant(*arguments))
        return tokens[-1]

    monkeypatch.setattr("agentlab.runner.lifecycle.issue_grant", issue_and_note)
    echo = error(500, f"Trouble with the key {KEY}", headers={"Retry-After": "0"})

    with ModelServer(echo, *solving()) as server:
        Path(".env").write_text(
            "".join(
                f"{n}_API_KEY={KEY}\n{n}_BASE_URL={server.url}\n" for n in ("OPENAI", "ANTHROPIC")
            )
        )
        said = [cli("run", "missing-config", *options(server, protocol))]
    said += [cli(*line.split()) for line in ("show latest --json", "export latest -o r", "doctor")]

    assert [each.code for each in said] == [0, 0, 0, 0]
    assert KEY in str(server.requests[0].headers)
    tables = sql.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    rows = [sql.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables.fetchall()]
    assert "Trouble with the key" in str(rows)
    everything = str([said, rows, Path("r").read_text(), [each.body for each in server.requests]])
    (token,) = tokens
    assert KEY not in everything
    assert token not in everything + str(server.requests)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_whatever_a_model_writes_is_kept_whole_and_stays_text(cli, protocol):
    text = "nul \x00 lone \ud800 clear \x1b[2J title \x1b]0;x\x07 csi \x9b \r flip \u202e [red]é"
    odd_calls = reply(call(text), call("get_logs", {"deploymentId": text, text: 1}))

    with ModelServer(odd_calls, *solving(text=text)) as server:
        ran = cli("run", "missing-config", *options(server, protocol))
    shown, document = cli("show", "latest"), cli("show", "latest", "--json")
    exported, verified = cli("export", "latest", "-o", "run.json"), cli("verify", "run.json")

    assert [each.code for each in (ran, shown, document, exported, verified)] == [0] * 5
    assert document.json["answer"]["diagnosis"] == text
    assert text in [event.get("text") for event in document.json["events"]]
    assert json.loads(Path("run.json").read_bytes())
    assert r"nul \x00 lone \ud800 clear \x1b[2J" in shown.stdout
    for each in (ran, shown, document, verified):
        assert (each.stdout + each.stderr).replace("\n", "").isprintable()
