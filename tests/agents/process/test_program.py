"""A program's agent file: what is refused before anything runs, and what git says of it."""

from pathlib import Path

import pytest

from agentlab.catalogue.agents import find_agent, list_agents
from agentlab.core.errors import BadInput
from agentlab.runner.admission import check_runnable
from agentlab.runner.job_requests import agent_choices
from tests.support.own_agents import commit, write_files, write_program

RUNS = 'command = ["sh", "agent.sh"]\n'
EXTRACT = '[extract]\nmodel = "openai:gpt-4o"\n'
FREE_TAP = """
tap = { upstream = "http://127.0.0.1:8080/v1", variable = "BASE" }
price = { input = 0, output = 0 }
"""


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ('command = "python3 agent.py"', "a list of words"),
        ('command = ["sleep", 5]', "words in quotes"),
        ("command = []", "begin with a program"),
        ('command = ["sh", "-ec", "echo {task}"]', "run the task as code"),
        ('python = "agent.py:run"', '"module:function"'),
        (RUNS + 'python = "agent:run"', "not both"),
        (RUNS + 'files = "prompts/**"', "a list of paths"),
        (RUNS + 'env = { KEY = "hunter2" }', "a list of names"),
        (RUNS + 'env = ["KEY=hunter2"]', "and not its value"),
        (RUNS + 'env = ["AGENTLAB_DATABASE_URL"]', "never passed on"),
        (RUNS + 'instructions = "a.md"', "only for an agent with a `model`"),
        ('model = "ollama:x"\nenv = ["KEY"]', "only for an agent with a `command`"),
        (RUNS + EXTRACT, 'needs answer = "stdout"'),
        (RUNS + "[price]\ninput = 1\noutput = 1", "needs a [tap]"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistaken_key_is_refused_with_its_remedy(keys, named):
    write_files("agents/mine", {"agent.toml": f'name = "mine"\n{keys}'})

    with pytest.raises(BadInput) as refusal:
        find_agent("mine")

    assert named in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
    assert [each.name for each in list_agents() if each.problem] == ["mine"]


@pytest.mark.parametrize(
    ("command", "script", "named"),
    [
        (["no-such-program"], "", "no program 'no-such-program' on PATH"),
        (["sh agent.sh"], "", "each word by itself"),
        (["agent.sh"], "#!/bin/sh\n", "Write ./agent.sh"),
        (["./lost.sh"], "", "not where `command` says"),
        (["{python}", "-u", "lost.py"], "", "no script 'lost.py'"),
        (["./agent.sh"], "#!/bin/sh\n", "chmod"),
        (["./agent.sh"], "echo\n", "does not begin with #!"),
        (["./agent.sh"], "#!/usr/bin/env no-such-shell\n", "needs 'no-such-shell'"),
        (["./agent.sh"], "#!/bin/sh\r\n", "Windows line endings"),
        (["sh", "agent.sh"], "echo\r\n", "Windows line endings"),
        (["sh", "agent.sh"], "\ufeffecho\n", "byte order mark"),
    ],
)
def test_a_command_that_cannot_start_is_refused_beforehand(command, script, named):
    agent = find_agent(write_program({"agent.sh": script}, command=command))

    with pytest.raises(BadInput) as refusal:
        check_runnable(agent)

    assert named in str(refusal.value)


@pytest.mark.parametrize(
    ("target", "named"),
    [("agnet:run", "no module"), ("__main__:run", "no module"), ("agent:ru", "no function ru")],
)
def test_a_function_that_is_not_there_is_refused_beforehand(target, named):
    with pytest.raises(BadInput, match=named):
        check_runnable(find_agent(write_program("def run(): ...", python=target)))


def test_an_extractor_without_its_key_is_refused_before_the_agent_spends_anything():
    with pytest.raises(BadInput, match="OPENAI_API_KEY"):
        check_runnable(find_agent(write_program("", EXTRACT, answer="stdout")))


def test_a_cost_limit_that_the_lab_cannot_keep_is_refused():
    with pytest.raises(BadInput, match=r"Add a \[tap\]"):
        check_runnable(find_agent(write_program("")), 1.0)


def test_a_script_given_in_place_of_its_agent_file_is_told_apart():
    write_program("import os")

    with pytest.raises(BadInput, match="is a program, and not an agent file"):
        find_agent("agents/mine/agent.py")


def test_the_revision_and_a_digest_of_each_uncommitted_change_are_recorded():
    def state():
        origin = find_agent("mine").origin
        return origin.revision, origin.changes_sha256

    write_program({"agent.py": "", "notes.txt": "", ".gitignore": "*.log"})
    version = find_agent("mine").ref
    assert state() == (None, None)

    revision = commit()
    Path("agents/mine/ignored.log").touch()
    assert state() == (revision, None)

    seen = set()
    for change in ({"notes.txt": "1"}, {"notes.txt": "2"}, {"new.txt": "1"}, {"new.txt": "2"}):
        write_files("agents/mine", change)
        assert state() == state()
        seen.add(state())
    assert len(seen - {(revision, None)}) == 4
    assert find_agent("mine").ref == version


@pytest.mark.parametrize(
    ("tables", "program_spends", "paid_extractor"),
    [
        ("", True, None),
        (FREE_TAP, False, None),
        (FREE_TAP + EXTRACT, False, "openai:gpt-4o"),
        (FREE_TAP + EXTRACT + "price = { input = 0, output = 0 }", False, None),
    ],
    ids=["untapped", "free", "paid extractor", "free extractor"],
)
def test_the_launch_form_is_told_who_may_spend(monkeypatch, tables, program_spends, paid_extractor):
    monkeypatch.setenv("OPENAI_API_KEY", "never-sent")
    write_program("", tables, answer="stdout")

    choice = agent_choices()[-1]

    assert (choice.program_spends, choice.paid_extractor) == (program_spends, paid_extractor)
    assert choice.spends == bool(program_spends or paid_extractor)
