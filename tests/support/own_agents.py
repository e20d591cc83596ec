"""Programs written into ./agents as a user would write them. All are rule-based."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from agentlab.core.events import Exited, Launched
from tests.support.commands import eventually
from tests.support.programs import missing

EXAMPLES = Path(__file__).parents[2] / "examples/agents"
_PYTHON = ["{python}", "agent.py"]

SOLVE = """
import json, os, sys, time
from agentlab.agents.via.blocking import Tools

tools = Tools.from_environment()
error = tools.call("get_logs", deploymentId="B").body["logs"][-1]
answer = {
    "diagnosis": error["message"],
    "evidenceIds": [error["id"]],
    "uncertainty": "",
    "outcome": {
        "state": "failed", "cause": "missing_configuration", "configurationKey": "DATABASE_URL"
    },
}
"""
"""Python that works out the `answer` to `missing-config`, and does nothing with it."""
SUBMIT = SOLVE + 'tools.call("submit_answer", answer)\n'

BROOD = """
sleep 600 & echo $! >> pids
trap '' TERM; sleep 600 & echo $! >> pids; trap - TERM
orphan='import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)'
("$1" -ISc "$orphan" >> pids &)
env -i "$1" -ISc "$orphan" >> pids &
echo 'so far so good'
echo $$ >> pids
wait
"""
"""A shell with a child, one deaf to SIGTERM, an orphan in a new session, and one with no mark."""
BROOD_COMMAND = ["sh", "agent.sh", "{python}"]


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def write_program(beside, tables="", *, name="mine", **keys):
    """`beside` is the text of agent.py, or files by name."""
    keys = keys if {"command", "python"} & set(keys) else {"command": _PYTHON, **keys}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in {"name": name, **keys}.items()]
    files = {"agent.py": beside} if isinstance(beside, str) else beside
    write_files(f"agents/{name}", {"agent.toml": "".join(lines) + tables, **files})
    return name


def extracting(server):
    """The table for an extractor whose calls, at the server's usual usage, cost $0.01."""
    return (
        f'[extract]\nmodel = "openai-chat:scripted"\nbase_url = "{server.url}"\n'
        "[extract.price]\ninput = 0\noutput = 1000\n[extract.settings]\nmax_tokens = 100\n"
    )


def launch_of(run):
    return next(event for event in run.trace.events if isinstance(event, Launched))


def exit_of(run):
    return next(event for event in run.trace.events if isinstance(event, Exited))


def brood(folder="agents/mine", size=5):
    """The processes of `BROOD`, once all have started."""
    file = Path(folder, "pids")
    eventually(lambda: file.exists() and len(file.read_text().split()) == size)
    return [psutil.Process(int(pid)) for pid in file.read_text().split()]


def assert_ended(processes):
    def living():
        found = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    try:
        eventually(lambda: not living())
    finally:
        for process in living():
            process.kill()


def commit(what="agents"):
    """Commit all that is in a folder, and give the revision."""
    if not shutil.which("git"):
        missing("git is not installed")
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=0"]
    for words in (["init"], ["add", what], ["commit", "-m", "Save"], ["rev-parse", "HEAD"]):
        done = subprocess.run(["git", *who, *words], check=True, capture_output=True, text=True)
    return done.stdout.strip()
