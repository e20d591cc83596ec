"""Each mistake gives one message and the contract's exit code."""

import socket
from pathlib import Path

import pytest

from agentlab.cli.main import program
from agentlab.core.errors import HarnessFault


def commands(command=None, path=()):
    yield path
    for name, child in getattr(command or program, "commands", {}).items():
        yield from commands(child, (*path, name))


def assert_refused(invoke, arguments, exit_code, code, named, **variables):
    plain, document = invoke(*arguments, **variables), invoke(*arguments, "--json", **variables)

    assert (plain.code, document.code) == (exit_code, exit_code)
    assert (plain.stdout, document.stderr) == ("", "")
    assert plain.stderr.startswith("Error: ")
    assert len(plain.stderr.splitlines()) <= 2
    assert document.json["error"]["code"] == code
    for said in (plain.stderr, document.json["error"]["message"]):
        assert named in said
        assert "hunter2" not in said


@pytest.mark.parametrize(
    ("line", "code", "named"),
    [
        ("run missing-confg", "unknown_case", "Did you mean missing-config?"),
        ("run no-logs --agent broken.toml", "invalid_agent", "broken.toml is not valid TOML"),
        ("run no-logs --model anthropic:any", "missing_key", "ANTHROPIC_API_KEY"),
        ("demo --model openai:any", "missing_key", "OPENAI_API_KEY"),
        ("run no-logs --model qwen3", "invalid_model", "provider:model"),
        ("run --capture nothing", "capture_missing", "capture list"),
        ("run", "usage", "either a case or --capture"),
        ("run no-logs --capture x", "usage", "either a case or --capture"),
        ("run no-logs --model=", "usage", "--model"),
        ("run no-logs --agent=", "usage", "--agent"),
        ("run no-logs --model openai:any --base-url=", "usage", "--base-url"),
        ("run no-logs --max-cost nan", "usage", "--max-cost"),
        ("run no-logs --seed -1", "usage", "--seed"),
        ("run no-logs --colour", "usage", "agentlab run --help"),
        ("show", "usage", "RUN"),
        ("shwo", "usage", "shwo"),
        ("case", "usage", "agentlab case --help"),
    ],
)
def test_bad_input_exits_4_before_any_database_is_made(offline, line, code, named):
    Path("broken.toml").write_text("name = ")

    assert_refused(offline, line.split(), 4, code, named)

    assert not Path("home").exists()


@pytest.mark.parametrize("command", ["serve", "up", "demo"])
def test_a_busy_port_exits_4(offline, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_refused(offline, [command, "--port", port], 4, "port_in_use", str(port))


@pytest.mark.parametrize("line", ["runs", "run no-logs", "serve --port 0", "db migrate"])
def test_an_unreachable_database_exits_3_and_keeps_its_password(offline, line):
    with socket.create_server(("127.0.0.1", 0)) as closed:
        url = f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/lab"

    setting = "AGENTLAB_DATABASE_URL"
    assert_refused(offline, line.split(), 3, "database_unavailable", setting, **{setting: url})


@pytest.mark.parametrize("command", ["show", "evaluate", "coverage", "trial inspect"])
def test_an_unknown_id_exits_4(cli, command):
    assert_refused(cli, [*command.split(), "abc"], 4, "not_found", "'abc'")


def test_advice_spells_the_command_the_way_that_it_was_started(offline):
    refused = offline("run", "nothing", AGENTLAB_COMMAND="my lab/scripts/lab")

    assert "`'my lab/scripts/lab' case list`" in refused.stderr


def test_debugging_does_not_turn_a_mistake_into_a_crash(offline):
    assert offline("run", "nothing", AGENTLAB_DEBUG="1").code == 4


def test_a_crash_in_a_job_is_a_harness_fault_told_in_plain_text(cli, monkeypatch):
    async def crash(_agent):
        raise RuntimeError("\x1b[2J")

    monkeypatch.setattr("agentlab.runner.run_agent.prepare", crash)

    crashed = cli("run", "no-logs", "--json")

    assert (crashed.code, crashed.json["verdict"]) == (3, "harness_fault")
    assert r"RuntimeError: \x1b[2J" in crashed.stderr
    assert "Traceback" not in crashed.stderr


def test_an_error_after_the_document_does_not_add_a_second_one(cli, monkeypatch):
    async def fail(*_, **__):
        raise HarnessFault("key_unusable", "The key is gone.")

    monkeypatch.setattr("agentlab.cli.workbench.work_forever", fail)

    failed = cli("up", "--port", 0, "--json")

    assert (failed.code, list(failed.json)) == (3, ["url"])
    assert "The key is gone." in failed.stderr


@pytest.mark.parametrize("path", list(commands()), ids=" ".join)
def test_every_help_has_an_example(offline, path):
    helped = offline(*path, "--help")

    assert helped.code == 0
    assert " ".join(["agentlab", *path]) in helped.stdout.partition("Example: ")[2]
