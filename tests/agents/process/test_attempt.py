"""Real runs of commands and Python functions."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from agentlab.agents.process import attempt
from agentlab.cases.catalogue import load_case
from agentlab.core.redaction import REDACTED
from agentlab.process.output import MAX_BYTES
from tests.support.commands import eventually
from tests.support.own_agents import (
    EXAMPLES,
    SOLVE,
    SUBMIT,
    exit_of,
    launch_of,
    write_program,
)
from tests.support.programs import missing
from tests.support.runs import run

# Python and macOS add these by themselves.
OWN = {"LC_CTYPE", "__CF_USER_TEXT_ENCODING"}


def test_a_program_is_told_its_task_and_the_variables_that_it_names_and_no_more(lab, monkeypatch):
    for name in set(os.environ) - {"PATH"}:
        monkeypatch.delenv(name)
    ours = {"AGENTLAB_HOME": lab.settings.home, "AGENTLAB_DATABASE_URL": lab.settings.database_url}
    for name, value in {**ours, "OPENAI_API_KEY": "sk-lab", "MODE": "fast", "TZ": "UTC"}.items():
        monkeypatch.setenv(name, str(value))
    Path(".env").write_text("MY_KEY=hunter2\nMODE=slow\nOTHER_KEY=unnamed\n")
    task = 'A "b"  $(touch ran) {python} \\1\nand more'
    seeing = (
        "import json, os, sys\n"
        "input_is_closed = os.path.samestat(os.fstat(0), os.stat(os.devnull))\n"
        "json.dump([dict(os.environ), sys.argv[1:], input_is_closed], open('seen', 'w'))"
    )
    command = ["{python}", "agent.py", "{task}", "--ask={task}", "{other}"]
    agent = write_program(seeing, command=command, env=["MY_KEY", "MODE", "UNSET"])

    saved = run(lab, load_case("missing-config").model_copy(update={"task": task}), agent)

    told, arguments, input_is_closed = json.loads(Path("agents/mine/seen").read_text())
    assert set(told) - OWN == {
        *("PATH", "TZ", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "MY_KEY", "MODE"),
        *("AGENTLAB_URL", "AGENTLAB_MCP_URL", "AGENTLAB_TOKEN", "AGENTLAB_TASK"),
    }
    assert (told["MY_KEY"], told["MODE"], told["AGENTLAB_TASK"]) == ("hunter2", "fast", task)
    assert told["AGENTLAB_MCP_URL"] == told["AGENTLAB_URL"] + "/mcp"
    assert (arguments, input_is_closed) == ([task, f"--ask={task}", "{other}"], True)
    launch = launch_of(saved)
    assert (launch.variables, launch.unset_variables) == (["MODE", "MY_KEY"], ["UNSET"])


def test_output_is_saved_bounded_and_without_secrets_or_folders(lab, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter2")
    monkeypatch.setenv("MODE", "fast")
    script = """
        echo "$MY_KEY $AGENTLAB_TOKEN $MODE $(pwd -P)/agent.sh" >&2
        echo first; head -c 1000000 /dev/zero; echo last
    """
    agent = write_program({"agent.sh": script}, command=["sh", "agent.sh"], env=["MY_KEY", "MODE"])

    saved = run(lab, agent=agent)

    stdout, stderr = exit_of(saved).stdout, exit_of(saved).stderr
    assert stderr.text == f"{REDACTED} {REDACTED} fast ./agent.sh\n"
    assert (stdout.bytes, stdout.omitted_bytes) == (1_000_011, 1_000_011 - MAX_BYTES)
    assert (stdout.text[:5], stdout.text[-5:]) == ("first", "last\n")
    assert "hunter2" not in repr(saved.record)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("true", "exited with status 0 and gave no answer"),
        ("echo one >&2; echo two >&2; exit 7", "status 7 and gave no answer. Its last .*: two"),
        ("kill -s KILL $$", "ended by a signal"),
    ],
)
def test_exiting_without_an_answer_is_the_agents_failure(lab, script, reason):
    saved = run(lab, agent=write_program({}, command=["sh", "-c", script]))

    assert (saved.verdict, saved.result.ending.error.code) == ("fail", "no_answer")
    assert re.search(reason, saved.result.ending.error.message)


def test_a_program_whose_answer_was_refused_is_told_why(lab):
    program = """
import os, urllib.request
headers = {"Authorization": f"Bearer {os.environ['AGENTLAB_TOKEN']}"}
url = os.environ["AGENTLAB_URL"] + "/api/tools/submit-answer"
urllib.request.urlopen(urllib.request.Request(url, b'{"diagnosis": "A guess."}', headers))
"""

    error = run(lab, agent=write_program(program)).result.ending.error

    assert (error.code, error.blame) == ("no_answer", "agent")
    assert re.search("status 1 after its answer was refused: .*evidenceIds", error.message)


def test_at_the_time_limit_the_program_is_ended_and_its_output_saved(lab):
    script = "exec 3> held; sleep 600 & echo 'so far so good'; wait"
    agent = write_program({}, "[limits]\nseconds = 2", command=["sh", "-c", script])
    os.mkfifo("agents/mine/held")

    with os.fdopen(os.open("agents/mine/held", os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as held:
        saved = run(lab, agent=agent)
        # The pipe reads as ended once no process has it open.
        eventually(lambda: held.read() == b"")

    assert (saved.verdict, saved.result.ending.error.code) == ("fail", "limit_reached")
    assert (exit_of(saved).status, exit_of(saved).stdout.text) == (None, "so far so good\n")


@pytest.mark.parametrize(("then", "status"), [("time.sleep(600)", None), ("sys.exit(9)", 9)])
def test_an_answer_stands_whatever_the_program_does_next(lab, monkeypatch, then, status):
    monkeypatch.setattr(attempt, "EXIT_GRACE_SECONDS", 60 if status else 0.1)

    saved = run(lab, agent=write_program(SUBMIT + then))

    assert (saved.verdict, exit_of(saved).status) == ("pass", status)
    assert (saved.result.usage.tool_calls, saved.result.usage.cost_usd) == (1, None)


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        ("def run(): return answer", {}),
        ("async def run(task):\n    assert 'deployment B' in task\n    return answer", {}),
        ("def run(task, given): given.call('submit_answer', answer)", {}),
        ("def run(task): return json.dumps(answer)", {"answer": "stdout"}),
    ],
    ids=["dict", "async", "submits", "text"],
)
def test_a_python_function_answers_by_returning_or_by_submitting(lab, function, keys):
    agent = write_program(SOLVE + function, python="agent:run", **keys)

    assert run(lab, agent=agent).verdict == "pass"


@pytest.mark.parametrize(
    ("source", "verdict", "reason"),
    [
        ("def run(): return {'diagnosis': 'x'}", "fail", "refused: .*evidenceIds"),
        ("def run(): return 'It broke.'", "fail", 'answer = "stdout"'),
        ("def run(): raise KeyError('model')", "fail", "KeyError: 'model'"),
        ("import no_such_package\ndef run(): ...", "fail", "No module named 'no_such_package'"),
        ("run = 3", "harness_fault", "cannot start: there is no function agent:run"),
    ],
)
def test_a_python_function_that_gives_no_answer_says_why(lab, source, verdict, reason):
    saved = run(lab, agent=write_program(source, python="agent:run"))

    assert saved.verdict == verdict
    assert re.search(reason, saved.result.ending.error.message)


@pytest.mark.parametrize(
    "case", ["missing-config", "healthy-startup", "recovered-startup", "no-logs"]
)
def test_the_shell_example_solves_each_start_up_case(lab, case):
    if not shutil.which("curl"):
        missing("curl is not installed")

    assert run(lab, case, str(EXAMPLES / "curl")).verdict == "pass"
