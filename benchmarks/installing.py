"""Install the last commit as a user would, demonstrate and explore far from it, and weigh it.

python -m benchmarks.installing [PYTHON...]

Each Python gets a wheel, run on the machine's PostgreSQL if it has one, and a git URL, run on a
downloaded one. pip resolves the dependencies afresh, without the pins. Root does all this as
`nobody`, who must be able to run each Python. It exits 1 if anything fails or is over the limit.
"""

import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2

from tests.support.investigators import options, solving
from tests.support.model_server import PROTOCOLS, ModelServer

ROOT = Path(__file__).resolve().parents[1]
LIMIT_MB = 250
_NETWORK_SETTINGS = re.compile(r"PIP_\w+|SSL_CERT_\w+|\w+_PROXY", re.IGNORECASE)

_AGENT = """
import contextlib, os, urllib.request
for _ in range(2):
    with contextlib.suppress(OSError):
        urllib.request.urlopen(os.environ["LEDGER_URL"] + "/payments", b"{}", timeout=1)
        break
print("Goodbye.")
"""
_SERVICE = """
import http.server, sys
class Ledger(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(2)
        self.send_response(201)
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Ledger).serve_forever()
"""


class User:
    """An ordinary user with an empty home, and of this environment only its way to the network."""

    def __init__(self, home):
        self.home, self.account = home, {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.variables = {"HOME": str(home), "PATH": os.defpath} | {
            name: value for name, value in os.environ.items() if _NETWORK_SETTINGS.fullmatch(name)
        }

    def start(self, *command, cwd=None, **variables):
        return subprocess.Popen(
            list(map(str, command)),
            cwd=cwd or self.home,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **self.account,
        )

    def run(self, *command, **where):
        process = self.start(*command, **where)
        printed, said = process.communicate()
        require(process.returncode == 0, f"{' '.join(process.args)}\n{printed}{said}")
        return printed


def require(condition, failure):
    if not condition:
        sys.exit(f"Failed: {failure}")


def install(user, python, way, folder):
    """The source is gone by the time that this returns."""
    source, pip = folder / "source", folder / "venv/bin/pip"
    user.run("git", "clone", "--quiet", user.home / "last.bundle", source)
    user.run(python, "-m", "venv", folder / "venv")
    before = megabytes(folder)
    wanted = f"git+{source.as_uri()}"
    if way == "wheel":
        user.run(pip, "wheel", "--no-deps", "--wheel-dir", source / "dist", source)
        [wanted] = source.glob("dist/*.whl")
    user.run(pip, "install", wanted)
    shutil.rmtree(source)
    return [after - empty for after, empty in zip(megabytes(folder), before, strict=True)]


def megabytes(folder):
    """The bytes of the files in site-packages: all of them, and without bytecode."""
    [packages] = {each.resolve() for each in folder.glob("venv/lib/*/site-packages")}
    sizes = {file: file.stat().st_size / 1e6 for file in packages.rglob("*") if file.is_file()}
    return sum(sizes.values()), sum(size for file, size in sizes.items() if file.suffix != ".pyc")


def demonstrate(user, agentlab, **where):
    """The seconds until the workbench is up."""
    began, said, address = time.monotonic(), "", None
    with user.start(agentlab, "demo", "--port", 0, "--json", **where) as demo:
        try:
            for line in demo.stderr:
                said += line
                if address := re.search(r"The workbench is at (\S+)", line):
                    break
            require(address, f"the demo ended early\n{said}{'' if address else demo.stdout.read()}")
            seconds = time.monotonic() - began
            with httpx2.Client(trust_env=False, timeout=60) as browser:
                page = browser.get(address[1]).raise_for_status()
                for path in ["/runs", *re.findall(r'"(/static/[^"]+)"', page.text)]:
                    browser.get(page.url.join(path)).raise_for_status()
        finally:
            demo.send_signal(signal.SIGINT)
        shown = json.loads(demo.stdout.read())
        said += demo.stderr.read()
    verdicts = [each["verdict"] for each in [*shown["runs"], *shown["comparisons"]]]
    require(verdicts == ["pass", "fail", "better"], f"the demo's verdicts were {verdicts}")
    require(demo.returncode == 0 and not re.search("Warning|Traceback", said), said)
    return seconds


def explore(user, agentlab, **where):
    """Follow the README's two steps, for an agent and a service that run on the system's Python."""
    where["cwd"] = project = where["cwd"].with_name("project")
    user.run("mkdir", project)
    for name, code in {"bot.py": _AGENT, "ledger.py": _SERVICE}.items():
        (project / name).write_text(code)
    agent = ["--name", "bot", "--command", "python3 bot.py {task}", "--task", "Pay."]
    user.run(agentlab, "init", *agent, "--service", "LEDGER_URL=python3 ledger.py {port}", **where)
    printed, said = user.start(agentlab, "explore", "bot", "--agent", "bot", **where).communicate()
    require("duplicate_effect" in printed, f"no double payment was found\n{printed}{said}")


def use_the_other_libraries(user, agentlab, **where):
    """The demo loads neither the providers' SDKs nor MCP's."""
    user.run(agentlab, "case", "check", "missing-config", "--via", "mcp", **where)
    for protocol in PROTOCOLS:
        with ModelServer(*solving()) as scripted:
            user.run(agentlab, "run", "missing-config", *options(scripted, protocol), **where)


def measure(user, python, way):
    folder = user.home / way
    user.run("mkdir", "-p", folder / "empty")
    whole, source = install(user, python, way, folder)
    agentlab = folder / "venv/bin/agentlab"
    where = {"cwd": folder / "empty", "AGENTLAB_HOME": str(folder / "lab")}
    if way == "git":
        where["AGENTLAB_POSTGRES_BIN"] = "download"
    try:
        seconds = demonstrate(user, agentlab, **where)
        explore(user, agentlab, **where)
        use_the_other_libraries(user, agentlab, **where)
    finally:
        user.run(agentlab, "db", "stop", **where)
    require(not any(where["cwd"].iterdir()), "it left files in the current folder")
    shutil.rmtree(folder)
    version = user.run(python, "--version").strip()
    print(
        f"{version:14} {way:6} {whole:.0f} MB, {source:.0f} without bytecode; "
        f"the demo was serving after {seconds:.0f} s",
        flush=True,
    )
    return whole


def main(*pythons):
    with tempfile.TemporaryDirectory() as folder:
        user, bundle = User(Path(folder)), Path(folder, "last.bundle")
        subprocess.run(["git", "-C", ROOT, "bundle", "create", "-q", bundle, "HEAD"], check=True)
        bundle.chmod(0o644)
        sizes = [
            measure(user, Path(shutil.which(python) or python).absolute(), way)
            for python in pythons or [os.path.realpath(sys.executable)]
            for way in ("wheel", "git")
        ]
    require(max(sizes) <= LIMIT_MB, f"an install is over {LIMIT_MB} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
