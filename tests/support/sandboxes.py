"""Scripted programs to run in a sandbox or under the guard, and an image for Docker's sandbox."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from agentlab.catalogue.agents import find_agent
from agentlab.core.events import Exited
from agentlab.core.settings import bundled
from agentlab.process.hidden_paths import why_paths_cannot_be_hidden
from tests.support.investigators import right_answer
from tests.support.programs import missing

only_bubblewrap = pytest.mark.parametrize("sandbox", ["bubblewrap"], indirect=True)
only_docker = pytest.mark.parametrize("sandbox", ["docker"], indirect=True)

_PRELUDE = f"""\
import json, os, sys, time
from pathlib import Path
from agentlab.agents.via.blocking import Tools

def solve():
    tools = Tools.from_environment()
    logs = tools.call("get_logs", deploymentId="B").body["logs"]
    cited = [log["id"] for log in logs if log["level"] == "error"]
    tools.call("submit_answer", {right_answer([])!r}, evidenceIds=cited)

"""


def scripted_program(code, keys="", *, command=("{python}", "agent.py"), folder="mine"):
    """An agent that runs `code`, in which `solve()` passes the case `missing-config`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "agent.py").write_text(_PRELUDE + textwrap.dedent(code))
    start = f"command = {json.dumps(command)}" if command else ""
    Path(folder, "agent.toml").write_text(f'name = "scripted"\n{start}\n{keys}')
    return find_agent(f"{folder}/agent.toml")


def own_case(path="scenarios/mine.toml"):
    """A copy of `missing-config` as a case of the user's own."""
    path, original = Path(path), next(bundled("scenarios").rglob("missing-config.toml"))
    path.parent.mkdir(exist_ok=True)
    path.write_text(original.read_text().replace('"missing-config"', f'"{path.stem}"'))
    return path


def need_hiding():
    if why := why_paths_cannot_be_hidden():
        missing(f"No path can be hidden, because {why}.")


def script(path, text):
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def first_on_path(monkeypatch, program):
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")


def exit_of(saved):
    return next(event for event in saved.trace.events if isinstance(event, Exited))
