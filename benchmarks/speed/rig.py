"""A throw-away lab that holds the episode, and the cost of one command with its database's."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import psycopg

from agentlab.store.postgres import embedded
from benchmarks.speed.episode import CAUSE, INSTRUCTIONS, PAGES, TASK, records

ROOT = Path(__file__).resolve().parents[2]
_CASE = f"""
id = "episode"
version = 1
title = "The benchmark's episode"
world = "recording"
task = "{TASK}"
tools = ["get-logs"]

[setup]
capture = "%s"
evidence_sha256 = "%s"
conclusions = ["{CAUSE}", "The disk filled up"]

[expect]
conclusion = "{CAUSE}"
facts = [{{ title = "It expired", text = "certificate expired" }}]
"""
_AGENT = """
name = "%s"
model = "openai-chat:scripted"
base_url = "%s"
instructions = "scripted.md"
price = { input = 1.0, output = 4.0 }
"""
_SPAN = """
    SELECT max(finished_at) - min(started_at) FROM runs JOIN attempts ON run_id = id
    WHERE experiment_id = %s AND NOT yardstick
"""


@dataclass(frozen=True)
class Cost:
    """In seconds and MB. `cpu` has the command's descendants, and `database` is apart from it."""

    wall: float
    cpu: float
    database: float
    peak: float
    output: bytes

    @property
    def total(self):
        return self.cpu + self.database


@dataclass(frozen=True)
class Worked:
    seconds: float
    peak: float


@contextmanager
def provider(delay=0.0):
    """The address of the scripted model, whose own CPU is counted for neither harness."""
    command = [sys.executable, "-m", "benchmarks.speed.provider", str(delay)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"
        finally:
            process.kill()


class Rig:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        kept = {k: v for k, v in os.environ.items() if not k.startswith("AGENTLAB_")}
        self.variables = {**kept, "AGENTLAB_HOME": str(self.home), "PYTHONPATH": str(ROOT)}
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)

    def prepare(self):
        wanted = [each for page in range(PAGES) for each in records(page)]
        (self.folder / "shop.log").write_text("\n".join(each["message"] for each in wanted))
        made = self.agentlab("capture", "import", "shop.log", "--name", "shop", "--json")
        capture = json.loads(made.output)["captureId"]
        manifest = json.loads((self.home / "captures" / capture / "manifest.json").read_text())
        evidence = (self.home / "captures" / capture / "evidence.jsonl").read_text()
        assert list(map(json.loads, evidence.splitlines())) == wanted, "both get the same pages"
        for name in ("scenarios", "agents"):
            (self.folder / name).mkdir()
        digest = manifest["artifacts"]["evidence.jsonl"]["sha256"]
        (self.folder / "scenarios/episode.toml").write_text(_CASE % (capture, digest))
        (self.folder / "agents/scripted.md").write_text(INSTRUCTIONS)
        self.agentlab("db", "migrate")

    def point_at(self, url):
        for name in ("scripted", "twin"):
            (self.folder / f"agents/{name}.toml").write_text(_AGENT % (name, url))

    def episodes(self, url, count, concurrency):
        """One experiment, in which every run must pass under a seal that verifies."""
        self.point_at(url)
        options = ("--repeats", count, "--concurrency", concurrency, "--json")
        cost = self.agentlab("run", "episode", "--agent", "scripted", *options)
        report = json.loads(cost.output)
        assert report["integrity"]["status"] == "verified"
        assert report["agents"][0]["passed"] == count if count > 1 else report["verdict"] == "pass"
        return cost

    def on_a_worker(self, url, count, concurrency):
        """The span of a queued experiment, and the peak memory of the worker that ran it."""
        self.point_at(url)
        command = [
            Path(sys.executable).with_name("agentlab-worker"),
            "--concurrency",
            str(concurrency),
        ]
        worker = subprocess.Popen(
            command, cwd=self.folder, env=self.variables, stderr=subprocess.PIPE
        )
        try:
            worker.stderr.readline()
            options = ("--case", "episode", "--repeats", count // 2, "--queue", "--json")
            self.agentlab("compare", "scripted", "twin", "--all-runs", *options)
            waited = self.agentlab("experiment", "show", "latest", "--wait", "--json")
            report = json.loads(waited.output)
            assert sum(agent["passed"] for agent in report["agents"]) == count
        finally:
            worker.terminate()
            _, worker.returncode, used = os.wait4(worker.pid, 0)
            worker.stderr.close()
        return Worked(self.span(waited), _megabytes(used))

    def span(self, cost):
        """Seconds from the start of an experiment's first run to the seal of its last."""
        with psycopg.connect(embedded.start(self.home)) as connection:
            [span] = connection.execute(_SPAN, [json.loads(cost.output)["id"]]).fetchone()
        return span.total_seconds()

    def agentlab(self, *arguments, codes=(0,)):
        return self.measure(Path(sys.executable).with_name("agentlab"), *arguments, codes=codes)

    def measure(self, *command, codes=(0,)):
        before, began = self._database_seconds(), time.perf_counter()
        with tempfile.TemporaryFile() as said:
            child = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                env=self.variables,
                stdout=subprocess.PIPE,
                stderr=said,
            )
            with child.stdout:
                output = child.stdout.read()
            _, child.returncode, used = os.wait4(child.pid, 0)
            wall = time.perf_counter() - began
            said.seek(0)
            code = os.waitstatus_to_exitcode(child.returncode)
            assert code in codes, (said.read() + output).decode()[:3000]
        time.sleep(0.1)  # The server counts a backend's time once that has exited.
        return Cost(
            wall=wall,
            cpu=used.ru_utime + used.ru_stime,
            database=self._database_seconds() - before,
            peak=_megabytes(used),
            output=output,
        )

    def _database_seconds(self):
        for pid_file in self.home.glob("*/**/postmaster.pid"):
            server = psutil.Process(int(pid_file.read_text().split()[0]))
            times = [each.cpu_times() for each in (server, *server.children())]
            return sum(t.user + t.system + t.children_user + t.children_system for t in times)
        return 0.0


def _megabytes(used):
    return used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


@contextmanager
def rig():
    with tempfile.TemporaryDirectory() as folder:
        made = Rig(Path(folder))
        try:
            made.prepare()
            yield made
        finally:
            embedded.stop(made.home)
