"""Speed and memory of `capture import`, and of opening and paging what it made.

python benchmarks/importing.py [LINES]
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from agentlab.captures.library import Library
from agentlab.worlds.recording.tools import tools

START = datetime(2025, 3, 4, tzinfo=UTC)
SERVICES = ("api", "billing", "search", "worker")
LEVELS = ["INFO"] * 80 + ["DEBUG"] * 14 + ["WARNING"] * 4 + ["ERROR"] * 2
MESSAGES = (
    "handled GET /orders/{n} for customer {m} in {ms} ms",
    "cache miss for product {n}, loading from the database",
    "job {n} finished on queue default after {ms} ms",
    "upstream inventory answered 200 for request {m}",
    "connection {n} returned to the pool, {ms} idle",
)
OPEN = (
    "import sys, pathlib; from agentlab.captures.library import Library; "
    "Library(pathlib.Path(sys.argv[1])).open(sys.argv[2])"
)


def write_logs(folder, lines):
    """A day of Python-style logs, one line in a hundred with a token to redact."""
    rng, each = random.Random(1), lines // len(SERVICES)
    folder.mkdir()
    for service in SERVICES:
        with (folder / f"{service}.log").open("w") as file:
            for n in range(each):
                at = (START + timedelta(days=n / each)).isoformat(" ", "milliseconds")[:23]
                said = rng.choice(MESSAGES).format(n=n, m=rng.getrandbits(30), ms=n % 900)
                secret = "" if n % 100 else f" token={rng.getrandbits(64):x}"
                print(f"{at} {rng.choice(LEVELS)} shop.{service}: {said}{secret}", file=file)


def measured(label, home, *arguments):
    """A new process's output, wall seconds, CPU seconds and peak MB, start-up included."""
    began, variables = time.perf_counter(), {**os.environ, "AGENTLAB_HOME": str(home)}
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, env=variables)
    output = child.stdout.read()
    _, status, used = os.wait4(child.pid, 0)
    assert status == 0, output
    wall, cpu = time.perf_counter() - began, used.ru_utime + used.ru_stime
    peak = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{label}: {wall:.1f} s wall, {cpu:.1f} s CPU, {peak:.0f} MB", flush=True)
    return output, wall, cpu, peak


def imported(home, lines):
    write_logs(folder := home / f"logs-{lines}", lines)
    command = ("-m", "agentlab", "capture", "import", folder, "--json")
    output, *figures = measured(f"import {lines:,} lines", home, *command)
    made = json.loads(output)
    assert (made["logs"], made["untimed"]) == (lines, 0), made
    return made["captureId"], *figures


def query(rng):
    since = START + timedelta(hours=rng.uniform(-2, 26))
    choices = {
        "service": rng.choice(SERVICES),
        "level": rng.choice(["error", "warn,error", "info", "fatal"]),
        "messageContains": rng.choice(["cache miss", "/orders/1234 ", "REDACTED", "no such text"]),
        "since": since.isoformat(),
        "until": (since + timedelta(minutes=rng.choice([1, 60]))).isoformat(),
    }
    return {name: choices[name] for name in rng.sample(sorted(choices), rng.randint(1, 4))}


def page_times(library, capture_id):
    """The 95th percentile of wall and CPU milliseconds."""
    library.open(capture_id)
    tool, rng = tools("app", lambda: library.open(capture_id))[0], random.Random(2)
    walls, cpus, empty = [], [], 0
    for _ in range(400):
        given, wall, cpu = query(rng), time.perf_counter(), time.process_time()
        empty += not tool.handler(tool.input.model_validate(given)).model_dump()["logs"]
        walls.append(1000 * (time.perf_counter() - wall))
        cpus.append(1000 * (time.process_time() - cpu))
    print(f"{len(walls)} filtered pages, {empty} of them empty")
    return [statistics.quantiles(each, n=20)[-1] for each in (walls, cpus)]


def main(lines):
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        _, small_wall, small_cpu, _ = imported(home, lines // 10)
        capture_id, wall, cpu, peak = imported(home, lines)
        for label in ("first opening", "later opening"):
            measured(label, home, "-c", OPEN, home / "captures", capture_id)
        page_wall, page_cpu = page_times(Library(home / "captures"), capture_id)
    growth = wall / small_wall
    goals = {
        f"{lines / wall:,.0f} lines/s ({lines / cpu:,.0f} by CPU)": lines / wall >= 50_000,
        f"{peak:.0f} MB": peak <= 300,
        f"10x the lines in {growth:.1f}x the time ({cpu / small_cpu:.1f}x by CPU)": growth <= 12,
        f"a page in {page_wall:.0f} ms at p95 ({page_cpu:.0f} ms by CPU)": page_wall < 100,
    }
    for figure, met in goals.items():
        print("met   " if met else "MISSED", figure)
    return not all(goals.values())


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
