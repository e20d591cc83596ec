"""Real agents in real sandboxes. They probe only files and listeners that the test made."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import agentlab as package
from agentlab.core.errors import BadInput
from agentlab.core.events import Launched
from agentlab.core.settings import bundled
from agentlab.process.output import OutputBuffer
from agentlab.process.sandbox.choice import find_sandbox
from agentlab.process.sandbox.session import MAX_CONNECTIONS, sandboxed
from agentlab.process.sandbox.spec import SandboxSpec
from agentlab.runner.admission import check_runnable
from tests.support.commands import eventually
from tests.support.images import docker
from tests.support.model_server import ModelServer, reply
from tests.support.runs import run, run_and_cancel
from tests.support.sandboxes import (
    exit_of,
    first_on_path,
    only_bubblewrap,
    only_docker,
    script,
    scripted_program,
)


def isolated(code, keys="", **options):
    return scripted_program(code, f"isolate = true\n{keys}", **options)


def printed(saved):
    exited = exit_of(saved)
    assert exited.status == 0, exited.stderr.text
    return json.loads(exited.stdout.text)


def environment_with(module):
    """The site-packages of a new virtual environment in mine/.venv, which holds that module."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "mine/.venv"], check=True)
    packages = next(Path("mine/.venv").absolute().glob("lib/*/site-packages"))
    (packages / f"{module}.py").touch()
    return packages


def test_an_isolated_agent_passes_at_a_known_cost_of_zero(lab, sandbox):
    saved = run(lab, agent=isolated("solve()"), max_cost_usd=0)

    launched = next(event for event in saved.trace.events if isinstance(event, Launched))
    assert (saved.verdict, saved.result.usage.cost_usd) == ("pass", 0)
    assert launched.isolated
    assert launched.from_copy


def test_a_python_agent_is_isolated_when_its_origin_demands_it(lab, sandbox):
    code = "def run():\n    print(os.getppid())\n    solve()"
    agent = scripted_program(code, 'python = "agent:run"', command=None)
    origin = agent.origin.model_copy(update={"isolated": True})

    saved = run(lab, agent=agent.model_copy(update={"origin": origin}))

    assert (saved.verdict, printed(saved)) == ("pass", 1)


def test_a_providers_address_in_env_opens_a_tap(lab, sandbox, monkeypatch):
    code = """
        from urllib.request import urlopen
        urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", b"{}").read()
        solve()
    """
    with ModelServer(reply("Fine.")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        saved = run(lab, agent=isolated(code, 'env = ["OPENAI_BASE_URL"]\n'))

    assert (saved.verdict, saved.result.usage.input_tokens) == ("pass", 100)


def test_calls_through_the_tap_are_metered(lab, sandbox):
    code = """
        from urllib.request import Request, urlopen
        body = {"model": "scripted", "messages": [{"role": "user", "content": "x" * 300_000}]}
        url, kind = os.environ["MODEL_URL"], {"Content-Type": "application/json"}
        said = urlopen(Request(f"{url}/chat/completions", json.dumps(body).encode(), kind))
        print(len(json.load(said)["choices"][0]["message"]["content"]))
        solve()
    """
    with ModelServer(reply("y" * 300_000)) as server:
        keys = f'[tap]\nupstream = "{server.url}"\nvariable = "MODEL_URL"\n'
        saved = run(lab, agent=isolated(code, keys + "[price]\ninput = 1\noutput = 10"))

    assert (saved.verdict, printed(saved)) == ("pass", 300_000)
    assert (saved.result.usage.model_calls, saved.result.usage.cost_usd) == (1, 0.0002)


def test_it_has_its_own_files_and_nothing_else_of_the_machine(lab, sandbox, monkeypatch):
    monkeypatch.setenv("UNNAMED", "not passed on")
    lab.settings.home.mkdir(exist_ok=True)
    made = [script(name, "") for name in ("mine/beside.txt", "scenarios/notes.txt", ".env")]
    outside = [*made, lab.settings.home, bundled("scenarios"), bundled("fixtures")]
    outside.append(Path(package.__file__).with_name("checks"))
    script("shared/large.txt", "x" * 2_000_000)
    code = f"""
        import importlib.util, socket
        def can(act, *arguments):
            try:
                act(*arguments)
            except OSError:
                return False
            return True
        places = ["/tmp", Path.home(), ".", "/", "/usr/bin", Path(os.__file__).parent]
        status = Path("/proc/self/status").read_text().splitlines()
        print(json.dumps(dict(
            seen=[path for path in {list(map(str, outside))} if os.path.exists(path)],
            own=os.listdir(),
            large=Path("../shared/large.txt").stat().st_size,
            writable=[os.access(place, os.W_OK) for place in places],
            checks=bool(importlib.util.find_spec("agentlab.checks")),
            processes=sum(name.isdigit() for name in os.listdir("/proc")),
            capabilities=[int(line.split()[1], 16) for line in status if "CapEff" in line],
            variable=os.environ.get("UNNAMED"),
            connects=can(socket.create_connection, ("127.0.0.1", int(sys.argv[1]))),
            reads_supervisor=can(os.listdir, "/proc/1/fdinfo") and can(os.readlink, "/proc/1/fd/0"),
            routes=Path("/proc/net/route").read_text().splitlines()[1:],
        )))
        Path("agent.py").write_text("changed")
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = ["{python}", "agent.py", str(listener.getsockname()[1])]
        saved = run(lab, agent=isolated(code, 'files = ["../shared"]', command=command))

    assert printed(saved) == {
        "seen": [],
        "own": ["agent.py"],
        "large": 2_000_000,
        "writable": [True, True, True, False, False, False],
        "checks": False,
        "processes": 2,
        "capabilities": [0],
        "variable": None,
        "connects": False,
        "reads_supervisor": False,
        "routes": [],
    }
    assert Path("mine/agent.py").read_text() != "changed"


@only_bubblewrap
def test_the_labs_files_stay_hidden_inside_a_mounted_environment(lab, sandbox, monkeypatch):
    packages = environment_with("installed")
    paths = [script(packages / name, "secret") for name in ("agentlab/x.py", "home/x", "seal.key")]
    monkeypatch.setenv("AGENTLAB_HOME", str(packages / "home"))
    monkeypatch.setenv("AGENTLAB_SIGNING_KEY_FILE", str(packages / "seal.key"))
    code = f"""
        import installed
        print(json.dumps([Path(path).is_file() for path in {list(map(str, paths))}]))
    """

    saved = run(lab, agent=isolated(code, command=[".venv/bin/python", "agent.py"]))

    assert printed(saved) == [False, False, False]


@only_bubblewrap
@pytest.mark.parametrize("start", ["python3", "./start", "installed-tool"])
def test_a_python_is_found_behind_a_shim_a_first_line_or_a_link(lab, sandbox, monkeypatch, start):
    python = environment_with("installed").parents[2] / "bin/python"
    first_on_path(monkeypatch, script("shims/python3", f'#!/bin/sh\nexec {python} "$@"'))
    script("mine/start", "#!/usr/bin/env python3\nexec(open('agent.py').read())")
    tool = script(python.with_name("tool"), f"#!{python}\nexec(open('agent.py').read())")
    link = script("bin/installed-tool", "")
    link.unlink()
    link.symlink_to(tool)
    first_on_path(monkeypatch, link)

    saved = run(lab, agent=isolated("import installed; solve()", command=[start, "agent.py"]))

    assert saved.verdict == "pass", exit_of(saved)


@only_bubblewrap
def test_a_crash_is_the_agents_failure_and_names_no_folder(lab, sandbox):
    saved = run(lab, agent=isolated("print(Path('x').absolute()); os.kill(os.getpid(), 9)"))

    assert (saved.verdict, exit_of(saved).status) == ("fail", -9)
    assert exit_of(saved).stdout.text == "./x\n"


@only_bubblewrap
def test_an_exit_is_heard_while_replies_still_pour_in(sandbox):
    async def pour(_, writer):
        with suppress(OSError):
            while True:
                writer.write(bytes(1_000))
                await writer.drain()
                time.sleep(0.05)  # A busy worker, which reads the channel late.
                await asyncio.sleep(0)

    async def status():
        async with await asyncio.start_server(pour, "127.0.0.1") as server:
            port = server.sockets[0].getsockname()[1]
            code = f"import socket; socket.create_connection(('127.0.0.1', {port})).recv(1)"
            spec = SandboxSpec([sys.executable, "-c", code], Path.cwd(), {}, {}, port)
            async with sandboxed(spec, OutputBuffer(), OutputBuffer()) as program:
                await program.exited.wait()
            return program.status

    assert [asyncio.run(status()) for _ in range(3)] == [0, 0, 0]


def test_connections_are_limited_at_once_but_not_in_all(lab, sandbox):
    code = f"""
        import socket
        address = "127.0.0.1", int(os.environ["AGENTLAB_URL"].rpartition(":")[2])
        held = [socket.create_connection(address) for _ in range({MAX_CONNECTIONS} + 1)]
        print(len(held[-1].recv(1)))
        for each in held:
            each.shutdown(socket.SHUT_WR)
            each.recv(1)
        solve()
    """

    saved = run(lab, agent=isolated(code))

    assert (saved.verdict, printed(saved)) == ("pass", 0)


class Lingering:
    """An agent that ignores SIGTERM, starts a process in a session of its own, and waits."""

    def __init__(self, keys=""):
        self._mark = uuid.uuid4().hex
        code = f"""
            import signal, subprocess
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print("waiting")
            orphan = [sys.executable, "-c", "import time; time.sleep(600)", "{self._mark}"]
            subprocess.Popen(orphan, start_new_session=True, env={{}}).wait()
        """
        self.agent = isolated(code, keys)

    def orphans(self):
        everyone = psutil.process_iter(["cmdline"])
        return [each for each in everyone if self._mark in (each.info["cmdline"] or ())]

    def is_gone(self):
        image = os.environ.get("AGENTLAB_SANDBOX_IMAGE")
        containers = image and docker("ps", "-aq", f"--filter=ancestor={image}").stdout
        return not (self.orphans() or containers)


@pytest.fixture
def lingering(sandbox):
    if sys.platform != "linux":
        pytest.skip("A container's processes show only on Linux.")
    return Lingering


@only_bubblewrap
def test_a_timeout_leaves_nothing_and_keeps_the_output(lab, lingering):
    program = lingering("[limits]\nseconds = 5")

    saved = run(lab, agent=program.agent)

    assert (saved.verdict, exit_of(saved).status) == ("fail", None)
    assert exit_of(saved).stdout.text == "waiting\n"
    assert program.is_gone()


def test_cancelling_leaves_nothing(lab, lingering):
    program = lingering()

    saved = run_and_cancel(lab, program.agent, when=program.orphans)

    assert saved.header.status == "cancelled"
    assert program.is_gone()


def test_killing_the_lab_leaves_nothing(lingering, agentlab):
    program = lingering()
    process = agentlab.start("run", "missing-config", "--agent", "mine/agent.toml")
    eventually(program.orphans)

    process.kill()

    assert eventually(program.is_gone)


@only_docker
def test_a_container_that_is_removed_under_the_agent_is_a_harness_fault(lab, lingering, image):
    program = lingering()

    def remove():
        if program.orphans():
            docker("kill", docker("ps", "-q", f"--filter=ancestor={image}").stdout.strip())
        return False

    saved = run_and_cancel(lab, program.agent, when=remove)

    assert (saved.verdict, saved.result.ending.error.code) == ("harness_fault", "sandbox_failed")


@only_bubblewrap
@pytest.mark.parametrize(("broken", "seconds"), [("exit 1", 300), ("exec cat >/dev/null", 0.2)])
def test_a_sandbox_that_does_not_start_is_a_harness_fault(
    lab, sandbox, monkeypatch, broken, seconds
):
    first_on_path(monkeypatch, script("bin/bwrap", f"#!/bin/sh\n{broken}"))

    saved = run(lab, agent=isolated("solve()", f"[limits]\nseconds = {seconds}"))

    assert (saved.verdict, saved.result.ending.error.code) == ("harness_fault", "sandbox_failed")


@only_docker
@pytest.mark.parametrize("start", ["only-outside", "./start"])
def test_a_program_that_the_image_lacks_cannot_start(lab, sandbox, monkeypatch, start):
    first_on_path(monkeypatch, script("bin/only-outside", "#!/bin/sh\n"))
    script("mine/start", "#!/usr/bin/env only-outside\n")

    saved = run(lab, agent=isolated("", command=[start]))

    assert saved.result.ending.error.code == "cannot_start"
    assert saved.verdict != "fail"


@only_docker
def test_docker_is_used_where_bubblewrap_does_not_work(sandbox, monkeypatch):
    first_on_path(monkeypatch, script("bin/bwrap", "#!/bin/sh\nexit 1"))
    monkeypatch.delenv("AGENTLAB_SANDBOX")

    assert find_sandbox().describe().startswith("Docker ")


@pytest.mark.parametrize("target", ["scenarios/answers.txt", "home/seal.key", ".env"])
def test_a_file_that_leads_into_the_labs_own_is_refused(monkeypatch, target):
    monkeypatch.setenv("AGENTLAB_HOME", "home")
    Path("mine").mkdir()
    Path("mine/data.txt").symlink_to(script(target, "# secret"))

    with pytest.raises(BadInput, match=r"data\.txt leads into the lab's own files"):
        check_runnable(isolated("", 'files = ["data.txt"]'))
