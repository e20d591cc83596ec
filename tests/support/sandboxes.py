"""Scripted programs to run in a sandbox or under the guard, and an image for Docker's sandbox."""

import json
import re
import subprocess
import sys
import sysconfig
import tarfile
import textwrap
import uuid
from contextlib import contextmanager
from pathlib import Path

from agentlab.agents.catalogue import find_agent
from agentlab.contracts.events import Exited
from agentlab.contracts.settings import Settings
from tests.support.investigators import right_answer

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
_NOT_NEEDED = re.compile(r"site-packages|test|idlelib|tkinter|ensurepip|config-.*|.*\.opt-\d\.pyc")


def scripted_program(code, keys="", *, command=("{python}", "agent.py"), folder="mine"):
    """An agent that runs `code`, in which `solve()` passes the case `missing-config`."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "agent.py").write_text(_PRELUDE + textwrap.dedent(code))
    start = f"command = {json.dumps(command)}" if command else ""
    Path(folder, "agent.toml").write_text(f'name = "scripted"\n{start}\n{keys}')
    return find_agent(f"{folder}/agent.toml")


def exit_of(saved):
    return next(event for event in saved.trace.events if isinstance(event, Exited))


def docker(*arguments, check=True):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=check)


@contextmanager
def python_image():
    """The usual image if it is here. Otherwise this machine's Python, so nothing is pulled."""
    usual = Settings().sandbox_image
    if sys.platform != "linux" or docker("image", "inspect", usual, check=False).returncode == 0:
        yield usual
        return
    name = f"agentlab-test-python:{uuid.uuid4().hex}"
    importing = ["docker", "import", "--change=ENV PATH=/usr/bin", "-", name]
    with (
        subprocess.Popen(importing, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as engine,
        tarfile.open(fileobj=engine.stdin, mode="w|", dereference=True) as archive,
    ):
        _add_python(archive)
    assert engine.returncode == 0
    try:
        yield name
    finally:
        docker("image", "rm", name)


def _add_python(archive):
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    linked = subprocess.run(
        ["ldd", python, *library.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    for path in {str(python), "/usr/bin/env", *re.findall(r"(/\S+) \(0x", linked.stdout)}:
        archive.add(path)
    archive.add(
        library, filter=lambda each: None if _NOT_NEEDED.fullmatch(Path(each.name).name) else each
    )
    if python != Path("/usr/bin/python3"):
        link = tarfile.TarInfo("usr/bin/python3")
        link.type, link.linkname = tarfile.SYMTYPE, str(python)
        archive.addfile(link)
